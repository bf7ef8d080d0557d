"""The life of a firing, as steps inside the transactions of the other modules."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.runs import BATCH_BYTES, Batching, DisposalKind, Run, RunFile
from filecue.rules.values import Event, Fingerprint, Row, Version, token
from filecue.store import rows
from filecue.store.database import Database, Transaction, Verbs, among
from filecue.store.news import Listeners, Withdrawal

_BATCHES = "source = ? AND ended IS NULL AND batch IS NOT NULL"
# Where a run stands once nothing but its not-before time holds it.
READY = "CASE WHEN not_before > 0 THEN 'delayed' ELSE 'waiting' END"


class Plan(NamedTuple):
    """What a source's changes start."""

    source: int
    root: str
    job: str
    batching: Batching | None


class Fired(NamedTuple):
    path: bytes
    event: Event
    row: Row
    before: Row | None


class Dispose(NamedTuple):
    kind: DisposalKind
    # For a move, each file's absolute target folder.
    folders: Mapping[str, str]


def new_id(now: float) -> str:
    """A version 7 UUID, so ids sort by time."""
    random = os.urandom(10).hex()
    time = f"{int(now * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7{random[:3]}-8{random[3:6]}-{random[6:18]}"


def _run_file(path: bytes, event: Event, version: str, sha256: str | None) -> RunFile:
    return RunFile(names.from_bytes(path), event, Fingerprint(Version.parse(version), sha256))


class Firings:
    def __init__(self, database: Database, listeners: Listeners) -> None:
        self._database = database
        self._listeners = listeners

    def fire(self, tx: Transaction, plan: Plan, files: Sequence[Fired]) -> None:
        """Give each file a firing, with its first run, and let that hold the file's ledger row."""
        if not files:
            return
        if plan.batching:
            places = [self._join_batch(tx, plan, plan.batching, file.path) for file in files]
        else:
            places = [(firing, 0) for firing in self._begin(tx, plan, len(files), None)]
        tx.for_rows(
            """INSERT OR REPLACE INTO files (firing, position, source, path, event, version, sha256,
                before_version, before_sha256, before_gone, before_own, before_torn) VALUES {rows}""",
            [
                (
                    *(*place, plan.source, path, event, token(row.version), row.sha256),
                    *((token(before.version), *before[1:5]) if before else (None,) * 5),
                )
                for place, (path, event, row, before) in zip(places, files, strict=True)
            ],
        )
        held = [(file.path, Row(*file.row[:5], firing)) for (firing, _), file in zip(places, files, strict=True)]
        rows.put_many(tx, plan.source, held)

    def _begin(self, tx: Transaction, plan: Plan, count: int, batch: str | None) -> range:
        (first,) = tx.row("SELECT coalesce(max(key), 0) + 1 FROM firings")
        firings = range(first, first + count)
        tx.for_rows(
            "INSERT INTO firings (key, source, created) VALUES {rows}", [(key, plan.source, tx.now) for key in firings]
        )
        self.add_runs(tx, firings, plan.source, plan.job, (), batch)
        return firings

    def add_runs(
        self, tx: Transaction, firings: Sequence[int], source: int, job: str, done: tuple[str, ...], batch: str | None
    ) -> None:
        alike = source, self._database.instance, job, " ".join(done), batch
        tx.for_rows(
            "INSERT INTO runs (id, firing, source, instance, job, done, batch) VALUES {rows}",
            [(new_id(tx.now), firing, *alike) for firing in firings],
        )
        self.offer(tx, job)

    def _join_batch(self, tx: Transaction, plan: Plan, batching: Batching, path: bytes) -> tuple[int, int]:
        """The firing that takes this file, and its position there."""
        weight = batching.weight(names.to_bytes(plan.root) + b"/" + path)
        if weight >= BATCH_BYTES:
            return self._begin(tx, plan, 1, "limited")[0], 0
        found = tx.row(
            """SELECT runs.key, firing, size, weight, not_before FROM runs JOIN firings ON firings.key = firing
            WHERE runs.source = ? AND runs.ended IS NULL AND batch IS NOT NULL AND room = 1""",
            plan.source,
        )
        if found and found[3] + weight > BATCH_BYTES:
            self._gather(tx, plan.job, found[0], room=False)
            found = None
        if not found:
            (firing,) = self._begin(tx, plan, 1, "follow_up" if batching.follow_up else "limited")
            (run,) = tx.row("SELECT key FROM runs WHERE firing = ?", firing)
            found = run, firing, 0, 0, batching.max_wait and tx.now + batching.max_wait
        run, firing, size, total, not_before = found
        tx.execute("UPDATE firings SET size = ?, weight = ? WHERE key = ?", size + 1, total + weight, firing)
        self._gather(tx, plan.job, run, room=size + 1 < batching.max_files, not_before=not_before)
        return firing, size

    def _gather(self, tx: Transaction, job: str, run: int, *, room: bool, not_before: float = 0) -> None:
        """Keep a batch open for more files, or send a full one on its way."""
        state = "gathering" if room else "waiting"
        tx.execute(
            "UPDATE runs SET state = ?, room = ?, not_before = ? WHERE key = ?",
            *(state, room, not_before if room else 0, run),
        )
        self.offer(tx, job)

    def offer_batch(self, tx: Transaction, source: int) -> None:
        """Let the batch that is gathering run, unless it is the follow-up of one that hasn't ended."""
        found = tx.row(
            f"SELECT key, job, batch FROM runs WHERE {_BATCHES} AND room = 1 AND state = 'gathering'", source
        )
        if not found:
            return
        run, job, kind = found
        if kind == "follow_up" and tx.row(
            f"SELECT 1 FROM runs WHERE {_BATCHES} AND room = 0 AND state <> 'held'", source
        ):
            return
        tx.execute(f"UPDATE runs SET state = {READY} WHERE key = ?", run)
        tx.then(self._listeners.delayed)
        self.offer(tx, job)

    def offer(self, tx: Transaction, job: str) -> None:
        """Claim what the job has room for in this same commit, so that a start costs no commit of its own."""
        tx.start_work(job, partial(self._claim, job))

    def _claim(self, job: str, tx: Transaction) -> None:
        concurrency = self._listeners.jobs.get(job, 0)
        instance = self._database.instance
        runs = self.load(
            tx,
            """state = 'waiting' AND job = ?2 ORDER BY key LIMIT max(0, ?3 - (SELECT count(*) FROM runs
                WHERE ended IS NULL AND instance = ?1 AND state = 'running' AND job = ?2))""",
            *(instance, job, concurrency),
        )
        if runs:
            tx.execute(
                f"""UPDATE runs SET state = 'running', room = 0, owner = ?, started = ?
                WHERE key IN ({among(runs)})""",
                *(self._database.owner, tx.now, *(run.key for run in runs)),
            )
        for run in runs:
            tx.then(self._listeners.claimed, run)

    def load(self, tx: Transaction, condition: str, instance: str, *values: object) -> list[Run]:
        found = tx.rows(
            f"""SELECT key, id, firing, runs.source, job, attempts + 1, failures, interrupted, batch, reason,
                obstructed, done, position, path, event, version, sha256
            FROM (SELECT * FROM runs WHERE ended IS NULL AND instance = ?1 AND {condition}) AS runs
            JOIN files USING (firing) WHERE withdrawn IS NULL""",
            *(instance, *values),
        )
        found.sort(key=itemgetter(0, -5))
        return [
            Run._make((*run, tuple(done.split()), tuple(_run_file(*row[-4:]) for row in files)))
            for (*run, done), files in groupby(found, key=itemgetter(slice(-5)))
        ]

    def withdraw(self, tx: Transaction, firing: int, source: int, path: bytes, outcome: str) -> None:
        """Take a file out of its open run, and put its ledger row back as it was before the firing."""
        at = firing, source, path
        run, run_id, job, attempts, failures, done = tx.row(
            "SELECT key, id, job, attempts, failures, done FROM runs WHERE firing = ? AND ended IS NULL", firing
        )
        before = tx.row(
            f"""SELECT before_version, before_sha256, before_gone, before_own, before_torn
            FROM files WHERE {rows.OF_FIRING}""",
            *at,
        )
        restored = None
        if before[0]:
            restored, row = rows.parse(*before), rows.get(tx, source, path)
            restored = restored._replace(
                gone=restored.gone or outcome == "vanished" or bool(row and row.gone),
                # Once a job has seen the withdrawn version, going back to the one before it is a change too.
                torn=restored.torn or bool(attempts or done),
            )
        rows.put(tx, source, path, restored)
        tx.execute(f"UPDATE files SET withdrawn = ? WHERE {rows.OF_FIRING}", outcome, *at)
        empty = not tx.row("SELECT 1 FROM files WHERE firing = ? AND withdrawn IS NULL", firing)
        if empty:
            tx.execute("UPDATE runs SET state = ?, reason = NULL, ended = ? WHERE key = ?", outcome, tx.now, run)
            self.offer(tx, job)
            self.offer_batch(tx, source)
        relative, worked_on = names.from_bytes(path), bool(failures or done)
        tx.then(self._listeners.withdrawn, Withdrawal(run_id, job, source, relative, outcome, empty, worked_on))
        tx.then(self._listeners.on_look_again, source, relative, "worked" if worked_on else "freed")

    def end_intent(self, tx: Transaction, at: tuple[int, int, bytes], outcome: str, location: str | None) -> None:
        sql = f"UPDATE files SET disposed = ?, location = ? WHERE {rows.OF_FIRING}"
        tx.execute(sql, outcome, location and names.to_bytes(location), *at)
        tx.execute(f"DELETE FROM intents WHERE {rows.OF_FIRING}", *at)

    def hand_back(self, tx: Transaction, run: Run, dispose: Dispose | None) -> None:
        """After the last job: give each file to disposal, or back to its trigger."""
        for file in run.files:
            path = names.to_bytes(file.relative)
            if file.event == "deleted":
                rows.clear(tx, run.source, path, run.firing)
            elif dispose is None or (dispose.kind == "move" and file.relative not in dispose.folders):
                rows.let_go(tx, run.source, path, run.firing)
            else:
                folder = names.to_bytes(dispose.folders[file.relative]) if dispose.kind == "move" else None
                tx.execute(
                    """INSERT INTO intents (source, firing, path, id, run_id, kind, folder, created, state)
                    VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'waiting')""",
                    *(run.source, run.firing, path, new_id(tx.now), run.id, dispose.kind, folder, tx.now),
                )
                tx.then(self._listeners.on_intent, run.source)
                continue
            tx.then(self._listeners.on_look_again, run.source, file.relative, "finished")


class FiringVerbs(Verbs):
    def __init__(self, database: Database, listeners: Listeners) -> None:
        super().__init__(database)
        self.listeners = listeners
        self.firings = Firings(database, listeners)
