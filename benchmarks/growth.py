"""What ten times the files cost: 200,000 beside 20,000, in folders of 1,000, in one folder, and in folders of four.

The first pass records every file with `existing = "ignore"`, and later ones find nothing changed. Both are in
filecue's own count of the time in full passes. Figures are medians of three interleaved rounds.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.recorder import recording
from benchmarks.report import TIME, Quantity, Row, Target
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue, verify_tracking
from benchmarks.workspace import Tree, Workspace

FIRST = Quantity(" s")
SMALL = "a tenth of the files"


def run(workspace: Workspace) -> Iterator[Row]:
    for folders in (200, 1, 50_000):
        large, small = workspace.tree(200_000, folders), workspace.tree(20_000, max(folders // 10, 1))
        contenders = {"filecue": partial(_filecue, large), SMALL: partial(_filecue, small)}
        results = interleave(workspace, f"Growth, {large}", contenders, rounds=1 if workspace.quick else 3)
        yield results.row(f"Time for the first pass, {large}", FIRST, SMALL, Target(13))
        yield results.row(f"Time for a later pass, {large}", TIME, SMALL, Target(13))


def _filecue(tree: Tree, scratch: Path) -> Samples:
    polling = partial(filecue, detect="poll", poll="500ms", existing="ignore", recursive=True)
    with recording(scratch) as recorder, polling(scratch, tree.root, recorder) as service:
        later = service.seconds_per_pass(3)
        verify_tracking(service, tree, recorder)
        return {FIRST: [service.first_pass()["seconds"]], TIME: [later]}
