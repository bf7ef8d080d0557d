"""Processes started per second when 3,000 small files arrive at once and each gets its own.

- filecue runs with `concurrency = 8` and `settle = 0`, and is timed from the first rename to the start of
  the last process. It must then report every run as succeeded.
- `xargs -P8 -n1` is handed the list of names and timed from its own start, so it pays nothing for the
  renames or for finding the files.
- watchmedo, shown for information, is timed like filecue. It puts no limit on the processes at a time.

All run the same job, and each file must get exactly one process. Each figure is the median of five
interleaved rounds.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import Process, running
from benchmarks.recorder import Recorder, recording
from benchmarks.report import RATE, Row, Target
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Workspace, stage

CONCURRENCY = 8
XARGS = f"xargs -P{CONCURRENCY}"
# Given the scratch folder, the folder to watch and the staged files, returns the seconds that they took.
Timing = Callable[[Path, Path, list[Path], Recorder], float]


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (300, 2) if workspace.quick else (3000, 5)
    timings: dict[str, Timing] = {"filecue": _filecue, XARGS: _xargs, "watchmedo": _watchmedo}
    contenders = {name: partial(_measure, timing, count) for name, timing in timings.items()}
    work = f"{count:,} files at once, one process each"
    results = interleave(workspace, work, contenders, rounds)
    for bound in (0.6, 0.9):
        yield results.row(work, RATE, XARGS, Target(bound, at_least=True))
    yield results.row(work, RATE, "watchmedo")


def measure(count: int, scratch: Path, top: Mapping[str, object] | None = None) -> Samples:
    return _measure(partial(_filecue, top=top), count, scratch)


def measure_xargs(count: int, scratch: Path) -> Samples:
    return _measure(_xargs, count, scratch)


def _measure(timing: Timing, count: int, scratch: Path) -> Samples:
    folder = scratch / "in"
    folder.mkdir()
    files = stage(scratch, count)
    with recording(scratch) as recorder:
        seconds = timing(scratch, folder, files, recorder)
    return {RATE: [count / seconds]}


def _filecue(
    scratch: Path, folder: Path, files: list[Path], recorder: Recorder, top: Mapping[str, object] | None = None
) -> float:
    with filecue(scratch, folder, recorder, concurrency=CONCURRENCY, top=top) as service:
        succeeded = partial(service.metric, "filecue_runs_total", outcome="succeeded")
        seconds = deliver(files, folder, recorder, service.process)
        # The folder holds the warm-up's files too.
        runs = len(list(folder.iterdir()))
        service.process.wait_until(lambda: succeeded() == runs, f"{runs} succeeded runs", patience=10)
    return seconds


def _watchmedo(scratch: Path, folder: Path, files: list[Path], recorder: Recorder) -> float:
    with peers.watchmedo(scratch, folder, recorder) as watcher:
        return deliver(files, folder, recorder, watcher)


def _xargs(scratch: Path, _folder: Path, files: list[Path], recorder: Recorder) -> float:
    names = scratch / "names"
    names.write_text("\0".join(map(str, files)))
    command = [peers.program("xargs", "findutils"), f"-P{CONCURRENCY}", "-n1", "-0", f"--arg-file={names}"]
    start = time.monotonic()
    with running([*command, *recorder.command], scratch) as process:
        return _last_start(files, recorder, process) - start


def deliver(files: list[Path], folder: Path, recorder: Recorder, watcher: Process) -> float:
    recorder.warm_up(folder, watcher)
    moves = [(file, folder / file.name) for file in files]
    start = time.monotonic()
    for file, target in moves:
        file.rename(target)
    return _last_start(files, recorder, watcher) - start


def _last_start(files: list[Path], recorder: Recorder, process: Process) -> float:
    seen, progress = 0, time.monotonic()
    while seen < len(files):
        # Waking for every start would take CPU from the contender.
        time.sleep(0.005)
        if (started := recorder.read()) > seen:
            seen, progress = started, time.monotonic()
        elif time.monotonic() - progress > 10:
            raise process.failure(f"stalled after {seen:,} of {len(files):,} files")
    recorder.verify(file.name for file in files)
    return progress
