"""Kill the real service at random moments, among other hazards, while files arrive; then check what became of them.

A restart makes a full pass, which would hide what a running service has missed. So each round of kills ends with
hazards and no kill, after which that same process must catch up. The seed fixes the chances; the timing is the
machine's. Needs root on Linux, and bindfs. Exits 1 on any finding, and then keeps its folder.
"""

import argparse
import random
import secrets
import shutil
import sys
import time

from tests.faults import checker, trial
from tests.faults.agenda import Agenda
from tests.faults.checker import Finding
from tests.faults.hazards import Hazards, skew_clocks
from tests.faults.installation import Installation
from tests.faults.lanes import SHARES
from tests.faults.senders import Senders
from tests.support.mounts import Mounts

_KILLS_A_ROUND = 50
_DELIVERIES_A_SECOND = 10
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


class Campaign:
    def __init__(self, home, options):
        self._options = options
        self._chance, traffic, harm = (random.Random(f"{options.seed} {part}") for part in range(3))
        mounts = self._mounts = Mounts(home)
        size = f"{16 + options.kills // 3}m"
        disks = self._disks = {
            "target": mounts.tmpfs(home / "small", size),
            "state": mounts.tmpfs(home / "state", size),
        }
        shares = {name: mounts.share(home / name) for name in SHARES}
        self._folders = [home / "disk", disks["target"], *(share.backing for share in shares.values())]
        skew_clocks(home / "skew")
        # An instance of its own keeps it apart from earlier campaigns in the same database.
        top = {"state": options.state, "instance": f"campaign_{secrets.token_hex(4)}"}
        self._has_leases = "://" in options.state
        self.service = Installation(home, **top, **({"lease": "6s"} if self._has_leases else {}))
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
        trial.catch_up(self.service, self._folders)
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
        if findings := checker.check(self.service.home, self._folders):
            raise trial.Failed(findings)

    def _traffic(self):
        while self._is_sending:
            self._agenda.add(self._senders.deliver())
            yield self._chance.expovariate(_DELIVERIES_A_SECOND)

    def kill_and_start(self):
        """One in six is killed while it starts."""
        service, chance = self.service, self._chance
        trial.expect_alive(self.service)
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
        if self._has_leases:
            # Until the dead one's lease has run out, a kill would hit a service with nothing to do.
            before = service.count("run_succeeded")
            self._await(lambda: service.count("run_succeeded") > before, "the service doesn't take over")
        return self._live(chance.uniform(0, 1.5), hazards_a_second=1)

    def go_on_without_kills(self):
        self._await_start()
        self._live(self._options.calm, hazards_a_second=2)
        while not self._hazards.all_have_come:
            self._live(0.5, hazards_a_second=4)
        self._is_sending = False
        self._agenda.finish()
        self._await(lambda: self.service.get("/readyz")[0] == 200, "the service doesn't get ready")
        # After a clock has been set back by a little, the ticks that it has shown before don't come again.
        self.service.api("POST", "/triggers/scheduled/scan")
        trial.catch_up(self.service, self._folders)

    def _await_start(self):
        def has_started():
            trial.expect_alive(self.service)
            return self.service.count("started") > self._starts

        self._await(has_started, "the service doesn't start")

    def _live(self, seconds, hazards_a_second):
        while (pause := self._chance.expovariate(hazards_a_second)) < seconds:
            self._agenda.run(pause)
            seconds -= pause
            trial.expect_alive(self.service)
            if hazard := self._hazards.draw():
                self._agenda.add(hazard)
        self._agenda.run(seconds)

    def _await(self, condition, complaint):
        deadline = time.monotonic() + trial.PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise trial.Failed([Finding("stuck", complaint)])
            self._agenda.run(0.02)

    def summary(self):
        events = {event: self.service.count(event) for event in _TELLING_EVENTS}
        return "\n".join(
            [
                f"done:    {self._kills} kills, {self._senders.delivered} deliveries",
                f"hazards: {trial.listed(self._hazards.counts)}",
                f"logged:  {trial.listed(events)}",
            ]
        )

    def close(self):
        self._mounts.thaw()
        self.service.end()
        # What these disks hold goes with their mounts.
        for disk in self._disks.values():
            shutil.copytree(disk, f"{disk}-copy", ignore=shutil.ignore_patterns(".filler"))
        self._mounts.close()


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.campaign", description=__doc__)
    parser.add_argument("--kills", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--calm", type=float, default=12, help="seconds with no kill in each round; default: 12")
    parser.add_argument(
        "--state", default="state/filecue.db", help="the `state` setting; default: SQLite, on a disk that fills"
    )
    return parser


if __name__ == "__main__":
    sys.exit(trial.main("campaign", Campaign, arguments()))
