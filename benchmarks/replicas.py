"""Replicas on a PostgreSQL of their own, which has its default settings and shares the machine's cores and disk.

- One replica beside SQLite: `burst` and `python`, each as it is, in three interleaved rounds.
- Three replicas beside one: 480 files whose job sleeps for half a second, with `max_running = 8` and a `concurrency`
  that never binds. Timed from the first rename until the last job has ended. One round. The same for 3,000 files whose
  job ends at once, in three rounds, shows what sharing one write lock costs.
- Takeover, with the default lease: from the signal to one of three replicas until a file that was put into each of the
  six sources at that moment has had its job start. The worst of three rounds. A dead replica's reaper is killed with
  it, as on a machine that fails. It has no attempt under way, which would wait for `outage_grace`.

Each file must get exactly one process.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import burst, functions
from benchmarks.recorder import Recorder, recording
from benchmarks.report import RATE, Quantity, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, serving
from benchmarks.workspace import Workspace, stage
from tests.support.postgres import Postgres, programs
from tests.support.replicas import kill_reaper

SECONDS = Quantity(" s")
_SOURCES = 6


def run(workspace: Workspace) -> Iterator[Row]:
    rounds, part = (1, 10) if workspace.quick else (3, 1)
    with server(workspace) as postgres:
        new: Callable[[], str] = postgres.new_database
        for kind, measure, count in (("process", burst.measure, 3000), ("python run", functions.measure, 10_000)):
            work = f"{count // part:,} files at once, one {kind} each, on PostgreSQL"
            each = partial(measure, count // part)
            contenders = {"filecue": partial(_on, new, each), "SQLite": each}
            yield interleave(workspace, work, contenders, rounds).row(work, RATE, "SQLite", Target(0.5, at_least=True))

        for count, kind, script, target in (
            (480 // part, "that wait", "sleep 0.5", Target(2.7, at_least=True)),
            (3000 // part, "that end at once", ":", None),
        ):
            work, each = f"{count:,} jobs {kind}, on three replicas", partial(_capped, new, count, script)
            contenders = {"filecue": partial(each, 3), "one": partial(each, 1)}
            yield interleave(workspace, work, contenders, 1 if target else rounds).row(work, RATE, "one", target)

        for fate, number, bound in (("dead", signal.SIGKILL, 15), ("drained", signal.SIGTERM, 2)):
            work = f"Taking over a {fate} replica's sources"
            results = interleave(workspace, work, {"filecue": partial(_takeover, new, number)}, rounds)
            yield results.row(work, SECONDS, None, Target(bound), statistic=max)


@contextmanager
def server(workspace: Workspace) -> Iterator[Postgres]:
    if not programs():
        raise SystemExit("these benchmarks need PostgreSQL's server (Debian's package postgresql)")
    with workspace.scratch() as scratch:
        # The server doesn't run as root.
        for folder in (scratch, scratch.parent):
            folder.chmod(0o711)
        with closing(Postgres(scratch)) as postgres:
            yield postgres


@contextmanager
def replicas(
    scratch: Path,
    count: int,
    triggers: Mapping[str, Mapping[str, object]],
    action: Recorder | Mapping[str, object],
    top: Mapping[str, object],
) -> Iterator[Sequence[Service]]:
    """Once all are ready."""
    with ExitStack() as stack:
        homes = [scratch / f"replica{number}" for number in range(count)]
        for home in homes:
            home.mkdir()
        yield [stack.enter_context(serving(home, triggers, action, 1000, top=top)) for home in homes]


def _on(new: Callable[[], str], measure: Callable[..., Samples], scratch: Path) -> Samples:
    return measure(scratch, {"state": new()})


def _capped(new: Callable[[], str], count: int, script: str, size: int, scratch: Path) -> Samples:
    folder, files = scratch / "in", stage(scratch, count)
    folder.mkdir()
    with recording(scratch) as recorder:
        job = {"command": ["sh", "-c", f"{script}; . {recorder.script}", "sh", "{{ file.path }}"]}
        with replicas(scratch, size, {"t": {"path": str(folder)}}, job, {"state": new(), "max_running": 8}) as all_:
            return {RATE: [count / burst.deliver(files, folder, recorder, all_[0].process)]}


def _takeover(new: Callable[[], str], number: int, scratch: Path) -> Samples:
    folders, files = [scratch / f"in{number}" for number in range(_SOURCES)], stage(scratch, _SOURCES)
    for folder in folders:
        folder.mkdir()
    triggers = {folder.name: {"path": str(folder)} for folder in folders}
    with recording(scratch) as recorder, replicas(scratch, 3, triggers, recorder, {"state": new()}) as (first, *others):
        survivor = others[0].process
        survivor.wait_until(
            lambda: all(each.metric("filecue_source_up") == _SOURCES / 3 for each in (first, *others)),
            "even shares",
            30,
        )
        if number == signal.SIGKILL:
            kill_reaper(first.process.pid)
        start = time.monotonic()
        os.kill(first.process.pid, number)
        # It must not see them itself.
        survivor.wait_until(lambda: first.get("/readyz") is None, "the signal to take effect", 10)
        for file, folder in zip(files, folders, strict=True):
            file.rename(folder / file.name)
        while recorder.read(0.5) < _SOURCES:
            if time.monotonic() - start > 60:
                raise Unmeasured("its sources were not taken over")
        seconds = time.monotonic() - start
        recorder.verify(file.name for file in files)
    return {SECONDS: [seconds]}
