"""filecue as a user runs it: `python -m filecue run`, with default durability and logging.

Its state and log are on the same disk as the watched folder, outside it. It is observed only through
/readyz, /metrics, the kernel's accounting and the processes that it starts.
"""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import Process, running
from benchmarks.recorder import Recorder
from benchmarks.workspace import Tree
from tests.support.service import free_port, toml

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class Service:
    process: Process
    port: int

    def get(self, path: str) -> str | None:
        try:
            with closing(HTTPConnection(_HOST, self.port, timeout=60)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.read().decode() if response.status == 200 else None
        except (OSError, HTTPException):
            return None

    def metric(self, name: str, **labels: str) -> float:
        text = self.get("/metrics")
        if text is None:
            raise self.process.failure("did not serve /metrics")
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def full_passes(self) -> int:
        return int(self.metric("filecue_scans_total", kind="full"))

    def first_pass(self) -> dict[str, Any]:
        """What the log says of it."""
        return dict(json.loads(next(line for line in self.process.output().splitlines() if '"pass_ended"' in line)))

    def seconds_per_pass(self, count: int) -> float:
        """By its own count, over at least that many more full passes."""

        def after(passes: int) -> tuple[int, float]:
            """The passes so far and their time, as of one moment."""
            while True:
                time.sleep(0.5)
                self.process.check_alive()
                done, spent = self.full_passes(), self.metric("filecue_scan_seconds_total", kind="full")
                if passes <= done == self.full_passes():
                    return done, spent

        first, before = after(1)
        last, spent = after(first + count)
        return (spent - before) / (last - first)

    def wait_for_passes(self, count: int) -> int:
        """Wait for a lull after at least that many full passes, and return their number.

        Asking only in lulls keeps the cost of answering, about once a pass, out of the passes.
        """
        done = 0

        def reached() -> bool:
            nonlocal done
            self.process.wait_for_lull()
            done = self.full_passes()
            return done >= count

        self.process.wait_until(reached, f"full pass {count}")
        return done


@contextmanager
def filecue(
    scratch: Path,
    folder: Path,
    action: Recorder | Mapping[str, object],
    *,
    concurrency: int = 1,
    more: str = "",
    top: Mapping[str, object] | None = None,
    **trigger: object,
) -> Iterator[Service]:
    """The service with one trigger on `*.csv`, once its first pass is done. `settle` defaults to 0.

    `action` is a recorder or a job's keys.
    A key that is None is left out. `more` is TOML for further triggers and jobs, and `top` has top-level keys.
    """
    with serving(scratch, {"arrivals": {"path": str(folder)} | trigger}, action, concurrency, more, top) as service:
        service.process.wait_until(service.full_passes, "the first pass")
        yield service


@contextmanager
def serving(
    scratch: Path,
    triggers: Mapping[str, Mapping[str, object]],
    action: Recorder | Mapping[str, object],
    concurrency: int = 1,
    more: str = "",
    top: Mapping[str, object] | None = None,
) -> Iterator[Service]:
    """The service with these triggers, once it is ready."""
    port = free_port()
    defaults = {"patterns": ["*.csv"], "job": "record", "settle": 0}
    keys = {"command": [*action.command, "{{ file.path }}"]} if isinstance(action, Recorder) else action
    job = {"concurrency": concurrency, **keys}
    config = scratch / "filecue.toml"
    config.write_text(
        _toml({"state": str(scratch / "filecue.db"), "listen": f"{_HOST}:{port}", **(top or {})})
        + "".join(f"[triggers.{name}]\n{_toml({**defaults, **trigger})}" for name, trigger in triggers.items())
        + f"[jobs.record]\n{_toml(job)}{more}",
        encoding="utf-8",
    )
    with running([sys.executable, "-m", "filecue", "run", "--config", config], scratch) as process:
        service = Service(process, port)
        process.wait_until(lambda: service.get("/readyz") is not None, "/readyz")
        yield service


def verify_tracking(service: Service, tree: Tree, recorder: Recorder, patience: float = 120) -> None:
    """Check that passes look at the files: a new mtime on one starts its job, and nothing else has."""
    tree.touch()
    recorder.wait_for(tree.marker.name, service.process, patience)
    recorder.verify([tree.marker.name])


def _toml(table: Mapping[str, object]) -> str:
    return "".join(f"{key} = {toml(value)}\n" for key, value in table.items() if value is not None)
