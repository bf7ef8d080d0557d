"""Whether file sets take time in proportion to their number: 10,000 against 1,000.

One half of each set is in the folder, has settled, and waits. The other halves are then renamed into it, and the
time runs from the first rename until the job has been given the last set. The job is a Python function that takes
batches, so that no process starts hide the cost of pairing. Each set must be given to it once, with its companion.

The cases: files wait for a done-file; files wait for a glob; and done-files wait for their files. Each figure is
the median of three interleaved rounds.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import TIME, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Workspace, stage

_JOB = """
def record(run):
    with open("given", "a") as given:
        given.writelines(f"{file.relative} {len(file.companions)}\\n" for file in run.files)
"""


class Case(NamedTuple):
    requires: str
    # What a companion has in place of `.csv`.
    ending: str
    companions_first: bool = False


CASES = {
    "done-files last": Case("{{ file.name }}.done", ".csv.done"),
    "glob companions last": Case("{{ file.stem }}_*.pdf", "_1.pdf"),
    "done-files first": Case("{{ file.name }}.done", ".csv.done", companions_first=True),
}


def run(workspace: Workspace) -> Iterator[Row]:
    counts, rounds = ((100, 1000), 1) if workspace.quick else ((1000, 10_000), 3)
    few, many = (f"{count:,} sets" for count in counts)
    for name, case in CASES.items():
        contenders = {f"{count:,} sets": partial(_measure, case, count) for count in counts}
        results = interleave(workspace, name, contenders, rounds)
        yield results.row(f"{many}, {name}", TIME, few, Target(13), ours=many)


def _measure(case: Case, count: int, scratch: Path) -> Samples:
    folder, given = scratch / "in", scratch / "given"
    folder.mkdir()
    given.touch()
    (scratch / "job.py").write_text(_JOB)
    files = stage(scratch, count + 1)
    companions = [file.with_name(file.stem + case.ending) for file in files]
    for companion in companions:
        companion.touch()
    first, (warm_up, *last) = (companions, files) if case.companions_first else (files, companions)
    for file in (*first, warm_up):
        file.rename(folder / file.name)
    moves = [(file, folder / file.name) for file in last]
    expected = sorted(f"{file.name} 1\n" for file in files)
    size = sum(map(len, expected))

    job = {"python": "job:record"}
    with (
        filecue(scratch, folder, job, requires=case.requires, batch=True) as service,
    ):
        # The batch of the first pass runs when all of that pass has been decided.
        service.process.wait_until(lambda: service.metric("filecue_runs_total", outcome="succeeded"), "the first set")
        start = time.monotonic()
        for file, target in moves:
            file.rename(target)
        while given.stat().st_size < size:
            time.sleep(0.005)
            if time.monotonic() - start > 120:
                raise service.process.failure("did not run all sets in 120 s")
        seconds = time.monotonic() - start
    if sorted(given.read_text().splitlines(keepends=True)) != expected:
        raise Unmeasured("not each set was given once, with its companion")
    return {TIME: [seconds]}
