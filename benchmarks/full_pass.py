"""CPU time, user and system, of one pass over 200,000 unchanged files with a warm cache.

- filecue polls. Its CPU time is divided by the rise of its counter of full passes, from a lull after the
  second pass to a later lull, so its idle work and about one answer to /metrics a pass count against it.
  Afterwards it must notice a new mtime on one file.
- GNU find prints each file's size, mtime and ctime to /dev/null, in the C locale. It compares nothing.
- watchdog takes a `DirectorySnapshot` and diffs it with the last. Its start-up is left out.
- watchfiles polls. One file's mtime is moved once a pass, and a pass is the time between two reports of it.

Each figure is the median of three interleaved rounds, each the mean of three passes. The target against watchfiles is
for 200 folders of 1,000 files, one flat folder and 50,000 small ones; the others are for the first of these.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import peers
from benchmarks.processes import complete
from benchmarks.recorder import recording
from benchmarks.report import CPU, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, filecue, verify_tracking
from benchmarks.workspace import Tree, Workspace

FILES = 200_000
PASSES = 3


def run(workspace: Workspace) -> Iterator[Row]:
    measures = {
        "filecue": own_pass,
        "GNU find": _find,
        "watchdog": _watchdog,
        "watchfiles polling": _watchfiles,
    }
    main_targets = {"GNU find": Target(2), "watchdog": Target(1 / 5)}
    everywhere = {"watchfiles polling": Target(1)}
    for folders, targets in ((200, main_targets), (1, {}), (50_000, {})):
        tree = workspace.tree(FILES, folders)
        work = f"CPU for a pass, {tree}"
        contenders = {name: partial(measure, tree) for name, measure in measures.items()}
        results = interleave(workspace, work, contenders, rounds=1 if workspace.quick else 3)
        yield from (
            results.row(work, CPU, peer, (everywhere | targets).get(peer)) for peer in measures if peer != "filecue"
        )


def own_pass(tree: Tree, scratch: Path) -> Samples:
    with (
        recording(scratch) as recorder,
        filecue(
            scratch, tree.root, recorder, detect="poll", poll="500ms", existing="ignore", recursive=True
        ) as service,
    ):
        spent = cpu_per_pass(service)
        verify_tracking(service, tree, recorder)
    return {CPU: [spent]}


def cpu_per_pass(service: Service) -> float:
    first = service.wait_for_passes(2)
    start = service.process.cpu()
    last = service.wait_for_passes(first + PASSES)
    return (service.process.cpu() - start) / (last - first)


def _find(tree: Tree, _scratch: Path) -> Samples:
    return {CPU: [mean(peers.find_pass(tree)[1] for _ in range(PASSES))]}


def _watchdog(tree: Tree, _scratch: Path) -> Samples:
    python = peers.python_with("watchdog", "watchdog")
    seen, *passes = complete([python, peers.DRIVERS / "watchdog_snapshots.py", tree.root, str(PASSES)]).split()
    if int(seen) != tree.files:
        raise Unmeasured(f"saw {int(seen):,} of {tree}")
    return {CPU: [mean(map(float, passes))]}


def _watchfiles(tree: Tree, scratch: Path) -> Samples:
    with recording(scratch) as recorder, peers.watchfiles_polling(scratch, tree, recorder, 0.5) as watcher:
        peers.next_pass(watcher, tree, recorder)
        start = watcher.cpu()
        for _ in range(PASSES):
            peers.next_pass(watcher, tree, recorder)
        return {CPU: [(watcher.cpu() - start) / PASSES]}
