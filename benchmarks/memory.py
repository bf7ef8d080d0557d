"""Peak resident memory (the kernel's VmHWM) while watching 1,000,000 files.

- filecue polls, and is read after its first pass and one more. With `existing = "ignore"` it must then
  notice a new mtime on one file. With the default `existing = "process"` and an hour's `settle`, it must
  report every file as settling. Its ledger is on disk; the page cache that holds it is not counted.
- watchfiles polls, and is read after its first pass and at least one more.
- Watchman is read after its crawl. It makes no second pass unless it loses events, and none is forced on it.
  The query that checks its count of files comes after the reading.

The targets against the peers are for 1,000 folders of 1,000 files, as the median of three interleaved rounds.
One flat folder, in one round, must stay under 100 MB either way.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.recorder import recording
from benchmarks.report import MEMORY, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue, verify_tracking
from benchmarks.workspace import Tree, Workspace

FILES = 1_000_000
PEERS = ("Watchman", "watchfiles polling")
SETTLING = "filecue, all settling"
_polling = partial(filecue, detect="poll", poll="1s", recursive=True)


def run(workspace: Workspace) -> Iterator[Row]:
    measures = {
        "filecue": _ignoring,
        SETTLING: _settling,
        "Watchman": _watchman,
        "watchfiles polling": _watchfiles,
    }
    for folders, target, rounds in ((1000, Target(1 / 3), 3), (1, None, 1)):
        tree = workspace.tree(FILES, folders)
        work = f"Peak memory, {tree}"
        contenders = {name: partial(measure, tree) for name, measure in measures.items()}
        results = interleave(workspace, work, contenders, rounds=1 if workspace.quick else rounds)
        for peer in PEERS:
            yield results.row(f'{work}, existing = "ignore"', MEMORY, peer, target)
        for peer in PEERS:
            yield results.row(f"{work}, all settling", MEMORY, peer, ours=SETTLING)
        if folders == 1:
            yield results.row(f'{work}, existing = "ignore"', MEMORY, None, Target(100e6))
            yield results.row(f"{work}, all settling", MEMORY, None, Target(100e6), ours=SETTLING)


def _ignoring(tree: Tree, scratch: Path) -> Samples:
    with recording(scratch) as recorder, _polling(scratch, tree.root, recorder, existing="ignore") as service:
        service.wait_for_passes(2)
        peak = service.process.peak_memory()
        verify_tracking(service, tree, recorder)
    return {MEMORY: [peak]}


def _settling(tree: Tree, scratch: Path) -> Samples:
    with recording(scratch) as recorder, _polling(scratch, tree.root, recorder, settle="1h") as service:
        service.wait_for_passes(2)
        service.process.wait_until(
            lambda: service.metric("filecue_files_settling") == tree.files,
            f"filecue_files_settling to be {tree.files}",
            patience=30,
        )
        recorder.verify([])
        return {MEMORY: [service.process.peak_memory()]}


def _watchman(tree: Tree, scratch: Path) -> Samples:
    with peers.watchman(scratch, tree.root) as server:
        server.count("name", tree.marker.name)
        peak = server.process.peak_memory()
        if (seen := server.count("suffix", "csv")) != tree.files:
            raise Unmeasured(f"saw {seen:,} of {tree}")
    return {MEMORY: [peak]}


def _watchfiles(tree: Tree, scratch: Path) -> Samples:
    with recording(scratch) as recorder, peers.watchfiles_polling(scratch, tree, recorder, 1.0) as watcher:
        # The marker is met in mid-pass, so only its second report shows that a pass has ended.
        for _ in range(2):
            peers.next_pass(watcher, tree, recorder)
        return {MEMORY: [watcher.peak_memory()]}
