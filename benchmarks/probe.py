"""The share of a core that it takes to see arrivals among 200,000 files in about a second, with no inotify.

After the contender's first pass, ten files are renamed into random folders of the 200, about three seconds
apart; the seeded schedule is the same for all. The share is CPU time, the job's included, over the 32
seconds that this takes. The delay runs from the rename to the start of the job, and each file must get
exactly one process. Figures are medians over three interleaved rounds.

- filecue runs with `detect = "probe"` and `settle = 0`. The target is for `poll = "10m"`, where no full pass
  falls in the measured time: add a 600th of a pass's CPU for the long-run share. A file changed in place
  then waits for that pass, while watchfiles sees it as fast as an arrival. The default `poll` is shown for
  information; the measured time holds two or three of its full passes.
- watchfiles polls with one second between passes. Its cycle is longer than filecue's by the length of a
  pass, which lowers its share and raises its delay.

Saving CPU by looking less often would be no gain, so filecue's median delay has a bound of its own.
"""

import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.processes import Process
from benchmarks.recorder import Recorder, recording
from benchmarks.report import CPU_SHARE, DELAY, Row, Target
from benchmarks.rounds import Contender, Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Tree, Workspace, stage

GAP = 3.2
PEER = "watchfiles polling"
DEFAULT_POLL = "filecue, default poll"


def run(workspace: Workspace) -> Iterator[Row]:
    tree = workspace.tree(200_000, 200)
    count, rounds = (2, 1) if workspace.quick else (10, 3)
    contenders: dict[str, Contender] = {
        "filecue": partial(_filecue, tree, count, poll="10m"),
        DEFAULT_POLL: partial(_filecue, tree, count),
        PEER: partial(_watchfiles, tree, count),
    }
    work = f"CPU to probe {tree.files:,} files"
    results = interleave(workspace, work, contenders, rounds)
    yield results.row(f'{work}, poll = "10m"', CPU_SHARE, PEER, Target(1 / 20))
    yield results.row(f"{work}, default poll", CPU_SHARE, PEER, ours=DEFAULT_POLL)
    yield results.row('Probe delay, poll = "10m", median', DELAY, None, Target(1.0))
    yield results.row('Probe delay, poll = "10m", median', DELAY, PEER)
    yield results.row('Probe delay, poll = "10m", longest', DELAY, PEER, statistic=max)
    yield results.row("Probe delay, default poll, longest", DELAY, PEER, ours=DEFAULT_POLL, statistic=max)


def _filecue(tree: Tree, count: int, scratch: Path, **poll: Any) -> Samples:
    files = stage(scratch, count)
    probing = partial(filecue, detect="probe", existing="ignore", recursive=True)
    with recording(scratch) as recorder, probing(scratch, tree.root, recorder, **poll) as service:
        return _arrivals(files, tree, recorder, service.process)


def _watchfiles(tree: Tree, count: int, scratch: Path) -> Samples:
    files = stage(scratch, count)
    with recording(scratch) as recorder, peers.watchfiles_polling(scratch, tree, recorder, 1.0) as watcher:
        return _arrivals(files, tree, recorder, watcher)


def _arrivals(files: list[Path], tree: Tree, recorder: Recorder, watcher: Process) -> Samples:
    chance = random.Random(0)
    folders = [tree.folder(chance.randrange(tree.folders)) for _ in files]
    delays = []
    start, cpu = time.monotonic(), watcher.cpu()
    try:
        for number, (file, folder) in enumerate(zip(files, folders, strict=True)):
            # A fixed gap could fall in step with a contender's cycle.
            _sleep_until(start + (number + chance.random() / 2) * GAP)
            delays.append(recorder.deliver(file, folder, watcher))
        _sleep_until(start + len(files) * GAP)
        share = (watcher.cpu() - cpu) / (time.monotonic() - start)
        recorder.verify(file.name for file in files)
    finally:
        for file, folder in zip(files, folders, strict=True):
            (folder / file.name).unlink(missing_ok=True)
    return {CPU_SHARE: [share], DELAY: delays}


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))
