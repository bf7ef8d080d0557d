"""Beginning firings and letting their runs go: steps inside the transactions of the other modules."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from filecue.rules import names
from filecue.rules.runs import REPORTS, Batching
from filecue.rules.values import Version, token
from filecue.store.claims import Claims
from filecue.store.database import Database, Transaction, Verbs
from filecue.store.news import Listeners

_BATCHES = "source = ? AND ended IS NULL AND batch IS NOT NULL"
# Where a run stands once nothing but its not-before time holds it.
READY = "CASE WHEN not_before > 0 THEN 'delayed' ELSE 'waiting' END"


class Plan(NamedTuple):
    """What a source's changes start."""

    source: int
    root: str
    job: str
    batching: Batching | None
    working_folder: str | None = None
    # The trigger expects files, so arrivals are recorded.
    counts: bool = False
    # Gives the dated folder that a path starts with.
    date_folder: Callable[[str], str] | None = None
    # A claim replaces the file of its name that was kept in the working folder.
    replaces: bool = False
    # Its files are taken aside for their run, which makes their paths longer.
    takes_aside: bool = False

    def dated(self, path: bytes) -> int:
        return len(names.join(self.date_folder(names.from_bytes(path)), "")) if self.date_folder else 0


def new_id(now: float) -> str:
    """A version 7 UUID, so ids sort by time."""
    random = os.urandom(10).hex()
    time = f"{int(now * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7{random[:3]}-8{random[3:6]}-{random[6:18]}"


class Firings:
    def __init__(self, database: Database, listeners: Listeners, claims: Claims) -> None:
        self._database = database
        self.listeners = listeners
        self._claims = claims

    def announce(
        self, tx: Transaction, plan: Plan, detail: Mapping[str, Any], files: Sequence[tuple[str, Version]] = ()
    ) -> int:
        """A firing that only names its files, and holds none."""
        (firing,) = self.begin(tx, plan, 1, None, detail)
        tx.for_rows(
            "INSERT INTO files (firing, position, source, path, version, event, role, dated) VALUES {rows}",
            [
                (
                    firing,
                    position,
                    plan.source,
                    names.to_bytes(path),
                    token(version),
                    "matched",
                    "matched",
                    plan.dated(names.to_bytes(path)),
                )
                for position, (path, version) in enumerate(files)
            ],
        )
        return firing

    def begin(
        self, tx: Transaction, plan: Plan, count: int, batch: str | None, detail: Mapping[str, Any] | None = None
    ) -> range:
        # A trigger may fire between an operator's `stop --cancel` and the moment at which it hears of that.
        first, is_cancelled = tx.row(
            "SELECT coalesce(max(key), 0) + 1, (SELECT cancels_new_runs FROM sources WHERE key = ?) FROM firings",
            plan.source,
        )
        firings = range(first, first + count)
        tx.for_rows(
            "INSERT INTO firings (key, source, created) VALUES {rows}", [(key, plan.source, tx.now) for key in firings]
        )
        self.add_runs(tx, firings, plan.source, plan.job, (), batch, detail)
        if is_cancelled:
            sql = "UPDATE runs SET cancelling = 1 WHERE firing >= ? AND firing < ? AND exempt = 0"
            tx.execute(sql, firings.start, firings.stop)
        return firings

    def add_runs(
        self,
        tx: Transaction,
        firings: Sequence[int],
        source: int,
        job: str,
        done: tuple[str, ...],
        batch: str | None,
        detail: Mapping[str, Any] | None,
    ) -> None:
        """Give each firing a run of this job."""
        alike = source, self._database.instance, job, " ".join(done), batch, json.dumps(detail) if detail else None
        is_report = bool(detail and detail.get("event") in REPORTS)
        tx.for_rows(
            "INSERT INTO runs (id, firing, source, instance, job, done, batch, detail, exempt) VALUES {rows}",
            [(new_id(tx.now), firing, *alike, is_report) for firing in firings],
        )
        if done:
            # A cancel that came too late for the job before passes on to this one.
            tx.execute_many(
                """UPDATE runs SET cancelling = 1 WHERE firing = ?1 AND ended IS NULL
                AND EXISTS (SELECT 1 FROM runs AS earlier WHERE earlier.firing = ?1 AND earlier.cancelling = 1)""",
                [(firing,) for firing in firings],
            )
        self.offer(tx, job)

    def unblock(self, tx: Transaction, firing: int | None) -> None:
        """The firing's run has one thing less to wait for."""
        if firing and (run := tx.row("SELECT key, job FROM runs WHERE firing = ? AND ended IS NULL", firing)):
            tx.execute("UPDATE runs SET blocked = blocked - 1 WHERE key = ?", run[0])
            self.offer(tx, run[1])

    def offer_batch(self, tx: Transaction, source: int) -> None:
        """Let the batch that is gathering run, unless it is the follow-up of one that hasn't ended."""
        found = tx.row(
            f"SELECT key, job, batch FROM runs WHERE {_BATCHES} AND room = 1 AND state = 'gathering'", source
        )
        if not found:
            return
        run, job, kind = found
        if kind == "follow_up" and tx.row(
            f"""SELECT 1 FROM runs WHERE {_BATCHES} AND room = 0 AND state <> 'held'
            AND NOT (batch = 'parted' AND (blocked > 0 OR (obstructed IS NOT NULL AND attempts = 0)))""",
            source,
        ):
            return
        tx.execute(f"UPDATE runs SET state = {READY} WHERE key = ?", run)
        tx.then(self.listeners.delayed)
        self.offer(tx, job)

    def offer(self, tx: Transaction, job: str) -> None:
        """Claim what the job has room for in this same commit, so that a start costs no commit of its own."""
        self._claims.offer(tx, job)


class FiringVerbs(Verbs):
    def __init__(self, database: Database, listeners: Listeners, claims: Claims) -> None:
        super().__init__(database)
        self.listeners = listeners
        self.claims = claims
        self.firings = Firings(database, listeners, claims)
