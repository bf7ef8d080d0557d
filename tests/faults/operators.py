"""Operators who steer triggers and runs at random through the command line, whether the service is up or down.

What they do, and what they are shown, goes to their journal. Each piece of work is a generator that yields how long
it pauses, so the senders and the kills go on while a command runs.
"""

import json
import tempfile
import time
from collections import Counter
from itertools import count

from tests.faults import journals, witness
from tests.faults.findings import Finding
from tests.faults.lanes import LANES, REMOTE_LANES, RENAMED, SETTLE, jobs_of
from tests.faults.trial import Failed

# `start` would arm a condition again, and those of the campaign must fire a known number of times.
_LANES = [name for name, lane in LANES.items() if lane.weight and not lane.is_listed]
_JOBS = [job for name in _LANES for job in jobs_of(name)]
_EVERY_JOB = [job for name in LANES for job in jobs_of(name)]
_REMOTE_JOBS = [job for name in REMOTE_LANES for job in jobs_of(name)]
_OPEN = "gathering,delayed,waiting,running,held"
_ROUTINES = [
    ["pause", "resume"],
    ["pause", "scan", "resume"],
    ["pause", "stop --cancel", "start"],
    ["pause", "scan", "stop --cancel", "start"],
    ["pause", "stop", "start"],
    ["stop --cancel", "start"],
    ["stop", "start"],
    ["scan"],
]
_RUN_VERBS = ["cancel", "cancel", "cancel", "retry", "retry --all", "retry --all", "dismiss", "dismiss --all"]
# A run whose file has been replaced is refused for good, and one whose file is on its way back only for a moment.
_MOST_REFUSALS = 3


class Operators:
    def __init__(self, service, chance, rush):
        """`rush(lane)` makes many files arrive at once."""
        self._service = service
        self._chance = chance
        self._rush = rush
        self._journal = service.home / journals.OPERATIONS
        self._numbers = count(1)
        self._processes = set()
        self._shown = set()
        self._refusals = Counter()
        # Two operators who steered one trigger would lift each other's pauses.
        self._free_lanes = [name for name in _LANES if name in service.lanes]
        self._routines = []
        self._run_verbs = []
        # The lanes that are paused or stopped just now, so that their files queue up.
        self.halted = set()
        # The commands that worked, by verb.
        self.counts = Counter()

    def steer_a_trigger(self):
        lane = self._free_lanes.pop(self._chance.randrange(len(self._free_lanes)))
        self._routines = self._routines or self._chance.sample(_ROUTINES, len(_ROUTINES))
        *verbs, last = self._routines.pop()
        if self._chance.random() < 0.6:
            # A paused trigger makes no runs, so it has a queue only if one had built up before.
            self._rush(lane)
            yield self._chance.uniform(1, 2) * SETTLE
        for verb in verbs:
            yield from self._steer(verb, lane)
            self.halted.add(lane)
            yield self._chance.uniform(0, 1)
        yield from self._steer(last, lane)
        self.halted.discard(lane)
        self._free_lanes.append(lane)

    def handle_runs(self):
        self._run_verbs = self._run_verbs or self._chance.sample(_RUN_VERBS, len(_RUN_VERBS))
        verb = self._run_verbs.pop()
        if verb.endswith("--all"):
            yield from self._command(verb, ["runs", *verb.split()], jobs=_EVERY_JOB)
            return
        states = {"cancel": _OPEN, "retry": "failed,cancelled,delayed", "dismiss": "failed"}[verb]
        runs = [run for run in (yield from self.look(states)) or () if run["job"] in _JOBS]
        running = [run for run in runs if run["state"] == "running"]
        if runs:
            run = self._chance.choice(running if running and self._chance.random() < 0.7 else runs)["id"]
            yield from self._command(verb, ["runs", verb, run], run=run)

    def put_right(self):
        """Let every trigger go on, retry what was cancelled, and dismiss what has failed.

        After this, each delivery is owed its run, and no download is needed once those runs have ended.
        """
        status = yield from self._call(["status"])
        for trigger in status.get("triggers", ()):
            lane = trigger["name"].removesuffix(RENAMED)
            if lane in _LANES and trigger["state"] in ("paused", "ended"):
                yield from self._steer("resume" if trigger["state"] == "paused" else "start", lane)
        yield from self._command("retry", ["runs", "retry", "--outcome", "cancelled"], jobs=_EVERY_JOB)
        # filecue can't know whether a later file of the same name was a correction. The operator knows that it wasn't.
        for run in (yield from self.look("cancelled")) or ():
            was_sent_twice = run["files"] and witness.mood_of(run["files"][0]["relative"]) == "early"
            if not was_sent_twice and self._refusals[run["id"]] < _MOST_REFUSALS:
                number = yield from self._command("retry", ["runs", "retry", run["id"], "--force"], run=run["id"])
                self._refusals[run["id"]] += number is None
            elif run["job"] in _REMOTE_JOBS and not run["dismissed"]:
                yield from self._command("dismiss", ["runs", "dismiss", run["id"]], run=run["id"])
        yield from self._command("dismiss --all", ["runs", "dismiss", "--all"], jobs=_EVERY_JOB)

    def look(self, states):
        """List the latest runs in these states, and note what is new. Returns None if the command fails."""
        asked = time.monotonic()
        reply = yield from self._call(["runs", "list", "--outcome", states, "--limit", "500"])
        if "error" in reply:
            return None
        for run in (run for run in reply["runs"] if run["files"]):
            file = run["files"][0]
            line = {"shown": run["id"], "job": run["job"], "state": run["state"], "attempt": run["attempt"]}
            line |= {"name": file["relative"].rstrip("/"), "size": file["size"], "cancelling": run["cancelling"]}
            if tuple(line.values()) not in self._shown:
                self._shown.add(tuple(line.values()))
                journals.append(self._journal, **line, asked=asked)
        return reply["runs"]

    def kill_commands(self):
        for process in self._processes:
            process.kill()

    def _steer(self, verb, lane):
        number = yield from self._command(verb, [*verb.split(), self._service.title(lane)], jobs=jobs_of(lane))
        if number and verb in ("pause", "stop --cancel"):
            runs = yield from self.look(_OPEN)
            if runs is not None and len(runs) < 500:
                running = [[run["id"], run["attempt"]] for run in runs if run["state"] == "running"]
                journals.append(self._journal, command=number, running=running)

    def _command(self, verb, arguments, jobs=(), run=None):
        """Give a command, and return its number if it worked. One that didn't may still have taken effect."""
        number = next(self._numbers)
        journals.append(self._journal, command=number, verb=verb, jobs=jobs, run=run)
        reply = yield from self._call(arguments)
        worked = "error" not in reply
        journals.append(self._journal, command=number, worked=worked, error=reply.get("error"))
        self.counts[verb] += worked
        return number if worked else None

    def _call(self, arguments):
        """Return the command's reply, which has an `error` if it was refused, had no answer or was killed."""
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            process = self._service.launch_command([*arguments, "--json"], stdout, stderr)
            self._processes.add(process)
            while process.poll() is None:
                yield 0.02
            self._processes.remove(process)
            stdout.seek(0)
            stderr.seek(0)
            text, complaint = stdout.read(), stderr.read()
        if "Traceback" in complaint:
            raise Failed([Finding("crashed", f"`filecue {' '.join(arguments)}`: {complaint}")])
        return json.loads(text) if text and process.returncode >= 0 else {"error": complaint or "it was killed"}
