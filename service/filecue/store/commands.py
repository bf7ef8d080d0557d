"""The verbs of operators. Each leaves a row, which is its record and tells a running service of it."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from filecue.rules import conditions, dated, names
from filecue.rules.runs import RunFile
from filecue.rules.values import Fingerprint, Row, Sight, token
from filecue.store import holdings, releasing, rows, runs
from filecue.store.claims import load
from filecue.store.database import Transaction, reads, writes
from filecue.store.firings import FiringVerbs
from filecue.store.history import RunRecord
from filecue.store.sources import HELD_RESTART

HELD_PAUSED = "its trigger is paused"

TriggerVerb = Literal["pause", "resume", "stop", "start", "scan", "accept"]

_OF_TRIGGER = "instance = ? AND trigger_name = ?"


class News(NamedTuple):
    """What the service has to act on."""

    # Each verb with its trigger, in order.
    verbs: list[tuple[str, str]]
    # By trigger: paused or stopped.
    modes: dict[str, str]
    # The keys of open runs that are to be cancelled.
    cancelling: list[int]


class Commands(FiringVerbs):
    @writes
    def steer(self, tx: Transaction, actor: str, verb: TriggerVerb, trigger: str) -> None:
        of_trigger = self.database.instance, trigger
        sources = [key for (key,) in tx.rows(f"SELECT key FROM sources WHERE {_OF_TRIGGER}", *of_trigger)]
        if verb == "accept":
            tx.execute_many("DELETE FROM target_mounts WHERE source = ?", [(key,) for key in sources])
            tx.execute(f"UPDATE sources SET accepted = 1 WHERE {_OF_TRIGGER}", *of_trigger)
        elif verb != "scan":
            mode = {"pause": "paused", "stop": "stopped"}.get(verb)
            tx.execute(f"UPDATE sources SET mode = ? WHERE {_OF_TRIGGER}", mode, *of_trigger)
            for source in sources:
                if verb == "pause":
                    runs.hold(tx, self.database.instance, source, HELD_PAUSED)
                else:
                    runs.release(tx, self.database.instance, "source = ? AND reason = ?", source, HELD_PAUSED)
        for source in sources if verb == "start" else ():
            # Just now no replica may be watching it, to hear of this.
            for (memory,) in tx.rows("SELECT memory FROM conditions WHERE source = ?", source):
                armed = conditions.Memory(**json.loads(memory)).armed()
                tx.execute("UPDATE conditions SET memory = ? WHERE source = ?", armed.dump(), source)
        self._record(tx, actor, verb, trigger)

    @writes
    def cancel(self, tx: Transaction, actor: str, found: Sequence[RunRecord]) -> list[str | None]:
        """For each run, why it can't be cancelled."""
        return [self._noted(tx, actor, "cancel", run, self._cancel(tx, run)) for run in found]

    @writes
    def dismiss(self, tx: Transaction, actor: str, found: Sequence[RunRecord]) -> list[str | None]:
        sql = "UPDATE runs SET dismissed = ? WHERE key = ? AND state IN ('failed', 'missed') AND dismissed IS NULL"
        refusal = "only a failed or missed run can be dismissed, and only once"
        return [
            self._noted(tx, actor, "dismiss", run, None if tx.execute(sql, tx.now, run.key) else refusal)
            for run in found
        ]

    @writes
    def retry(
        self, tx: Transaction, actor: str, found: Sequence[tuple[RunRecord, Mapping[str, RunFile | str]]]
    ) -> list[str | None]:
        """With each run come those of its files that have left their source: as they are now, or why they are lost."""
        return [self._noted(tx, actor, "retry", run, self._retry(tx, run, moved)) for run, moved in found]

    @reads
    def is_paused(self, tx: Transaction, source: int) -> bool:
        return bool(tx.row("SELECT 1 FROM sources WHERE key = ? AND mode = 'paused'", source))

    @reads
    def any_pending(self, tx: Transaction) -> bool:
        return bool(tx.row("SELECT 1 FROM commands WHERE pending = 1 AND instance = ?", self.database.instance))

    @writes
    def take(self, tx: Transaction) -> News:
        instance = self.database.instance
        pending = "pending = 1 AND instance = ?"
        verbs = tx.rows(
            f"SELECT verb, trigger_name FROM commands WHERE {pending} AND run_id IS NULL ORDER BY key", instance
        )
        if tx.execute(f"UPDATE commands SET pending = 0 WHERE {pending}", instance):
            for verb in verbs or [()]:
                tx.tell("steered", *verb)
        # Another process may have made runs ready.
        self.claims.seek(tx, self.listeners.jobs)
        tx.then(self.listeners.delayed)
        modes = tx.rows("SELECT trigger_name, mode FROM sources WHERE instance = ? AND mode IS NOT NULL", instance)
        cancelling = tx.rows(
            "SELECT key FROM runs WHERE ended IS NULL AND instance = ? AND state = 'running' AND cancelling = 1",
            instance,
        )
        return News(verbs, dict(modes), [key for (key,) in cancelling])

    def _record(self, tx: Transaction, actor: str, verb: str, trigger: str, run_id: str | None = None) -> None:
        tx.execute(
            "INSERT INTO commands (instance, time, actor, verb, trigger_name, run_id) VALUES (?, ?, ?, ?, ?, ?)",
            *(self.database.instance, tx.now, names.printable(actor), verb, trigger, run_id),
        )

    def _noted(self, tx: Transaction, actor: str, verb: str, run: RunRecord, refusal: str | None) -> str | None:
        if refusal is None:
            self._record(tx, actor, verb, run.trigger, run.id)
        return refusal

    def _cancel(self, tx: Transaction, record: RunRecord) -> str | None:
        state, ended = tx.row("SELECT state, ended FROM runs WHERE key = ?", record.key) or ("been pruned", 1)
        if ended:
            return f"it has ended already: {state}"
        if state == "running" or tx.row("SELECT 1 FROM intents WHERE firing = ?", record.firing):
            # It ends when its job has, or when its files have reached the working folder.
            tx.execute(
                """UPDATE runs SET cancelling = 1, room = 0, not_before = 0,
                state = CASE WHEN state IN ('gathering', 'delayed') THEN 'waiting' ELSE state END WHERE key = ?""",
                record.key,
            )
            return None
        (run,) = load(tx, "key = ?", record.key)
        tx.execute(
            "UPDATE runs SET state = 'cancelled', room = 0, reason = NULL, ended = ? WHERE key = ?", tx.now, run.key
        )
        releasing.hand_back(tx, self.firings, [(run, None)])
        self.firings.offer_batch(tx, run.source)
        tx.then(self.listeners.cancelled, run)
        return None

    def _retry(self, tx: Transaction, run: RunRecord, moved: Mapping[str, RunFile | str]) -> str | None:
        state, reason = tx.row("SELECT state, reason FROM runs WHERE key = ?", run.key) or ("pruned", None)
        if state == "delayed" or (state == "held" and reason == HELD_RESTART):
            tx.execute("UPDATE runs SET state = 'waiting', not_before = 0, reason = NULL WHERE key = ?", run.key)
            return None
        if state not in ("failed", "cancelled"):
            return (
                f"it is held, because {reason}"
                if state == "held"
                else f"only a failed, cancelled or held run can be retried, and this one is {state}"
            )
        if "problem" in run.detail:
            return "its set was incomplete; deliver the whole set again"
        if tx.row("SELECT 1 FROM intents WHERE firing = ?", run.firing):
            return "its files are still being disposed of; try again in a moment"
        files = [each.file for each in run.files if not each.withdrawn and each.file.role != "matched"]
        # The files in a folder go where it goes.
        sought = [file for file in files if not (file.role == "inside" and file.lead in moved)]
        paths = [names.to_bytes(file.relative) for file in sought]
        held = list(zip(sought, paths, rows.get_many(tx, run.source, paths), strict=True))
        lost: dict[str, str] = {}
        for file, _, row in held:
            present = moved.get(file.relative)
            if why := self._lost_since_move(tx, run, file, present) if present else _lost_in_place(file, row):
                lost.setdefault(file.lead or file.relative, why)
        if lost and len(lost) == sum(file.is_lead for file in files):
            return next(iter(lost.values()))

        # The other files of a batch still run.
        tx.execute_many(
            f"UPDATE files SET withdrawn = 'vanished' WHERE {rows.OF_FIRING}",
            [(run.firing, run.source, names.to_bytes(f.relative)) for f in files if (f.lead or f.relative) in lost],
        )
        blocked, in_place = 0, []
        for file, path, row in (each for each in held if (each[0].lead or each[0].relative) not in lost):
            if isinstance(present := moved.get(file.relative), RunFile):
                blocked += self._take_back(tx, run, present)
            elif file.event == "deleted":
                in_place.append((path, Row(*file.given, gone=True, firing=run.firing)))
            elif row:
                in_place.append((path, row._replace(firing=run.firing)))
        rows.put_many(tx, run.source, in_place)
        # A control file may have been mended.
        detail = {key: value for key, value in run.detail.items() if key != "params"}
        tx.execute(
            """UPDATE runs SET state = 'waiting', ended = NULL, reason = NULL, obstructed = NULL, not_before = 0,
            room = 0, failures = 0, interrupted = 0, cancelling = 0, dismissed = NULL,
            blocked = ?, detail = ? WHERE key = ?""",
            *(blocked, json.dumps(detail) if detail else None, run.key),
        )
        return None

    def _lost_since_move(self, tx: Transaction, run: RunRecord, file: RunFile, present: RunFile | str) -> str | None:
        """Why the run can't have a file that has left its place in the source."""
        if isinstance(present, str):
            return present
        place = f"{present.root}/{present.present}".rstrip("/")
        later = tx.rows(
            """SELECT location, root, claimed_as FROM files INDEXED BY files_by_path
            WHERE path = ? AND firing > ? AND coalesce(location, root) IS NOT NULL""",
            *(names.to_bytes(file.relative), run.firing),
        )
        if names.to_bytes(place) in {location or (root + b"/" + name).rstrip(b"/") for location, root, name in later}:
            return f"{place} belongs to a later run"
        inside = names.relative_to(place, dated.root_of(run.url))
        row = rows.get(tx, run.source, names.to_bytes(inside)) if inside else None
        if row and not (row.own and Fingerprint(row.version, row.sha256).matches(Sight(*present.given))):
            return f"{place} has changed in its source; a new version has its own run"
        return None

    def _take_back(self, tx: Transaction, run: RunRecord, file: RunFile) -> bool:
        """Treat the file as claimed where it lies. Says whether the run must wait for a later one of that path."""
        at = run.firing, run.source, names.to_bytes(file.relative)
        given: Fingerprint = file.given
        tx.execute(
            f"""UPDATE files SET root = ?, claimed_as = ?, version = ?, sha256 = ?, disposed = NULL, location = NULL
            WHERE {rows.OF_FIRING}""",
            *(*map(names.to_bytes, (file.root or "", file.present)), token(given.version), given.sha256, *at),
        )
        return file.is_lead and holdings.join_line(tx, at)


def _lost_in_place(file: RunFile, row: Row | None) -> str | None:
    """Why a run can't have again a file that it left in the source."""
    if file.event == "deleted":
        return f"{file.subject} has come back since it was deleted" if row else None
    is_same = row and (file.role == "folder" or file.given.matches(Sight(row.version, row.sha256)))
    if row and is_same and not (row.gone or row.torn) and row.firing is None:
        return None
    return f"{file.subject} has changed or gone since; a new version has its own run"
