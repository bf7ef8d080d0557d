"""Peak resident memory (the kernel's VmHWM) with 1,000,000 runs waiting.

filecue finds and hashes 1,000,000 files in 1,000 folders, and records a run for each. The job's first process waits
for a lock, so the others wait. The figure is the sum of the peaks of the service and its two launcher processes,
read when all runs are on record. Pages that they share count once for each. One round.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.report import MEMORY, Row, Target
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, filecue
from benchmarks.workspace import Tree, Workspace


def run(workspace: Workspace) -> Iterator[Row]:
    tree = workspace.tree(1_000_000, 1000)
    work = f"Peak memory, {tree.files:,} waiting runs"
    results = interleave(workspace, work, {"filecue": partial(_measure, tree)}, rounds=1)
    yield results.row(work, MEMORY, None, Target(100e6))


def _measure(tree: Tree, scratch: Path) -> Samples:
    lock = scratch / "lock"
    job = {"command": [peers.program("flock", "util-linux"), str(lock), "true"]}
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with filecue(scratch, tree.root, job, recursive=True, detect="poll", poll="1h") as service, closing(held):
            service.process.wait_until(partial(_are_on_record, tree, service), f"{tree.files:,} open runs")
            return {MEMORY: [service.process.peak_memory(but="flock")]}


def _are_on_record(tree: Tree, service: Service) -> bool:
    # Each answer counts them all.
    time.sleep(1)
    return service.metric("filecue_runs_open") == tree.files
