"""The time from rename to process start, as in `latency`, while another trigger keeps the service busy.

- That trigger polls 1,000,000 files with `existing = "ignore"`. Arrivals are timed through its first pass, which
  writes their ledger rows, and three more.
- Or it hashes a file of 10 GB. The file is sparse, so the hash runs at the speed of the CPU, not of the disk.

An arrival counts only if the service used half a core or more in the pause before it. The figure is the 99th
percentile over one round with the tree, and over three with the file.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.recorder import Recorder, recording
from benchmarks.report import DELAY, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave, p99
from benchmarks.service import Service, filecue
from benchmarks.workspace import Tree, Workspace, stage

_MOST_ARRIVALS = 5000
_LOAD = """[jobs.load]
command = ["true"]
[triggers.load]
job = "load"
path = {path}
"""


def run(workspace: Workspace) -> Iterator[Row]:
    tree, size = workspace.tree(1_000_000, 1000), 10**9 if workspace.quick else 10**10
    for load, measure, rounds in (
        (f"scans {tree}", partial(_scanning, tree), 1),
        (f"hashes {size // 10**9} GB", partial(_hashing, size), 3),
    ):
        work = f"Rename to process start, p99, while another trigger {load}"
        results = interleave(workspace, work, {"filecue": measure}, rounds)
        yield results.row(work, DELAY, None, Target(0.05), statistic=p99)


def _scanning(tree: Tree, scratch: Path) -> Samples:
    def is_over(service: Service) -> bool:
        return service.metric("filecue_scans_total", trigger="load", kind="full") >= 4

    return _measure(scratch, tree.root, 'recursive = true\nexisting = "ignore"\ndetect = "poll"\npoll = "1s"', is_over)


def _hashing(size: int, scratch: Path) -> Samples:
    def is_over(service: Service) -> bool:
        return service.metric("filecue_runs_total", job="load", outcome="succeeded") == 1

    folder = scratch / "large"
    folder.mkdir()
    with (folder / "file").open("wb") as file:
        file.truncate(size)
    return _measure(scratch, folder, "settle = 0", is_over)


def _measure(scratch: Path, load: Path, settings: str, is_over: Callable[[Service], bool]) -> Samples:
    folder = scratch / "in"
    folder.mkdir()
    files = stage(scratch, _MOST_ARRIVALS)
    more = _LOAD.format(path=json.dumps(str(load))) + settings
    chance, delays = random.Random(0), []
    with recording(scratch) as recorder, filecue(scratch, folder, recorder, more=more) as service:
        recorder.warm_up(folder, service.process)
        for number, file in enumerate(files):
            if number % 10 == 0 and is_over(service):
                recorder.verify(each.name for each in files[:number])
                break
            delays += _arrival(file, folder, chance.uniform(0.05, 0.1), recorder, service)
        else:
            raise Unmeasured(f"the other trigger was still at work after {len(files):,} arrivals")
    if not delays:
        raise Unmeasured("no file arrived while the other trigger was at work")
    return {DELAY: delays}


def _arrival(file: Path, folder: Path, pause: float, recorder: Recorder, service: Service) -> list[float]:
    """Its delay, if it found the service busy."""
    before = service.process.cpu()
    time.sleep(pause)
    is_busy = service.process.cpu() - before >= pause / 2
    delay = recorder.deliver(file, folder, service.process)
    return [delay] if is_busy else []
