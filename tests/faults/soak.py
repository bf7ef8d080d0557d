"""Run one service under steady traffic, with reloads and API calls, and see whether anything of it keeps growing.

The first quarter of the time is for warming up and for pruning to begin. Each measure's median in the last quarter is
held against that in the second. Needs Linux. Exits 1 on any finding, and then keeps its folder.
"""

import argparse
import os
import random
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.faults import checker, trial
from tests.faults.agenda import Agenda
from tests.faults.findings import Finding
from tests.faults.installation import Installation, family
from tests.faults.lanes import LOCAL_LANES, SHARES
from tests.faults.senders import Senders

_SAMPLES = 400


class Allowance(NamedTuple):
    """How much a measure may rise and still be flat."""

    share: float = 0.0
    units: float = 0.0


_ALLOWANCES = {
    "service memory, KiB": Allowance(share=0.02),
    "helpers' memory, KiB": Allowance(share=0.05),
    "helper processes": Allowance(units=2),
    "service descriptors": Allowance(units=8),
    # A job keeps a spool file for each attempt that it has had at once, so one burst adds a few for good.
    "helpers' descriptors": Allowance(units=len(LOCAL_LANES)),
    "service threads": Allowance(units=4),
    "inotify watches": Allowance(units=4),
    "database, KiB": Allowance(share=0.10),
    "work folder, files": Allowance(units=len(LOCAL_LANES)),
}


def quarters(values):
    return [median(values[len(values) * each // 4 : len(values) * (each + 1) // 4]) for each in range(4)]


def growth(series):
    """A finding for each measure that isn't flat. `series` has the samples of each."""
    findings = []
    for name, values in series.items():
        (_, before, _, after), allowance = quarters(values), _ALLOWANCES[name]
        if after > before * (1 + allowance.share) + allowance.units:
            findings.append(Finding("growing", f"{name}: from {before:,.0f} to {after:,.0f}"))
    return findings


class _Process(NamedTuple):
    memory: int
    threads: int
    descriptors: int
    watches: int


def _inspect(pid):
    home = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (home / "status").read_text().splitlines())
    descriptors, watches = os.listdir(home / "fd"), 0
    for number in descriptors:
        with suppress(OSError):
            if os.readlink(home / "fd" / number) == "anon_inode:inotify":
                watches += (home / "fdinfo" / number).read_text().count("inotify wd:")
    # Pages of files come and go with the cache. A zombie has no memory at all.
    memory = sum(int(status.get(key, "0").split()[0]) for key in ("RssAnon", "VmSwap"))
    return _Process(memory, int(status["Threads"]), len(descriptors), watches)


def measure(service):
    main, helpers = _inspect(service.process.pid), []
    for pid in family(service.process.pid)[1:]:
        with suppress(OSError):
            if b"witness.py" not in Path(f"/proc/{pid}/cmdline").read_bytes():
                helpers.append(_inspect(pid))
    return {
        "service memory, KiB": main.memory,
        "helpers' memory, KiB": sum(each.memory for each in helpers),
        "helper processes": len(helpers),
        "service descriptors": main.descriptors,
        "helpers' descriptors": sum(each.descriptors for each in helpers),
        "service threads": main.threads,
        "inotify watches": main.watches,
        # Without the write-ahead log, whose fixed size would hide growth.
        "database, KiB": service.state.stat().st_size // 1024,
        "work folder, files": sum(len(names) for _, _, names in os.walk(f"{service.state}-work")),
    }


class Soak:
    def __init__(self, home, options):
        self._seconds, self._rate = options.minutes * 60, options.rate
        self._chance = random.Random(options.seed)
        self._history = max(self._seconds / 20, 5)
        self._folders = [home / name for name in ("disk", "small", *SHARES)]
        self._service = Installation(home, history=self._history)
        # A start of its own: a fork would share its memory with the process that it came from.
        self._service.command.insert(1, "-P")
        self._senders = Senders(home, self._chance)
        self._agenda = Agenda()
        self._series = {name: [] for name in _ALLOWANCES}
        self._end = 0.0

    def run(self):
        self._senders.prepare()
        self._service.start()
        self._end = time.monotonic() + self._seconds
        self._agenda.add(self._every(1 / self._rate, lambda: self._agenda.add(self._senders.deliver())))
        self._agenda.add(self._every(self._seconds / _SAMPLES, self._sample))
        self._agenda.add(self._every(self._history / 4, self._collect))
        self._agenda.add(self._every(self._seconds / 80, lambda: self._service.edit(self._chance)))
        self._agenda.add(self._every(2, self._operate))
        self._agenda.finish()
        if findings := trial.finish(self._service, self._folders) + growth(self._series):
            raise trial.Failed(findings)

    def _every(self, seconds, act):
        while time.monotonic() < self._end:
            trial.expect_alive(self._service)
            act()
            yield seconds

    def _collect(self):
        self._senders.collect(self._history, checker.seen_through(self._service.home))

    def _sample(self):
        for name, value in measure(self._service).items():
            self._series[name].append(value)

    def _operate(self):
        """As Prometheus, an open dashboard and its reader do. A failure is kept until it is dismissed."""
        self._service.get("/metrics")
        for path in ("/triggers", "/runs", "/activity"):
            self._service.api("GET", path)
        self._service.api("POST", "/runs/dismiss", all="true")

    def summary(self):
        counts = {event: self._service.count(event) for event in ("run_succeeded", "run_failed", "reloaded")}
        rows = [f"{self._senders.delivered} deliveries, {trial.listed(counts)}", "Medians of the four quarters:"]
        for name, values in self._series.items():
            if len(values) >= 4:
                rows.append(f"  {name:22}" + "".join(f"{each:10,.0f}" for each in quarters(values)))
        return "\n".join(rows)

    def close(self):
        self._service.end()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=8, help="senders a second; default: %(default)s")
    sys.exit(trial.main("soak", Soak, parser))
