"""The share of a core that a thousand triggers take while they wait for their windows.

Each has a folder of its own with a file in it, and a window that opens in about six hours, in one of four
zones. A quarter each have nothing more, `every`, `cron`, or a holiday calendar and a deadline. The share is CPU
time over ten minutes and a few seconds, because a closed trigger looks at the clock once in ten minutes.
Nothing asks for metrics meanwhile. Afterwards, no pass may have been made and no job started.

Peak memory, and the time from the start of the process until /readyz says yes, are shown for information.
There is one round, and no peer.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

from benchmarks.recorder import recording
from benchmarks.report import CPU_SHARE, MEMORY, Quantity, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import serving
from benchmarks.workspace import Workspace

TRIGGERS = 1000
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe")
READY = Quantity(" s")


def run(workspace: Workspace) -> Iterator[Row]:
    seconds = 10 if workspace.quick else 610
    work = f"{TRIGGERS:,} triggers waiting for their windows"
    results = interleave(workspace, work, {"filecue": partial(_filecue, seconds)}, rounds=1)
    yield results.row(f"CPU, {work}", CPU_SHARE, None, Target(0.01))
    yield results.row(f"Peak memory, {work}", MEMORY, None)
    yield results.row(f"Time until ready, {work}", READY, None)


def _filecue(seconds: float, scratch: Path) -> Samples:
    triggers = {f"t{number}": _trigger(scratch / "in" / str(number), number) for number in range(TRIGGERS)}
    began = time.monotonic()
    with recording(scratch) as recorder, serving(scratch, triggers, recorder) as service:
        ready = time.monotonic() - began
        service.process.wait_for_lull()
        start, cpu = time.monotonic(), service.process.cpu()
        time.sleep(seconds)
        share = (service.process.cpu() - cpu) / (time.monotonic() - start)
        peak = service.process.peak_memory()
        if passes := service.full_passes():
            raise Unmeasured(f"made {passes:,} passes outside the windows")
        recorder.verify([])
    return {CPU_SHARE: [share], MEMORY: [peak], READY: [ready]}


def _trigger(folder: Path, number: int) -> dict[str, object]:
    folder.mkdir(parents=True)
    (folder / "waiting.csv").touch()
    zone = ZONES[number // 4 % len(ZONES)]
    opens = datetime.now(ZoneInfo(zone)) + timedelta(hours=6, minutes=number % 60)
    window = {"from": f"{opens:%H:%M}", "to": f"{opens + timedelta(hours=2):%H:%M}"}
    kinds: list[dict[str, object]] = [
        {},
        {"windows": [window | {"every": "15m"}], "detect": "poll"},
        {"cron": "*/15 * * * *"},
        {"calendar": {"holidays": "XECB"}, "expect": {"files": 1}},
    ]
    return {"path": str(folder), "timezone": zone, "windows": [window]} | kinds[number % len(kinds)]
