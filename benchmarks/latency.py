"""The time from renaming a small file into a watched folder to the start of its process.

Files arrive one at a time, 50 to 100 ms after the last one's start, so each finds the watcher idle. Every
contender uses inotify and runs the same job, and each file must get exactly one process. The median and
the 99th percentile are taken over 300 arrivals: three interleaved rounds of 100, each after a warm-up.

filecue runs with `settle = 0`, hashes the file and commits the attempt to disk before it starts the process.
No peer keeps such a record. The targets are against watchmedo, and a Watchman trigger as it comes, which waits
for 20 ms of quiet. Watchman with that wait turned off and direvent are shown for information.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import Process
from benchmarks.recorder import Recorder, recording
from benchmarks.report import DELAY, Row, Target
from benchmarks.rounds import Samples, interleave, p99
from benchmarks.service import filecue
from benchmarks.workspace import Workspace, stage

Watcher = Callable[[Path, Path, Recorder], AbstractContextManager[Process]]
WATCHMAN = "Watchman, default settle"
PEERS: dict[str, Watcher] = {
    WATCHMAN: peers.watchman_trigger,
    "Watchman, settle 0": partial(peers.watchman_trigger, settle=0),
    "watchmedo": peers.watchmedo,
    "direvent": peers.direvent,
}
TARGETS = {WATCHMAN: Target(1 / 4), "watchmedo": Target(1)}


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (15, 2) if workspace.quick else (100, 3)
    watchers: dict[str, Watcher] = {"filecue": _filecue, **PEERS}
    contenders = {name: partial(_measure, watcher, count) for name, watcher in watchers.items()}
    work = "Rename to process start"
    results = interleave(workspace, work, contenders, rounds)
    for peer in PEERS:
        yield results.row(f"{work}, median", DELAY, peer, TARGETS.get(peer))
    for peer in PEERS:
        yield results.row(f"{work}, p99", DELAY, peer, statistic=p99)


@contextmanager
def _filecue(scratch: Path, folder: Path, recorder: Recorder) -> Iterator[Process]:
    with filecue(scratch, folder, recorder) as service:
        yield service.process


def _measure(start: Watcher, count: int, scratch: Path) -> Samples:
    folder = scratch / "in"
    folder.mkdir()
    files = stage(scratch, count)
    chance = random.Random(0)
    delays = []
    with recording(scratch) as recorder, start(scratch, folder, recorder) as watcher:
        recorder.warm_up(folder, watcher)
        for file in files:
            time.sleep(chance.uniform(0.05, 0.1))
            delays.append(recorder.deliver(file, folder, watcher))
        recorder.verify(file.name for file in files)
    return {DELAY: delays}
