"""The time of one pass over unchanged files on a mount that takes 1 ms for each request, in three shapes.

The mount is bindfs with no caching of names or attributes, and drivers/delay.c holds back each of its replies.
It needs a C compiler and the right to mount FUSE file systems. The trees have 4,000 files, or as many as
--mount-files says: a thousand to a folder, all in one, and four to a folder.

filecue's figure is its own count of the time in a full pass, after the first. Afterwards it must notice a new mtime
on one file. GNU find prints each file's size, mtime and ctime. There is one round.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import complete, running
from benchmarks.recorder import recording
from benchmarks.report import TIME, Row, Target
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue, verify_tracking
from benchmarks.workspace import Tree, Workspace

FILES = 4000
PEER = "GNU find"


def run(workspace: Workspace, files: int = FILES) -> Iterator[Row]:
    for folders in (files // 1000, 1, files // 4):
        tree = workspace.tree(files, folders)
        work = f"Time for a pass at 1 ms a call, {tree}"
        contenders = {"filecue": partial(_filecue, tree), PEER: partial(_find, tree)}
        yield interleave(workspace, work, contenders, rounds=1).row(work, TIME, PEER, Target(1 / 4))


@contextmanager
def _slowed(tree: Tree, scratch: Path) -> Iterator[Tree]:
    home = scratch / "mount"
    point, library = home / "point", home / "delay.so"
    point.mkdir(parents=True)
    complete([peers.program("cc", "gcc"), "-shared", "-fPIC", "-o", library, peers.DRIVERS / "delay.c"])
    uncached = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
    command = [peers.program("bindfs", "bindfs"), "-f", "--multithreaded", "--no-allow-other", "-o", uncached]
    # It unmounts when it is told to end.
    with running([*command, tree.root, point], home, {"LD_PRELOAD": str(library)}) as server:
        server.wait_until(partial(os.path.ismount, point), "the mount", patience=10)
        yield replace(tree, root=point)


def _filecue(tree: Tree, scratch: Path) -> Samples:
    polling = partial(filecue, detect="poll", poll="1s", existing="ignore", recursive=True)
    with (
        _slowed(tree, scratch) as slow,
        recording(scratch) as recorder,
        polling(scratch, slow.root, recorder) as service,
    ):
        spent = service.seconds_per_pass(2)
        verify_tracking(service, slow, recorder, patience=120 + 3 * spent)
    return {TIME: [spent]}


def _find(tree: Tree, scratch: Path) -> Samples:
    with _slowed(tree, scratch) as slow:
        return {TIME: [peers.find_pass(slow)[0]]}
