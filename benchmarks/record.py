"""A state with many runs on record, made with SQL from the rows of one real success and one real failure.

It spans 25 days and four triggers, one of them rare. Three runs in a hundred have failed, and a third of those are
dismissed.
"""

import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.recorder import Recorder
from benchmarks.service import filecue

_DAYS = 25
# Beside `arrivals`, which watches `in`: each trigger's job.
_JOBS = {"orders": "load", "reports": "mail", "rare": "audit"}


def make(scratch: Path, recorder: Recorder, count: int, unhandled: int = 0) -> tuple[str, list[str]]:
    """Returns the TOML of the triggers and jobs beside `arrivals`, and the ids that `_fill` does."""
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
    return more, _fill(scratch / "filecue.db", count, unhandled)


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
