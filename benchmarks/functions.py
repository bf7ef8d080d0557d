"""Durable `python` runs per second when 10,000 small files arrive at once and each gets its own call.

- filecue runs with `concurrency = 8` and `settle = 0`. It is timed from the first rename until it reports every
  run as succeeded, which includes starting seven of its eight workers. The function appends its file's name to a list.
- `xargs -P8 -n1` starts one process for each of as many files, exactly as in `burst`.

Each file must get exactly one call. Each figure is the median of five interleaved rounds.
"""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from benchmarks import burst
from benchmarks.report import RATE, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, filecue
from benchmarks.workspace import Workspace, stage

_MODULE = """calls = open("calls", "ab", buffering=0)

def record(run):
    calls.write(run.files[0].relative.encode() + b"\\n")
"""
_PATIENCE = 60.0


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (300, 2) if workspace.quick else (10_000, 5)
    contenders = {"filecue": partial(measure, count), burst.XARGS: partial(burst.measure_xargs, count)}
    work = f"{count:,} files at once, one python run each"
    yield interleave(workspace, work, contenders, rounds).row(work, RATE, burst.XARGS, Target(2, at_least=True))


def measure(count: int, scratch: Path, top: Mapping[str, object] | None = None) -> Samples:
    folder, calls = scratch / "in", scratch / "calls"
    folder.mkdir()
    (scratch / "job.py").write_text(_MODULE)
    first, *files = stage(scratch, count + 1)
    with filecue(scratch, folder, {"python": "job:record"}, concurrency=burst.CONCURRENCY, top=top) as service:
        _deliver([first], folder, calls, service, 1)
        seconds = _deliver(files, folder, calls, service, count + 1)
    if sorted(calls.read_text().split()) != sorted(file.name for file in (first, *files)):
        raise Unmeasured("not every file got exactly one call")
    return {RATE: [count / seconds]}


def _deliver(files: list[Path], folder: Path, calls: Path, service: Service, total: int) -> float:
    size = calls.stat().st_size + sum(len(file.name) + 1 for file in files)
    moves = [(file, folder / file.name) for file in files]
    start = time.monotonic()
    for file, target in moves:
        file.rename(target)
    # Asking the service all along would take CPU from it.
    service.process.wait_until(lambda: calls.stat().st_size >= size, f"{total} calls", _PATIENCE)
    succeeded = partial(service.metric, "filecue_runs_total", outcome="succeeded")
    service.process.wait_until(lambda: succeeded() == total, f"{total} succeeded runs", _PATIENCE)
    return time.monotonic() - start
