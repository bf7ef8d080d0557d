"""Kill the real service at random moments, among other hazards, while files arrive; then check what became of them.

A restart makes a full pass, which would hide what a running service has missed. So each round of kills ends with hazards
and no kill, after which that same process must catch up. The seed fixes the chances; the timing is the machine's.
Needs root on Linux, and bindfs. Exits 1 on any finding, and then keeps its folder.
"""

import argparse
import random
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.faults import checker
from tests.faults.agenda import Agenda
from tests.faults.checker import Finding
from tests.faults.hazards import Hazards, skew_clocks
from tests.faults.installation import Installation
from tests.faults.lanes import SHARES
from tests.faults.senders import Senders
from tests.support.mounts import Mounts

_KILLS_A_ROUND = 50
_DELIVERIES_A_SECOND = 10
_PATIENCE = 90
# These show that the hazards hit something.
_TELLING_EVENTS = (
    "attempt_interrupted",
    "source_unreachable",
    "state_failing",
    "claim_failed",
    "disposal_failed",
    "reloaded",
    "reload_failed",
    "run_superseded",
)


class Failed(Exception):
    """Holds the findings."""


class Campaign:
    def __init__(self, home, mounts, options):
        self._options = options
        self._chance, traffic, harm = (random.Random(f"{options.seed} {part}") for part in range(3))
        self._mounts = mounts
        size = f"{16 + options.kills // 3}m"
        disks = {"target": mounts.tmpfs(home / "small", size), "state": mounts.tmpfs(home / "state", size)}
        shares = {name: mounts.share(home / name) for name in SHARES}
        self._folders = [home / "disk", disks["target"], *(share.backing for share in shares.values())]
        skew_clocks(home / "skew")
        # An instance of its own keeps it apart from earlier campaigns in the same database.
        self.service = Installation(home, state=options.state, instance=f"campaign_{secrets.token_hex(4)}")
        self._senders = Senders(home, traffic, {name: share.backing for name, share in shares.items()})
        self._hazards = Hazards(self.service, harm, list(shares.values()), disks)
        self._agenda = Agenda()
        self._is_sending = False
        self._kills = 0
        # How many services had started before the present one.
        self._starts = 0

    def run(self):
        """Raises Failed."""
        self._senders.prepare()
        # A mount is known only once it has been seen.
        self.service.start()
        self._catch_up()
        while self._kills < self._options.kills:
            self._is_sending = True
            self._agenda.add(self._traffic())
            for _ in range(min(_KILLS_A_ROUND, self._options.kills - self._kills)):
                self.kill_and_start()
            self.go_on_without_kills()
            print(f"{self._kills} kills, {self._senders.delivered} deliveries: all accounted for", flush=True)
        # Whatever a start would repeat shows now.
        self.service.stop()
        self.service.start()
        self._agenda.run(1.5)
        self.service.stop()
        if findings := self._check():
            raise Failed(findings)

    def _traffic(self):
        while self._is_sending:
            self._agenda.add(self._senders.deliver())
            yield self._chance.expovariate(_DELIVERIES_A_SECOND)

    def kill_and_start(self):
        """One in six is killed while it starts."""
        service, chance = self.service, self._chance
        self._expect_alive()
        service.kill_family() if chance.random() < 0.25 else service.process.kill()
        self._kills += 1
        # Not even SIGKILL ends a call that a hung mount has begun to answer.
        self._await(service.has_ended, "the killed service doesn't end")
        self._agenda.run(chance.choice([0, 0, 0, 0.5]))
        self._starts = service.count("started")
        service.spawn()
        if chance.random() < 1 / 6:
            return self._agenda.run(chance.uniform(0, 0.4))
        self._await_start()
        return self._live(chance.uniform(0, 1.5), hazards_a_second=1)

    def go_on_without_kills(self):
        self._await_start()
        self._live(self._options.calm, hazards_a_second=2)
        while not self._hazards.all_have_come:
            self._live(0.5, hazards_a_second=4)
        self._is_sending = False
        self._agenda.finish()
        # After a clock has been set back by a little, the ticks that it has shown before don't come again.
        self.service.api("POST", "/triggers/scheduled/scan")
        self._catch_up()

    def _await_start(self):
        def has_started():
            self._expect_alive()
            return self.service.count("started") > self._starts

        self._await(has_started, "the service doesn't start")

    def _live(self, seconds, hazards_a_second):
        while (pause := self._chance.expovariate(hazards_a_second)) < seconds:
            self._agenda.run(pause)
            seconds -= pause
            self._expect_alive()
            if hazard := self._hazards.draw():
                self._agenda.add(hazard)
        self._agenda.run(seconds)

    def _await(self, condition, complaint):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise Failed([Finding("stuck", complaint)])
            self._agenda.run(0.02)

    def _expect_alive(self):
        if self.service.has_ended():
            raise Failed([Finding("crashed", f"it exited with {self.service.process.returncode}"), *self._noise()])

    def _noise(self):
        self.service.count("started")
        return [Finding("crashed", line) for line in self.service.noise]

    def _check(self):
        return checker.check(self.service.home, self._folders) + self._noise()

    def _catch_up(self):
        deadline = time.monotonic() + _PATIENCE
        while findings := self._check():
            self._expect_alive()
            # A file that is on the move can look destroyed, so only time tells.
            may_clear = all(finding.kind in ("lost", "misplaced", "destroyed") for finding in findings)
            if time.monotonic() > deadline or not may_clear:
                raise Failed(findings)
            time.sleep(1)

    def summary(self):
        events = {event: self.service.count(event) for event in _TELLING_EVENTS}
        return "\n".join(
            [
                f"done:    {self._kills} kills, {self._senders.delivered} deliveries",
                f"hazards: {_listed(self._hazards.counts)}",
                f"logged:  {_listed(events)}",
            ]
        )

    def close(self):
        self._mounts.thaw()
        if self.service.process and not self.service.has_ended():
            self.service.kill_family()
            self.service.has_ended(10)


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def main(campaign_type=Campaign):
    parser = argparse.ArgumentParser(prog="python -m tests.faults.campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--kills", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--calm", type=float, default=12, help="seconds with no kill in each round; default: 12")
    parser.add_argument(
        "--state", default="state/filecue.db", help="the `state` setting; default: on a disk that fills"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    home = Path(tempfile.mkdtemp(prefix="filecue-campaign-")).resolve()
    print(f"seed {options.seed}, in {home}", flush=True)
    with closing(Mounts(home)) as mounts, closing(campaign_type(home, mounts, options)) as campaign:
        findings = []
        try:
            campaign.run()
        except Failed as failure:
            (findings,) = failure.args
            campaign.close()
            for disk in ("small", "state"):
                shutil.copytree(home / disk, home / f"{disk}-copy", ignore=shutil.ignore_patterns(".filler"))
        print(campaign.summary())
    for kind, detail in findings[:50]:
        print(f"{kind}: {detail}")
    if findings:
        print(f"FAILED: {_listed(Counter(kind for kind, _ in findings))}; see {home}")
        return 1
    shutil.rmtree(home)
    print(f"PASSED: none {', none '.join(checker.KINDS)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
