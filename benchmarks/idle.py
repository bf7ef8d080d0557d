"""The share of a core, and the peak memory, that a thousand triggers take while nothing happens.

`run`: each watches a folder of its own with ten known files, with default settings, and then with `detect = "poll"`,
as on a network mount. The share is CPU time over one minute, after the first passes. Afterwards, an arrival must
start its job, and nothing else may have.

`run_closed`: each has a folder with a file in it, and a window that opens in about six hours, in one of four
zones. A quarter each have nothing more, `every`, `cron`, or a holiday calendar and a deadline. The share is CPU
time over ten minutes and a few seconds, because a closed trigger looks at the clock once in ten minutes.
Nothing asks for metrics meanwhile. Afterwards, no pass may have been made and no job started.

The time from the start of the process until /readyz says yes is shown for information.
There is one round, and no peer.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

from benchmarks.recorder import recording
from benchmarks.report import CPU_SHARE, MEMORY, READY, Row, Target, Unmeasured
from benchmarks.rounds import Contender, Samples, interleave
from benchmarks.service import Service, serving
from benchmarks.workspace import Tree, Workspace, stage

TRIGGERS = 1000
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe")


def run(workspace: Workspace) -> Iterator[Row]:
    for detect in ("auto", "poll"):
        work = f'{TRIGGERS:,} idle triggers, detect = "{detect}"'
        yield from _rows(workspace, work, partial(_watching, detect, 10 if workspace.quick else 60), 0.02)


def run_closed(workspace: Workspace) -> Iterator[Row]:
    work = f"{TRIGGERS:,} triggers waiting for their windows"
    yield from _rows(workspace, work, partial(_closed, 10 if workspace.quick else 610), 0.01)


def _rows(workspace: Workspace, work: str, contender: Contender, share: float) -> Iterator[Row]:
    results = interleave(workspace, work, {"filecue": contender}, rounds=1)
    yield results.row(f"CPU, {work}", CPU_SHARE, None, Target(share))
    yield results.row(f"Peak memory, {work}", MEMORY, None, Target(150e6))
    yield results.row(f"Time until ready, {work}", READY, None)


def _watching(detect: str, seconds: float, scratch: Path) -> Samples:
    tree = Tree(scratch / "in", 10 * TRIGGERS, TRIGGERS)
    tree.build()
    keys = {"detect": detect, "existing": "ignore", "settle": None}
    triggers = {f"t{number}": {"path": str(tree.folder(number))} | keys for number in range(TRIGGERS)}
    began = time.monotonic()
    with recording(scratch) as recorder, serving(scratch, triggers, recorder) as service:
        ready = time.monotonic() - began
        service.process.wait_until(lambda: service.process.output().count("pass_ended") >= TRIGGERS, "the first passes")
        samples = _at_rest(service, seconds)
        (file,) = stage(scratch, 1)
        recorder.deliver(file, tree.folder(0), service.process)
        recorder.verify([file.name])
    return samples | {READY: [ready]}


def _closed(seconds: float, scratch: Path) -> Samples:
    triggers = {f"t{number}": _trigger(scratch / "in" / str(number), number) for number in range(TRIGGERS)}
    began = time.monotonic()
    with recording(scratch) as recorder, serving(scratch, triggers, recorder) as service:
        ready = time.monotonic() - began
        samples = _at_rest(service, seconds)
        if passes := service.full_passes():
            raise Unmeasured(f"made {passes:,} passes outside the windows")
        recorder.verify([])
    return samples | {READY: [ready]}


def _at_rest(service: Service, seconds: float) -> Samples:
    service.process.wait_for_lull()
    start, cpu = time.monotonic(), service.process.cpu()
    time.sleep(seconds)
    share = (service.process.cpu() - cpu) / (time.monotonic() - start)
    return {CPU_SHARE: [share], MEMORY: [service.process.peak_memory()]}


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
