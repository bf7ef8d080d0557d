"""What the scaling page reckons with. There is one round, and no peer or target.

- 10,000 triggers with default settings, each on an empty folder, on three replicas that start one after another: the
  time until each holds a third and the first passes have ended; then the CPU of all three over 30 seconds, and the
  largest one's peak memory.
- A known tree on PostgreSQL: the size of its ledger, with the index and no hashes; and the time from the start of a new
  replica until its first pass has ended, which reads all of that ledger, as after a takeover.
"""

import json
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import replicas
from benchmarks.recorder import recording
from benchmarks.replicas import SECONDS
from benchmarks.report import CPU_SHARE, MEMORY, RATE, Quantity, Row
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, filecue, verify_tracking
from benchmarks.workspace import Tree, Workspace
from tests.support.postgres import query

BYTES = Quantity(" bytes")


def run(workspace: Workspace) -> Iterator[Row]:
    count, tree = 300 if workspace.quick else 10_000, workspace.tree(200_000, 200)
    with replicas.server(workspace) as postgres:
        work = f"{count:,} triggers on three replicas"
        results = interleave(workspace, work, {"filecue": partial(_triggers, postgres.new_database(), count)}, 1)
        for what, quantity in (("Time until watched", SECONDS), ("CPU of all", CPU_SHARE), ("Memory of one", MEMORY)):
            yield results.row(f"{what}, {work}", quantity, None)
        work = f"{tree} on PostgreSQL"
        results = interleave(workspace, work, {"filecue": partial(_ledger, postgres.new_database(), tree)}, 1)
        for what, quantity in (("Ledger for each file", BYTES), ("Files in a new replica's first pass", RATE)):
            yield results.row(f"{what}, {work}", quantity, None)


def _triggers(url: str, count: int, scratch: Path) -> Samples:
    folders = [scratch / "in" / str(number) for number in range(count)]
    for folder in folders:
        folder.mkdir(parents=True)
    triggers, began = {f"t{folder.name}": {"path": str(folder)} for folder in folders}, time.monotonic()
    with recording(scratch) as recorder, replicas.replicas(scratch, 3, triggers, recorder, {"state": url}) as services:
        for each in services:
            each.process.wait_until(lambda each=each: abs(_watched(each) - count / 3) < 1, "even shares")
        even = _end_of_first_passes(services) - began
        start, cpu = time.monotonic(), sum(each.process.cpu() for each in services)
        time.sleep(30)
        share = (sum(each.process.cpu() for each in services) - cpu) / (time.monotonic() - start)
        memory = max(each.process.peak_memory() for each in services)
        for folder in folders[:: count // 10]:
            (folder / f"{folder.name}.csv").touch()
            recorder.wait_for(f"{folder.name}.csv", services[0].process, 30)
    return {SECONDS: [even], CPU_SHARE: [share], MEMORY: [memory]}


def _watched(service: Service) -> int:
    """By its log: the metrics of so many triggers take seconds to parse."""
    lines = [line for line in service.process.output().split("\n")[:-1] if "sources_moved" in line]
    return int(json.loads(lines[-1])["has"]) if lines else 0


def _end_of_first_passes(services: Sequence[Service]) -> float:
    """A replica holds its sources well before it has begun to watch them all. Only first passes are logged."""
    passes, last = 0, time.monotonic()
    while time.monotonic() - last < 5:
        time.sleep(0.5)
        if (logged := sum(each.process.output().count("pass_ended") for each in services)) != passes:
            passes, last = logged, time.monotonic()
    return last


def _ledger(url: str, tree: Tree, scratch: Path) -> Samples:
    with recording(scratch) as recorder:
        start = partial(filecue, scratch, tree.root, recorder, top={"state": url}, recursive=True, existing="ignore")
        with start(poll="1s") as service:
            verify_tracking(service, tree, recorder)
        ((size,),) = query(url, "SELECT pg_total_relation_size('ledger')")
        began = time.monotonic()
        with start():
            seconds = time.monotonic() - began
    return {BYTES: [size / tree.files], RATE: [tree.files / seconds]}
