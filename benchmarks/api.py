"""How long the API and `filecue status` take with 1,000,000 runs on record and a burst under way.

- The record is made with SQL from the rows of one real success and one real failure. It spans 25 days and four
  triggers, one of them rare; three runs in a hundred have failed, and a third of those are dismissed.
- Meanwhile files arrive 3,000 at a time, so that at least 1,000 always wait, and run as in the `burst` benchmark.
  Each must get exactly one process.
- Each call is timed from connecting to the last byte, and `filecue status` from its start to its exit. A row
  shows the slowest call of its kind, each call being the median of five rounds. All calls are listed on
  standard error.
"""

import json
import sqlite3
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.burst import CONCURRENCY
from benchmarks.processes import complete
from benchmarks.recorder import Recorder, recording
from benchmarks.report import DELAY, Row, Target, Unmeasured
from benchmarks.rounds import p99
from benchmarks.service import Service, filecue
from benchmarks.workspace import Workspace

_DAYS = 25
_WAVE, _LEAST_WAITING = 3000, 1000
# Beside `arrivals`, which has the burst: each trigger's job.
_JOBS = {"orders": "load", "reports": "mail", "rare": "audit"}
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
    # No run matches it, which is the slowest case for a filter.
    more = '[jobs.none]\ncommand = ["true"]\n'
    for name in ("in", *_JOBS):
        (scratch / name).mkdir()
    for name, job in _JOBS.items():
        more += f'[triggers.{name}]\npath = "{name}"\njob = "{job}"\nsettle = 0\n'
        more += f'[jobs.{job}]\ncommand = ["grep", "ok", "{{{{ file.path }}}}"]\n'
    for word in ("ok", "bad"):
        (scratch / f"orders/{word}.csv").write_text(word)
    with filecue(scratch, scratch / "in", recorder, more=more) as service:
        service.process.wait_until(lambda: service.metric("filecue_runs_total") == 2, "two runs", patience=30)
    print(f"recording {count:,} runs", file=sys.stderr)
    old, failed, *unhandled = _fill(scratch / "filecue.db", count, rounds)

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


def _fill(state: Path, count: int, unhandled: int) -> list[str]:
    """Returns the ids of an old run, of the real failure, and of so many others that nobody has handled."""
    step, now = _DAYS * 86400 / count, time.time()
    with closing(sqlite3.connect(state, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -400000")
        # The real runs move behind the made ones, since keys rise with time.
        db.executescript(
            f"""BEGIN;
            UPDATE firings SET key = key + {count};
            UPDATE files SET firing = firing + {count};
            UPDATE runs SET key = key + {count}, firing = firing + {count};
            UPDATE attempts SET run = run + {count};
            CREATE TEMP TABLE made AS
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            SELECT n, sources.key AS its_source, json_extract(jobs, '$[0]') AS its_job, runs.key AS model,
                runs.firing AS model_firing, {now} - 60 - ({count} - n) * {step} AS time
            FROM numbers CROSS JOIN sources CROSS JOIN runs
            WHERE trigger_name = CASE WHEN n % 50021 = 0 THEN 'rare' WHEN n % 7 < 4 THEN 'orders'
                WHEN n % 7 < 6 THEN 'reports' ELSE 'arrivals' END
            AND state = CASE WHEN n % 100 < 3 THEN 'failed' ELSE 'succeeded' END"""
        )
        common = {"key": "n", "firing": "n", "run": "n", "source": "its_source", "job": "its_job"}
        common |= dict.fromkeys(("created", "started", "ended"), "time")
        common["id"] = """printf('%08x-%04x-7000-8000-%012x',
            CAST(time * 1000 AS INTEGER) >> 16, CAST(time * 1000 AS INTEGER) & 65535, n)"""
        common["dismissed"] = "CASE WHEN n % 100 = 0 THEN time END"
        common["path"] = "CAST(CASE WHEN n % 97 = 0 THEN 'daily.csv' ELSE printf('file-%07d.csv', n) END AS BLOB)"
        models = {
            "firings": "key = model_firing",
            "files": "firing = model_firing",
            "runs": "key = model",
            "attempts": "run = model",
        }
        for table, model in models.items():
            columns = [common.get(name, f"{table}.{name}") for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
            db.execute(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM made CROSS JOIN {table} ON {model}")
        db.executemany(
            """INSERT OR REPLACE INTO activity (span, minute, source, arrivals, failures)
            SELECT ?1, CAST(time / 60 / ?1 AS INTEGER) * ?1, its_source, count(*), sum(n % 100 < 3)
            FROM made GROUP BY 2, 3""",
            [(1,), (60,)],
        )
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")
        failures = db.execute(
            "SELECT id FROM runs WHERE state = 'failed' AND dismissed IS NULL ORDER BY key DESC LIMIT ?",
            [unhandled + 1],
        )
        return [run_id for (run_id,) in (*db.execute("SELECT id FROM runs WHERE key = 1"), *failures)]
