"""Kill the real service at random moments, among other hazards, while files arrive and operators give commands.

Then check what became of the files.

A restart makes a full pass, which would hide what a running service has missed. So each round of kills ends with
hazards and no kill, after which that same process must catch up. The seed fixes the chances; the timing is the
machine's. Needs root on Linux, loop devices, bindfs and sshd. Exits 1 on any finding, and then keeps its folder.
"""

import argparse
import random
import secrets
import sys
import time
from collections import Counter

from tests.faults import journals, servers, trial
from tests.faults.agenda import Agenda
from tests.faults.findings import Finding
from tests.faults.hazards import Hazards, skew_clocks
from tests.faults.installation import Installation, is_alive
from tests.faults.lanes import GROUPS, LANES, REMOTE_LANES
from tests.faults.operators import Operators
from tests.faults.senders import Senders
from tests.faults.surroundings import Surroundings
from tests.support.hurried import hurry

_KILLS_A_ROUND = 50
# Some of them deliver their name several times.
_SENDERS_A_SECOND = 6
_SENDERS_IN_A_RUSH = 8
# Each five kills are these, in any order.
_KILLS = ["the service alone"] * 3 + ["with its jobs", "power cut"]
# The longest life of a service between two kills, in seconds. A file on a server takes longer to settle and to come.
_LIFE, _LIFE_WITH_SERVERS = 1.5, 3.5
# What a trigger has read of a version that gets no run would otherwise stay in `download_to` for an hour.
_SHORT_WAITS = {"handover.downloads.sweeping:_EARLY_SECONDS": 20}
# Without these, a round ends with half a minute of waiting, mostly for the deleted files on an SFTP server.
_SHORTER_WAITS = {
    "handover.downloads.sweeping:_EARLY_SECONDS": 3,
    "handover.downloads.sweeping:_LONGEST_PAUSE_SECONDS": 2,
    "config.triggers:_LINGER_WINDOWS": 5,
    "rules.delays:LONGEST_RETRY": 2,
}
# These show that the hazards hit something.
_TELLING_EVENTS = (
    "attempt_interrupted",
    "source_unreachable",
    "state_failing",
    "claim_failed",
    "disposal_failed",
    "download_kept",
    "reloaded",
    "reload_failed",
    "run_superseded",
    "run_cancelled",
    "stuck",
)


class Campaign:
    def __init__(self, home, options):
        self._options = options
        self._chance, traffic, harm, whims = (random.Random(f"{options.seed} {part}") for part in range(4))
        lanes = {name: LANES[name] for choice in options.lanes for name in GROUPS.get(choice, [choice])}
        around = self._surroundings = Surroundings(home, lanes, megabytes=24 + options.kills // 3)
        self._folders = around.folders
        self._servers = around.servers
        skew_clocks(home / "skew")
        # An instance of its own keeps it apart from earlier campaigns in the same database.
        top = {"state": options.state, "instance": f"campaign_{secrets.token_hex(4)}"}
        # A cancelled run must outlast the clock's jumps, to be retried.
        top["history"] = "1000d"
        self._has_leases = "://" in options.state
        if self._has_leases:
            top["lease"] = "6s"
        self.service = Installation(home, lanes, self._servers, **top)
        hurry(self.service, _SHORTER_WAITS if options.hurried else _SHORT_WAITS)
        self._senders = Senders(home, traffic, around.backings, lanes, around.buckets)
        self._hazards = Hazards(self.service, harm, around)
        self._operators = Operators(self.service, whims, self._rush)
        self._agenda = Agenda()
        self._is_sending = False
        self._kills = Counter()
        self._is_downloading = False
        self._kills_in_downloads = 0
        self._next_kills = []
        # How many services had started before the present one.
        self._starts = 0

    def run(self):
        """Raises Failed."""
        self._senders.prepare()
        # A mount is known only once it has been seen.
        self.service.start()
        trial.catch_up(self.service, self._folders)
        while self._kills.total() < self._options.kills:
            self._is_sending = True
            self._agenda.add(self._traffic())
            self._agenda.add(self._watch_originals())
            for work in (self._operators.steer_a_trigger, self._operators.steer_a_trigger, self._operators.handle_runs):
                self._agenda.add(self._again_and_again(work))
            for _ in range(min(_KILLS_A_ROUND, self._options.kills - self._kills.total())):
                self.kill_and_start()
            self.go_on_without_kills()
            print(f"{self._kills.total()} kills, {self._senders.delivered} deliveries: all accounted for", flush=True)
        # Whatever a start would repeat shows now.
        self.service.stop()
        self.service.start()
        self._agenda.run(1.5)
        if findings := trial.finish(self.service, self._folders):
            raise trial.Failed(findings)

    def _traffic(self):
        while self._is_sending:
            # Where files queue up, more are replaced or cancelled.
            halted = sorted(self._operators.halted)
            lane = self._chance.choice(halted) if halted and self._chance.random() < 0.25 else None
            self._agenda.add(self._senders.deliver(lane))
            yield self._chance.expovariate(_SENDERS_A_SECOND)

    def _watch_originals(self):
        while self._is_sending:
            self._senders.look_for_originals()
            yield 0.2

    def _rush(self, lane):
        for _ in range(_SENDERS_IN_A_RUSH):
            self._agenda.add(self._senders.deliver(lane))

    def _again_and_again(self, work):
        while self._is_sending:
            yield from work()
            yield self._chance.uniform(0, 1)

    def _do(self, work):
        """Do an operator's work to its end, while all else goes on."""
        for pause in work:
            self._agenda.run(pause)

    def kill_and_start(self):
        """One in six is killed while it starts."""
        service, chance = self.service, self._chance
        trial.expect_alive(self.service)
        self._next_kills = self._next_kills or chance.sample(_KILLS, len(_KILLS))
        self._kill(self._next_kills.pop())
        self._agenda.run(chance.choice([0, 0, 0, 0.5]))
        self._starts = service.count("started")
        service.spawn()
        if chance.random() < 1 / 6:
            self._agenda.run(chance.uniform(0, 0.4))
            return
        self._await_start()
        if self._has_leases:
            # Until the dead one's lease has run out, a kill would hit a service with nothing to do.
            before = service.count("run_succeeded")
            self._await(lambda: service.count("run_succeeded") > before, "the service doesn't take over")
        longest_life = self._options.life or (_LIFE_WITH_SERVERS if self._servers else _LIFE)
        self._live(chance.uniform(0, longest_life), hazards_a_second=1)
        if self._servers:
            self._do(self._aim_at_a_download())

    def _aim_at_a_download(self):
        """Let one kill in three wait a little for a download to hit."""
        patience = self._chance.choice([0, 0, 1])
        server = yield from servers.await_download(list(self._servers.values()), patience)
        self._is_downloading = server is not None

    def _kill(self, how):
        service = self.service
        self._kills[how] += 1
        self._kills_in_downloads += self._is_downloading
        self._is_downloading = False
        if how == "the service alone":
            service.process.kill()
            killed = []
        else:
            killed = service.kill_everything()
        # Not even SIGKILL ends a call that a hung mount has begun to answer.
        self._await(lambda: service.has_ended() and not any(map(is_alive, killed)), "the killed service doesn't end")
        journals.append(service.home / journals.OPERATIONS, kill=how, crash=how != "the service alone")
        if how == "power cut":
            self._cut_power()

    def _cut_power(self):
        self._operators.kill_commands()
        self._senders.lose_power()
        self._surroundings.cut_power()
        self._senders.recover(self._folders)
        # Whatever has succeeded by filecue's own account must have survived.
        self._do(self._operators.look("succeeded"))

    def go_on_without_kills(self):
        self._is_downloading = False
        self._await_start()
        self._live(self._options.calm, hazards_a_second=2)
        while not self._hazards.all_have_come:
            self._live(0.5, hazards_a_second=4)
        self._is_sending = False
        self._agenda.finish()
        self._await(lambda: self.service.get("/readyz")[0] == 200, "the service doesn't get ready")
        self._do(self._operators.put_right())
        # After a clock has been set back by a little, the ticks that it has shown before don't come again.
        if "scheduled" in self.service.lanes:
            self.service.api("POST", "/triggers/scheduled/scan")
        # A run that is still being cancelled can be retried only later.
        trial.catch_up(self.service, self._folders, lambda: self._do(self._operators.put_right()))
        self._do(self._operators.look("succeeded"))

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
                f"done:     {self._kills.total()} kills, {self._senders.delivered} deliveries",
                f"kills:    {trial.listed(self._kills)}",
                f"hazards:  {trial.listed(self._hazards.counts)}",
                f"aimed:    {self._kills_in_downloads} kills and {self._hazards.cuts_in_downloads} cuts hit a download",
                f"commands: {trial.listed(self._operators.counts)}",
                f"logged:   {trial.listed(events)}",
            ]
        )

    def close(self):
        self._surroundings.thaw()
        self._operators.kill_commands()
        self.service.end()
        self._surroundings.close()


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.campaign", description=__doc__)
    parser.add_argument("--kills", type=int, default=500, help="default: %(default)s")
    parser.add_argument(
        "--lanes",
        nargs="+",
        choices=[*GROUPS, *REMOTE_LANES],
        default=["all"],
        metavar="NAME",
        help=f"{', '.join(GROUPS)}, or a remote lane such as s3_moved; default: all",
    )
    parser.add_argument("--life", type=float, help="the most seconds between a start and its kill; default: 1.5 or 3.5")
    parser.add_argument("--hurried", action="store_true", help="shorten the service's longest fixed waits")
    parser.add_argument("--calm", type=float, default=12, help="seconds with no kill in each round; default: 12")
    parser.add_argument(
        "--state", default="state/filecue.db", help="the `state` setting; default: SQLite, on a disk that fills"
    )
    return parser


if __name__ == "__main__":
    sys.exit(trial.main("campaign", Campaign, arguments()))
