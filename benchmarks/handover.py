"""Files finished per second when 3,000 arrive at once, each gets a process, and they are then moved or deleted.

filecue runs as in `burst`, and is timed from the first rename until it reports the last disposal. The peer is filecue
itself, keeping its files. Each figure is the median of three interleaved rounds.
"""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import burst
from benchmarks.recorder import recording
from benchmarks.report import RATE, Row
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Workspace, stage

_KEPT = "kept"
_MOVE = {"on_success": {"move": "done"}}
_TRIGGERS: dict[str, dict[str, Any]] = {
    "deleted": {"on_success": "delete"},
    "moved": _MOVE,
    "claimed, then moved": _MOVE | {"working_folder": "work"},
    "moved with a done-file": _MOVE | {"requires": ["{{ file.name }}.done"]},
}


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (300, 1) if workspace.quick else (3000, 3)
    contenders = {name: partial(_measure, count, keys) for name, keys in _TRIGGERS.items()}
    work = f"{count:,} files at once, one process each"
    results = interleave(workspace, work, {_KEPT: partial(burst.measure, count), **contenders}, rounds)
    for name in _TRIGGERS:
        yield results.row(f"{work}, {name}", RATE, _KEPT, ours=name)


def _measure(count: int, keys: Mapping[str, Any], scratch: Path) -> Samples:
    folder = scratch / "in"
    folder.mkdir()
    first, *files = stage(scratch, count + 1)
    members = ("", ".done") if "requires" in keys else ("",)
    for file in (first, *files) if members[1:] else ():
        Path(f"{file}.done").touch()

    with (
        recording(scratch) as recorder,
        filecue(scratch, folder, recorder, concurrency=burst.CONCURRENCY, **keys) as service,
    ):

        def deliver(some: list[Path], total: int) -> float:
            start = time.monotonic()
            for name in (file.name + suffix for file in some for suffix in members):
                first.with_name(name).rename(folder / name)
            # Asking the service all along would take CPU from it.
            service.process.wait_until(lambda: recorder.read() == total, f"{total} starts")
            disposals = partial(service.metric, "filecue_disposals_total")
            service.process.wait_until(lambda: disposals() == total * len(members), "the last disposal")
            return time.monotonic() - start

        deliver([first], 1)
        seconds = deliver(files, count + 1)
        recorder.verify(file.name for file in (first, *files))
    return {RATE: [count / seconds]}
