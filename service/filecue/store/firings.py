"""The life of a firing, as steps inside the transactions of the other modules."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from filecue.rules import names
from filecue.rules.runs import BATCH_BYTES, REPORTS, Batching, DisposalKind, Role, Run, RunFile
from filecue.rules.values import Event, Fingerprint, Row, Version, token
from filecue.store import activity, holdings, rows
from filecue.store.claims import Claims
from filecue.store.database import Database, Transaction, Verbs, replacing
from filecue.store.holdings import At
from filecue.store.news import Listeners, Release, Withdrawal

_BATCHES = "source = ? AND ended IS NULL AND batch IS NOT NULL"
# Where a run stands once nothing but its not-before time holds it.
READY = "CASE WHEN not_before > 0 THEN 'delayed' ELSE 'waiting' END"
FORGET_KEPT = "DELETE FROM kept WHERE source = ? AND path = ? AND root = ? AND claimed_as = ?"
_LONGEST_STAMP = 48
# A file may join a batch that it has been in before.
_FILE_AGAIN = replacing(
    "firing, source, path",
    """position event version sha256 role lead dated before_version before_sha256 before_gone before_own before_torn
    withdrawn disposed location root claimed_as""",
)
_CLAIM_AGAIN = replacing("firing, source, path", "id created lead state turn")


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

    def dated(self, path: bytes) -> int:
        return len(names.join(self.date_folder(names.from_bytes(path)), "")) if self.date_folder else 0


class Fired(NamedTuple):
    path: bytes
    event: Event
    row: Row
    before: Row | None
    # The other members of the set that it leads.
    companions: Sequence["Fired"] = ()
    # It is the marker of a folder, which is like this.
    folder: Fingerprint | None = None
    # Why its run is to fail without an attempt.
    problem: str | None = None

    def members(self) -> list[tuple["Fired", Role | None, bytes | None]]:
        """Each with its role and its lead."""
        lead = self.path if self.companions else None
        role: Role = "inside" if self.folder else "companion"
        return [(self, "folder" if self.folder else None, lead), *((each, role, lead) for each in self.companions)]


class Dispose(NamedTuple):
    # None keeps the files.
    kind: DisposalKind | None
    # For a move, each file's absolute target folder.
    folders: Mapping[str, str]
    # The files that leave after the rest of their sets.
    last: Collection[str] = ()
    # Each is a control file, which the next of its name replaces.
    replaceable: bool = False


def new_id(now: float) -> str:
    """A version 7 UUID, so ids sort by time."""
    random = os.urandom(10).hex()
    time = f"{int(now * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7{random[:3]}-8{random[3:6]}-{random[6:18]}"


class Firings:
    def __init__(self, database: Database, listeners: Listeners, claims: Claims) -> None:
        self._database = database
        self._listeners = listeners
        self._claims = claims

    def fire(self, tx: Transaction, plan: Plan, files: Sequence[Fired]) -> None:
        """Give each file a firing, with its first run, and let that hold the file's ledger row."""
        if not files:
            return
        activity.count(tx, plan.source, arrivals=len(files))
        if plan.batching or any(file.problem for file in files):
            places = [self._place(tx, plan, file) for file in files]
        else:
            places = [(firing, 0) for firing in self.begin(tx, plan, len(files), None)]
        members = [(place, *member) for place, file in zip(places, files, strict=True) for member in file.members()]
        tx.for_rows(
            f"""INSERT INTO files (firing, position, source, path, event, version, sha256, role, lead, dated,
                before_version, before_sha256, before_gone, before_own, before_torn) VALUES {{rows}} {_FILE_AGAIN}""",
            [
                (
                    *(*place, plan.source, path, event, token((folder or row).version), (folder or row).sha256),
                    *(
                        role,
                        lead,
                        plan.dated(path),
                        *((token(before.version), *before[1:5]) if before else (None,) * 5),
                    ),
                )
                for place, (path, event, row, before, _, folder, _), role, lead in members
            ],
        )
        rows.put_many(tx, plan.source, [(file.path, Row(*file.row[:5], place[0])) for place, file, _, _ in members])
        if plan.working_folder:
            for (firing, _), file in zip(places, files, strict=True):
                self._add_claims(tx, (firing, plan.source, file.path), file, plan.working_folder)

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

    def _place(self, tx: Transaction, plan: Plan, file: Fired) -> tuple[int, int]:
        if plan.batching and not file.problem:
            return self._join_batch(tx, plan, plan.batching, file)
        return self.begin(tx, plan, 1, None, {"problem": file.problem} if file.problem else None)[0], 0

    def begin(
        self, tx: Transaction, plan: Plan, count: int, batch: str | None, detail: Mapping[str, Any] | None = None
    ) -> range:
        (first,) = tx.row("SELECT coalesce(max(key), 0) + 1 FROM firings")
        firings = range(first, first + count)
        tx.for_rows(
            "INSERT INTO firings (key, source, created) VALUES {rows}", [(key, plan.source, tx.now) for key in firings]
        )
        self.add_runs(tx, firings, plan.source, plan.job, (), batch, detail)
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
        alike = source, self._database.instance, job, " ".join(done), batch, json.dumps(detail) if detail else None
        is_report = bool(detail and detail.get("event") in REPORTS)
        tx.for_rows(
            "INSERT INTO runs (id, firing, source, instance, job, done, batch, detail, exempt) VALUES {rows}",
            [(new_id(tx.now), firing, *alike, is_report) for firing in firings],
        )
        self.offer(tx, job)

    def _add_claims(self, tx: Transaction, at: At, file: Fired, working_folder: str) -> None:
        """The run waits until its files are in the working folder, and the path's earlier firings have ended."""
        firing, source, path = at
        run, run_id = tx.row("SELECT key, id FROM runs WHERE firing = ?", firing)
        claims = [
            (each.path, lead) for each, role, lead in file.members() if role != "inside" and file.event != "deleted"
        ]
        folder = names.to_bytes(working_folder)
        tx.execute_many(
            f"""INSERT INTO intents (source, firing, path, id, run_id, kind, folder, created, claim, lead,
                state, turn) VALUES (?, ?, ?, ?, ?, 'move', ?, ?, 1, ?, ?, ?) {_CLAIM_AGAIN}""",
            [
                (source, firing, member, new_id(tx.now), run_id, folder, tx.now, lead)
                + (("placing", -1) if member == path else ("waiting", 0))
                for member, lead in claims
            ],
        )
        tx.execute("UPDATE runs SET blocked = blocked + ? WHERE key = ?", len(claims) + holdings.join_line(tx, at), run)
        self._listeners.on_intent(tx, source)

    def unblock(self, tx: Transaction, firing: int | None) -> None:
        """The firing's run has one thing less to wait for."""
        if firing and (run := tx.row("SELECT key, job FROM runs WHERE firing = ? AND ended IS NULL", firing)):
            tx.execute("UPDATE runs SET blocked = blocked - 1 WHERE key = ?", run[0])
            self.offer(tx, run[1])

    def _join_batch(self, tx: Transaction, plan: Plan, batching: Batching, file: Fired) -> tuple[int, int]:
        """The firing that takes this file, and its position there."""
        # In a working folder, it may get a time stamp.
        root = f"{plan.working_folder}/{' ' * _LONGEST_STAMP}" if plan.working_folder else plan.root
        weight = batching.weight(names.to_bytes(root) + b"/" + file.path)
        if weight >= BATCH_BYTES:
            return self.begin(tx, plan, 1, "limited")[0], 0
        found = tx.row(
            """SELECT runs.key, firing, size, weight, not_before FROM runs JOIN firings ON firings.key = firing
            WHERE runs.source = ? AND runs.ended IS NULL AND batch IS NOT NULL AND room = 1""",
            plan.source,
        )
        if found and (
            found[3] + weight > BATCH_BYTES
            or (plan.working_folder and (self._is_overdue(tx, found[0]) or self._has_any(tx, found[1], plan, file)))
        ):
            self._gather(tx, plan.job, found[0], room=False)
            found = None
        if not found:
            (firing,) = self.begin(tx, plan, 1, "follow_up" if batching.follow_up else "limited")
            (run,) = tx.row("SELECT key FROM runs WHERE firing = ?", firing)
            found = run, firing, 0, 0, batching.max_wait and tx.now + batching.max_wait
        run, firing, size, total, not_before = found
        tx.execute("UPDATE firings SET size = ?, weight = ? WHERE key = ?", size + 1, total + weight, firing)
        self._gather(tx, plan.job, run, room=size + 1 < batching.max_files, not_before=not_before)
        return firing, size

    def _is_overdue(self, tx: Transaction, run: int) -> bool:
        """It would start but for its claims. If it took more files, a steady stream would put it off for ever."""
        sql = """SELECT 1 FROM runs WHERE key = ? AND blocked > 0
            AND (state = 'waiting' OR (not_before > 0 AND not_before <= ?))"""
        return bool(tx.row(sql, run, tx.now))

    def _has_any(self, tx: Transaction, firing: int, plan: Plan, file: Fired) -> bool:
        """A claimed file's name can be delivered again while its batch still gathers."""
        sql = f"SELECT 1 FROM files WHERE {rows.OF_FIRING}"
        return any(tx.row(sql, firing, plan.source, member.path) for member, _, _ in file.members())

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
            f"""SELECT 1 FROM runs WHERE {_BATCHES} AND room = 0 AND state <> 'held'
            AND NOT (batch = 'parted' AND blocked > 0)""",
            source,
        ):
            return
        tx.execute(f"UPDATE runs SET state = {READY} WHERE key = ?", run)
        tx.then(self._listeners.delayed)
        self.offer(tx, job)

    def tell_of_delay(self, tx: Transaction) -> None:
        tx.then(self._listeners.delayed)

    def offer(self, tx: Transaction, job: str) -> None:
        """Claim what the job has room for in this same commit, so that a start costs no commit of its own."""
        self._claims.offer(tx, job)

    def withdraw(self, tx: Transaction, firing: int, source: int, path: bytes, outcome: str) -> None:
        """Take a file and its set out of their open run, and put their ledger rows back as they were."""
        members = holdings.set_of(tx, (firing, source, path))
        if not members:
            return
        run, run_id, job, attempts, failures, done = tx.row(
            "SELECT key, id, job, attempts, failures, done FROM runs WHERE firing = ? AND ended IS NULL", firing
        )
        worked_on = bool(failures or done)
        # What has the name of a claimed file by now is a new delivery, which no job has touched.
        claimed = tx.row(f"SELECT 1 FROM files WHERE {rows.OF_FIRING} AND root IS NOT NULL", firing, source, path)
        release: Release = "worked" if worked_on and not claimed else "freed"
        for member, _ in members:
            at = firing, source, member
            self._restore_row(tx, at, gone=outcome == "vanished" and member == path, seen=bool(attempts or done))
            self._call_off_claim(tx, at)
            tx.execute(f"UPDATE files SET withdrawn = ? WHERE {rows.OF_FIRING}", outcome, *at)
            self._listeners.on_look_again(tx, source, names.from_bytes(member), release)
        self.unblock(tx, holdings.leave_line(tx, (firing, source, members[0][0])))
        empty = not tx.row("SELECT 1 FROM files WHERE firing = ? AND withdrawn IS NULL", firing)
        if empty:
            tx.execute("UPDATE runs SET state = ?, reason = NULL, ended = ? WHERE key = ?", outcome, tx.now, run)
            self.offer(tx, job)
            self.offer_batch(tx, source)
        news = Withdrawal(run_id, job, source, names.from_bytes(path), outcome, empty, worked_on)
        tx.then(self._listeners.withdrawn, news)

    def _restore_row(self, tx: Transaction, at: At, *, gone: bool, seen: bool) -> None:
        firing, source, path = at
        row = rows.get(tx, source, path)
        # A claim has freed it.
        if not (row and row.firing == firing):
            return
        before = tx.row(
            f"""SELECT before_version, before_sha256, before_gone, before_own, before_torn
            FROM files WHERE {rows.OF_FIRING}""",
            *at,
        )
        restored = None
        if before[0]:
            restored = rows.parse(*before)
            # Once a job has seen the withdrawn version, going back to the one before it is a change too.
            restored = restored._replace(gone=restored.gone or gone or row.gone, torn=restored.torn or seen)
        rows.put(tx, source, path, restored)

    def _call_off_claim(self, tx: Transaction, at: At) -> None:
        untouched = f"DELETE FROM intents WHERE {rows.OF_FIRING} AND state IN ('placing', 'waiting')"
        undo = f"UPDATE intents SET undo = 1, not_before = 0 WHERE {rows.OF_FIRING}"
        if tx.execute(untouched, *at) or tx.execute(undo, *at):
            self.unblock(tx, at[0])
            self._listeners.on_intent(tx, at[1])

    def end_intents(self, tx: Transaction, ended: Sequence[tuple[At, str, str | None]]) -> None:
        """Each with what became of its file, and where that is now."""
        tx.execute_many(
            f"UPDATE files SET disposed = ?, location = ? WHERE {rows.OF_FIRING}",
            [(outcome, location and names.to_bytes(location), *at) for at, outcome, location in ended],
        )
        tx.execute_many(f"DELETE FROM intents WHERE {rows.OF_FIRING}", [at for at, _, _ in ended])

    def hand_back(self, tx: Transaction, runs: Sequence[tuple[Run, Dispose | None]]) -> None:
        """After the last job: give each file to disposal, or back to its trigger."""
        kept: list[At] = []
        for run, dispose in runs:
            self._hand_back(tx, run, dispose, kept)
        rows.let_go(tx, kept)

    def _hand_back(self, tx: Transaction, run: Run, dispose: Dispose | None, kept: list[At]) -> None:
        for file in run.files:
            if file.role == "matched":
                return
            at = _, source, _ = run.firing, run.source, names.to_bytes(file.relative)
            if file.is_lead and (file.root or file.event == "deleted"):
                self.unblock(tx, holdings.leave_line(tx, at))
            if file.event == "deleted":
                rows.clear(tx, [at])
            elif dispose and dispose.kind and file.role != "inside":
                self._add_disposal(tx, at, run, file, dispose)
                continue
            elif not file.root:
                kept.append(at)
            elif dispose and dispose.replaceable and file.is_lead:
                place = source, *map(names.to_bytes, (file.shown, file.root, file.present))
                tx.execute(FORGET_KEPT, *place)
                tx.execute("INSERT INTO kept VALUES (?, ?, ?, ?, ?)", *place, token(file.given.version))
            if not file.root:
                self._listeners.on_look_again(tx, source, file.relative, "finished")

    def _add_disposal(self, tx: Transaction, at: At, run: Run, file: RunFile, dispose: Dispose) -> None:
        folder = dispose.folders.get(file.lead or file.relative)
        if file.root and f"{folder}/{file.shown}" == f"{file.root}/{file.present}".rstrip("/"):
            # A retry has failed again, where on_failure had put the file.
            return self.end_intents(tx, [(at, "moved", f"{folder}/{file.shown}")])
        tx.execute(
            """INSERT INTO intents (firing, source, path, id, run_id, kind, folder, created, state, lead, turn)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'waiting', ?, ?)""",
            *(*at, new_id(tx.now), run.id, dispose.kind, folder and names.to_bytes(folder), tx.now),
            *(file.lead and names.to_bytes(file.lead), int(file.relative in dispose.last)),
        )
        return self._listeners.on_intent(tx, run.source)


class FiringVerbs(Verbs):
    def __init__(self, database: Database, listeners: Listeners, claims: Claims) -> None:
        super().__init__(database)
        self.listeners = listeners
        self.claims = claims
        self.firings = Firings(database, listeners, claims)
