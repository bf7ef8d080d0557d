"""A restart on 1,000,000 known files in 1,000 folders, with a warm cache.

A first start records the files with `existing = "ignore"`. Before each restart, one file gets new content.
Both times run from the start of the process: until /readyz says yes, and until the first full pass has ended.
That one file's job must start, and no other. GNU find's is the time of one pass that prints each file's size,
mtime and ctime. Figures are medians of three interleaved rounds.
"""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.recorder import recording
from benchmarks.report import READY, TIME, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue, serving
from benchmarks.workspace import Tree, Workspace

PEER = "GNU find"
_KEYS = {"existing": "ignore", "recursive": True}


def run(workspace: Workspace) -> Iterator[Row]:
    tree = workspace.tree(1_000_000, 1000)
    work = f"Restart, {tree}"
    with workspace.scratch() as home:
        contenders = {"filecue": partial(_filecue, tree, home), PEER: lambda _: {TIME: [peers.find_pass(tree)[0]]}}
        results = interleave(workspace, work, contenders, rounds=1 if workspace.quick else 3)
    yield results.row(f"{work}: ready", READY, None, Target(2))
    yield results.row(f"{work}: caught up", TIME, PEER, Target(3))


def _filecue(tree: Tree, home: Path, scratch: Path) -> Samples:
    with recording(scratch) as recorder:
        if not (home / "filecue.db").exists():
            with filecue(home, tree.root, recorder, **_KEYS):
                pass
        (home / "output.log").unlink()
        _rewrite(tree.marker)
        began = time.monotonic()
        with serving(home, {"arrivals": {"path": str(tree.root)} | _KEYS}, recorder) as service:
            ready = time.monotonic() - began
            service.process.wait_until(lambda: "pass_ended" in service.process.output(), "the first pass")
            ended = time.monotonic()
            recorder.wait_for(tree.marker.name, service.process, patience=10)
            recorder.verify([tree.marker.name])
            if service.first_pass()["files"] != tree.files:
                raise Unmeasured(f"did not see {tree}")
    return {READY: [ready], TIME: [ended - began]}


def _rewrite(file: Path) -> None:
    """Its mtime stays in the past, as other users of the tree expect."""
    earlier = file.stat().st_mtime
    file.write_text(str(time.time_ns()))
    os.utime(file, (earlier, earlier + 2))
