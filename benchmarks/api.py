"""How long the API and `filecue status` take with 1,000,000 runs on record and a burst under way.

- `record` says how the runs are made.
- Meanwhile files arrive 3,000 at a time, so that at least 1,000 always wait, and run as in the `burst` benchmark.
  Each must get exactly one process.
- Each call is timed from connecting to the last byte, and `filecue status` from its start to its exit. A row
  shows the slowest call of its kind, each call being the median of five rounds. All calls are listed on
  standard error.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import record
from benchmarks.burst import CONCURRENCY
from benchmarks.processes import complete
from benchmarks.recorder import Recorder, recording
from benchmarks.report import DELAY, Row, Target, Unmeasured
from benchmarks.rounds import p99
from benchmarks.service import Service, filecue
from benchmarks.workspace import Workspace

_WAVE, _LEAST_WAITING = 3000, 1000
_STATUS = "filecue status"
_READS = {
    "triggers": ["/triggers", "/triggers/arrivals"],
    "runs, by one filter": [
        "/runs",
        *(f"/runs?trigger={name}" for name in ("orders", "rare", "arrivals")),
        *(f"/runs?job={name}" for name in ("load", "audit", "none")),
        *(f"/runs?outcome={name}" for name in ("succeeded", "failed", "missed", "waiting,running", "succeeded,failed")),
        "/runs?unhandled=true",
        *(f"/runs?{end}={ago}" for end in ("since", "until") for ago in ("1m", "12d", "40d")),
    ],
    "runs, by path": [
        *(f"/runs?path={path}" for path in ("file-0000001.csv", "daily.csv", "none.csv", "*.csv", "*none*")),
        "/runs?path={scratch}/orders/daily.csv",
        "/runs?path=daily.csv&outcome=failed",
        "/runs?path=*none*&trigger=orders&outcome=succeeded",
    ],
    "runs, by several filters": [
        "/runs?trigger=orders&job=mail",
        "/runs?trigger=rare&outcome=failed",
        "/runs?trigger=rare&outcome=succeeded",
        "/runs?trigger=orders&outcome=waiting",
        "/runs?job=none&outcome=failed",
        "/runs?job=none&outcome=succeeded,failed",
        "/runs?trigger=orders&job=mail&unhandled=true",
        "/runs?trigger=reports&job=mail&outcome=failed&since=20d&until=10d",
    ],
    "runs, deep and long pages": [
        *(f"/runs?cursor={{deep}}{more}" for more in ("", "&trigger=rare", "&job=load", "&outcome=failed")),
        "/runs?limit=500",
        "/runs?limit=500&outcome=failed&cursor={deep}",
    ],
    "one run, explain": ["/runs/{old}", "/explain?path={scratch}/orders/daily.csv", "/explain?path=file-0000001.csv"],
    "activity, actions, OpenAPI": [
        *(f"/activity?range={span}" for span in ("1h", "2d", "31d", "31d&trigger=orders")),
        "/actions",
        "/openapi.json",
    ],
}


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (50_000, 2) if workspace.quick else (1_000_000, 5)
    work = f"{count:,} runs and a burst"
    try:
        with workspace.scratch() as scratch, recording(scratch) as recorder:
            samples = _measure(scratch, recorder, count, rounds)
    except Unmeasured as reason:
        yield Row(f"{work}: API", DELAY, reason, None, None, Target(0.1))
        return
    slowest: defaultdict[str, float] = defaultdict(float)
    for (kind, call), times in samples.items():
        print(f"{median(times) * 1000:6.0f} ms, at most {max(times) * 1000:4.0f}: {call}", file=sys.stderr)
        slowest[kind] = max(slowest[kind], median(times))
    for kind, seconds in slowest.items():
        yield Row(f"{work}: {kind}", DELAY, seconds, None, None, Target(0.5 if kind == _STATUS else 0.1))
    calls = [seconds for (kind, _), times in samples.items() if kind != _STATUS for seconds in times]
    yield Row(f"{work}: 99th percentile of all calls", DELAY, p99(calls), None, None, None)


class _Operator:
    """Times calls, and keeps the burst going between them."""

    def __init__(self, scratch: Path, service: Service, recorder: Recorder) -> None:
        self._scratch = scratch
        self._service = service
        self._recorder = recorder
        self._token = (scratch / "filecue.db-work/api-token").read_text().strip()
        self.delivered: list[str] = []
        self.samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def call(self, kind: str, method: str, path: str, **values: object) -> Any:
        self._feed()
        start = time.monotonic()
        with closing(HTTPConnection("127.0.0.1", self._service.port, timeout=60)) as connection:
            target = "/api/v1" + path.format(scratch=self._scratch, **values)
            connection.request(method, target, headers={"Authorization": f"Bearer {self._token}"})
            response = connection.getresponse()
            body = response.read()
        self.samples[kind, f"{method} {path}"].append(time.monotonic() - start)
        if response.status != 200:
            raise Unmeasured(f"{method} {target} answered {response.status}: {body[:200]!r}")
        return json.loads(body)

    def status(self) -> None:
        self._feed()
        start = time.monotonic()
        complete([sys.executable, "-m", "filecue", "status", "--config", self._scratch / "filecue.toml"])
        self.samples[_STATUS, _STATUS].append(time.monotonic() - start)

    def _feed(self) -> None:
        if len(self.delivered) - self._recorder.read() >= _LEAST_WAITING:
            return
        for number in range(len(self.delivered), len(self.delivered) + _WAVE):
            file = self._scratch / f"arrival-{number:06}.csv"
            file.write_text(f"id,amount\n{number},100\n")
            file.rename(self._scratch / "in" / file.name)
            self.delivered.append(file.name)
            self._recorder.read()


def _measure(scratch: Path, recorder: Recorder, count: int, rounds: int) -> dict[tuple[str, str], list[float]]:
    more, (old, failed, *unhandled) = record.make(scratch, recorder, count, rounds)
    with filecue(scratch, scratch / "in", recorder, concurrency=CONCURRENCY, more=more) as service:
        operator = _Operator(scratch, service, recorder)
        for number in range(rounds):
            print(f"API: round {number + 1} of {rounds}", file=sys.stderr)
            for kind, paths in _READS.items():
                for path in paths:
                    operator.call(kind, "GET", path, deep=count // 10, old=old)
            for verb in ("scan", "accept", "stop", "start", "pause"):
                operator.call("steering a trigger", "POST", f"/triggers/orders/{verb}")
            # While its trigger is paused, so that the retry is still there to be cancelled.
            for verb, run_id in (("retry", failed), ("cancel", failed), ("dismiss", unhandled[number])):
                operator.call("handling a run", "POST", f"/runs/{{id}}/{verb}", id=run_id)
            for path in ("orders/resume", "arrivals/pause", "arrivals/resume"):
                operator.call("steering a trigger", "POST", f"/triggers/{path}")
            operator.status()
        service.process.wait_until(lambda: recorder.read() == len(operator.delivered), "the burst's end", patience=60)
        recorder.verify(operator.delivered)
    return operator.samples
