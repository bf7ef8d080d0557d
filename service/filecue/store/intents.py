"""The verbs of claims and disposal. Each step is recorded before it is taken, so any crash can be resumed."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from filecue.rules import delays, names, places
from filecue.rules.intents import Intent, Lingering, PutBack
from filecue.rules.runs import RunFile
from filecue.rules.values import Fingerprint, Row, token
from filecue.store import holdings, lingering, parting, releasing, rows
from filecue.store.database import Transaction, reads, writes
from filecue.store.firings import FiringVerbs
from filecue.store.holdings import At
from filecue.store.releasing import FORGET_KEPT

_AT_ONCE = 128
# The intents of one path go in the order of their firings, and those of one set by their turns.
# OFFSET keeps PostgreSQL from making the first test a join, which would read all of the source's for each.
_IN_TURN = """intents.source = ?1
    AND NOT EXISTS (SELECT 1 FROM intents AS other INDEXED BY intents_of_path WHERE other.source = ?1
        AND other.path = intents.path AND other.claim = intents.claim AND other.firing < intents.firing
        LIMIT 1 OFFSET 0)
    AND NOT EXISTS (SELECT 1 FROM intents AS other INDEXED BY intents_of_set WHERE other.firing = intents.firing
        AND other.lead = intents.lead AND other.turn < intents.turn)"""


class Placed(NamedTuple):
    """A claim's set goes into this subfolder of the working folder; "" is the folder itself."""

    intent: Intent
    under: str


class Taken(NamedTuple):
    """The file is under its private name. `reserve` is the ledger row for its destination, if it needs one."""

    intent: Intent
    destination: str | None
    reserve: tuple[int, str] | None
    # Its writers can't be seen, so it will still be looked at after its disposal.
    lingers: bool = False


class Retry(NamedTuple):
    intent: Intent
    delay: float
    reason: str
    # The file is known to be under its own name.
    untouched: bool = False
    put_back: PutBack | None = None


class Done(NamedTuple):
    intent: Intent
    # deleted or moved; left if the file had changed; gone if it was no longer there.
    outcome: str
    # The file as it is at its destination.
    published: Fingerprint | None = None
    # What is still to be looked at, and the wall time of the first look.
    lingering: Lingering | None = None
    first_look: float = 0.0
    # It was aside, and its hidden folder is still there.
    leaves_hidden_folder: bool = False


Step = Placed | Taken | Retry | Done


class Intents(FiringVerbs):
    @writes
    def take_due(self, tx: Transaction, source: int, most: int = _AT_ONCE) -> tuple[list[Intent], float | None]:
        """Some intents that are due; if there are none, when the next one is."""
        # Only a clock that has been set back makes a wait this long.
        latest = tx.now + 2 * delays.LONGEST_RETRY
        tx.execute("UPDATE intents SET not_before = 0 WHERE source = ? AND not_before > ?", source, latest)
        found = tx.rows(
            f"""SELECT firing, id, run_id, kind, folder, created, state, destination, reason, claim, under, undo,
                lingers, in_doubt, {holdings.COLUMNS}
            FROM intents INDEXED BY intents_due CROSS JOIN files USING (firing, source, path)
            WHERE {_IN_TURN} AND not_before <= ?2 ORDER BY not_before LIMIT ?3""",
            *(source, tx.now, most),
        )
        if found:
            paths = [row[-holdings.WIDTH] for row in found]
            tx.execute_many(
                f"UPDATE intents SET state = 'taking' WHERE {rows.OF_FIRING}",
                [(row[0], source, path) for row, path in zip(found, paths, strict=True) if row[6] == "waiting"],
            )
            present = rows.get_many(tx, source, paths)
            return [self._intent(tx, source, *each) for each in zip(found, present, strict=True)], None
        upcoming = tx.row(
            f"SELECT not_before FROM intents WHERE {_IN_TURN} AND not_before >= 0 ORDER BY not_before LIMIT 1", source
        )
        return [], upcoming and upcoming[0]

    def _intent(self, tx: Transaction, source: int, found: Sequence[Any], row: Row | None) -> Intent:
        firing, id_, run_id, kind, folder, created, state, destination, reason, claim, under, undo, *rest = found
        lingers, in_doubt, *held = rest
        file, at = holdings.parse(*held), (firing, source, held[0])
        # The trigger may since have found the same content under new metadata.
        if row and row.firing == firing and file.role != "folder" and not file.is_claimed:
            file = file._replace(given=file.given._replace(version=row.version))
        if kind == "delete" and in_doubt:
            # Its end may be the sender's, which no job has read.
            kind = "timestamp"
        intent = Intent(
            *(firing, file, id_, run_id, kind, folder and names.from_bytes(folder), created, state == "taken"),
            *(destination and names.from_bytes(destination), reason, bool(claim)),
            under=under,
            undo=bool(undo),
            lingers=bool(lingers),
        )
        if state != "placing":
            return intent
        kept = tx.rows(
            "SELECT root, claimed_as, version FROM kept WHERE source = ? AND path = ?",
            source,
            names.to_bytes(file.shown),
        )
        return intent._replace(
            unplaced=[
                names.from_bytes(path)[file.dated :] for path, role in holdings.set_of(tx, at) if role != "inside"
            ],
            replaces=[
                holdings.parse(names.to_bytes(file.shown), "created", version, None, None, None, root, name)
                for root, name, version in kept
            ],
        )

    @writes
    def advance(self, tx: Transaction, source: int, steps: Sequence[Step]) -> None:
        """What most steps have in common is written for all at once: on PostgreSQL each statement is a round trip."""
        placed = [((step.intent.firing, source, names.to_bytes(step.intent.file.relative)), step) for step in steps]
        self._end_reservations(tx, [(at, step) for at, step in placed if isinstance(step, Taken | Done)])
        self._take(tx, [(at, step) for at, step in placed if isinstance(step, Taken)])
        ended: list[tuple[At, str | None, str | None]] = []
        for at, step in placed:
            if isinstance(step, Placed):
                self._place(tx, at, step)
            elif isinstance(step, Retry):
                self._retry(tx, at, step)
            elif isinstance(step, Done) and step.intent.claim:
                self._finish_claim(tx, at, step)
            elif isinstance(step, Done) and step.intent.kind == "return":
                self._finish_return(tx, at, step)
                ended.append((at, None if step.outcome == "moved" else step.outcome, None))
            elif isinstance(step, Done):
                self._leave_in_place(tx, at, step)
                ended.append((at, step.outcome, step.intent.destination if step.outcome == "moved" else None))
        releasing.end_intents(tx, ended)
        self._linger(tx, source, [step for step in steps if isinstance(step, Done)])

    def _linger(self, tx: Transaction, source: int, steps: Sequence[Done]) -> None:
        published = [step.intent.published_as for step in steps if step.outcome == "moved"]
        lingering.forget_places(tx, published)
        for step in steps:
            if step.lingering:
                lingering.add(tx, source, [step.lingering], step.first_look)

    def _finish_return(self, tx: Transaction, at: At, step: Done) -> None:
        """Give the ledger rows of a file that was aside back to its trigger, so that it counts as done."""
        firing, source, path = at
        file = step.intent.file
        is_back = step.outcome == "moved"
        present = step.published or file.given
        for member, row in [(path, rows.get(tx, source, path)), *self._rows_inside(tx, at, file)]:
            if not row or row.firing != firing:
                continue
            row = row._replace(own=False, gone=not is_back, torn=False, firing=None)
            if is_back and file.role != "folder":
                row = row._replace(version=present.version, sha256=present.sha256)
            rows.put(tx, source, member, row)
            self.listeners.on_look_again(tx, source, names.from_bytes(member))

    def _place(self, tx: Transaction, at: At, step: Placed) -> None:
        tx.execute_many(
            FORGET_KEPT,
            [
                (at[1], *map(names.to_bytes, (old.relative, old.root or "", old.present)))
                for old in step.intent.replaces
            ],
        )
        paths, under = [path for path, _ in holdings.set_of(tx, at)], step.under
        if step.intent.unplaced[1:] and any(self._is_promised(tx, step.intent, path) for path in paths):
            under = step.intent.own_subfolder
        tx.execute_many(
            f"UPDATE intents SET state = 'waiting', turn = 0, under = ? WHERE {rows.OF_FIRING}",
            [(under, *at[:2], path) for path in paths],
        )

    def _is_promised(self, tx: Transaction, intent: Intent, path: bytes) -> bool:
        """Whether another claim, of any source, is on its way to this path in the working folder."""
        sql = """SELECT 1 FROM sources CROSS JOIN intents INDEXED BY intents_of_path ON intents.source = sources.key
            WHERE path = ? AND claim = 1 AND folder = ? AND firing <> ? AND under = '' AND undo = 0 AND turn >= 0
            AND NOT EXISTS (SELECT 1 FROM intents AS other INDEXED BY intents_of_set
                WHERE other.firing = intents.firing AND other.lead = intents.lead AND other.turn < 0)"""
        return bool(tx.row(sql, path, names.to_bytes(intent.folder or ""), intent.firing))

    def _retry(self, tx: Transaction, at: At, step: Retry) -> None:
        tx.execute(
            f"UPDATE intents SET not_before = ?, reason = ? WHERE {rows.OF_FIRING}",
            *(tx.now + step.delay, names.printable(step.reason) or None, *at),
        )
        if step.put_back:
            self._undo_take(tx, at, step, step.put_back)
        if step.untouched:
            tx.execute(f"UPDATE intents SET state = 'waiting' WHERE {rows.OF_FIRING}", *at)
            self._look_again(tx, at[1], step.intent.file)

    def _undo_take(self, tx: Transaction, at: At, step: Retry, back: PutBack) -> None:
        """Give a file that has been put back its ledger rows again, so that it doesn't count as a new one."""
        (firing, source, path), file = at, step.intent.file
        self._end_reservations(tx, [(at, step)])
        tx.execute(
            f"""UPDATE intents SET destination = NULL, reserved_source = NULL, reserved_path = NULL,
            turn = CASE WHEN claim = 1 THEN 0 ELSE turn END WHERE {rows.OF_FIRING}""",
            *at,
        )
        version, sha256 = back.given
        tx.execute(f"UPDATE files SET version = ?, sha256 = ? WHERE {rows.OF_FIRING}", token(version), sha256, *at)
        if file.is_claimed:
            return
        inside = [member for member, role in holdings.set_of(tx, at) if role == "inside" and file.role == "folder"]
        for member in (path, *inside):
            present = back.versions.get(names.from_bytes(member))
            if present and rows.get(tx, source, member) is None:
                holder = firing if member == path or step.intent.claim else None
                rows.put(tx, source, member, Row(present, None if file.role == "folder" else sha256, firing=holder))

    def _take(self, tx: Transaction, taken: Sequence[tuple[At, Taken]]) -> None:
        for at, step in taken:
            if step.intent.kind == "return" and not _goes_home(step):
                # A later delivery has its name, so from now on it is one of the trigger's own files.
                tx.execute(f"UPDATE intents SET kind = 'timestamp' WHERE {rows.OF_FIRING}", *at)
        rows.clear(tx, [at for at, step in taken if not _goes_home(step)])
        # No file of a set reaches the working folder until all have been taken.
        tx.execute_many(
            f"""UPDATE intents SET state = 'taken', destination = ?, reserved_source = ?, reserved_path = ?,
            lingers = lingers | ?, reason = NULL, turn = CASE WHEN claim = 1 THEN 1 ELSE turn END
            WHERE {rows.OF_FIRING}""",
            [
                (
                    step.destination and names.to_bytes(step.destination),
                    *self._move_rows(tx, at, step),
                    int(step.lingers),
                    *at,
                )
                for at, step in taken
            ],
        )

    def _move_rows(self, tx: Transaction, at: At, step: Taken) -> tuple[int | None, bytes | None]:
        """Drop those of a folder's files, and reserve the destination's. Returns its source and path."""
        (firing, source, _), intent = at, step.intent
        if _goes_home(step):
            return None, None
        for inside, held in self._rows_inside(tx, at, intent.file):
            if held.firing == firing or not (held.firing or intent.file.is_aside):
                rows.put(tx, source, inside, None)
        if intent.kind == "return" or not intent.file.is_claimed:
            self.listeners.on_look_again(tx, source, intent.file.relative)
        reserved: tuple[int | None, bytes | None] = None, None
        if step.reserve:
            reserved = home, name = step.reserve[0], names.to_bytes(step.reserve[1])
            row = rows.get(tx, home, name)
            if row is None or row.firing is None:
                rows.put(tx, home, name, Row(*intent.given, own=True, firing=firing))
        return reserved

    def _finish_claim(self, tx: Transaction, at: At, step: Done) -> None:
        intent = step.intent
        (undo,) = tx.row(f"SELECT undo FROM intents WHERE {rows.OF_FIRING}", *at)
        tx.execute(f"DELETE FROM intents WHERE {rows.OF_FIRING}", *at)
        if undo:
            return self._look_again(tx, at[1], intent.file)
        self.firings.unblock(tx, intent.firing)
        if step.outcome != "moved":
            return releasing.withdraw(tx, self.firings, *at, "vanished" if step.outcome == "gone" else "superseded")
        name = names.split(intent.destination or "")[1]
        claimed_as = names.join(names.split(intent.keeps)[0], name) + "/" * intent.is_folder
        # Another file system may keep times less exactly.
        version, digest = step.published or intent.given
        # So a blank control file that its job touches is still the same. A server's 0 may be understated.
        if not (digest or version.size or places.url(intent.folder or "")):
            digest = hashlib.sha256().hexdigest()
        place = names.to_bytes(intent.folder or ""), names.to_bytes(claimed_as)
        tx.execute(
            f"UPDATE files SET root = ?, claimed_as = ?, version = ?, sha256 = ? WHERE {rows.OF_FIRING}",
            *(*place, token(version), digest, *at),
        )
        # The name was free, so a kept file that had it has been taken away. This one must not pass for it.
        tx.execute(
            "DELETE FROM kept WHERE source IN (SELECT key FROM sources) AND path = ? AND root = ? AND claimed_as = ?",
            *(names.to_bytes(intent.file.shown), *place),
        )
        return None

    def _leave_in_place(self, tx: Transaction, at: At, step: Done) -> None:
        """A file that disposal never took goes back to its trigger."""
        firing, source, path = at
        file = step.intent.file
        if not (step.intent.taken or file.is_claimed):
            row = rows.get(tx, source, path)
            if row and row.firing == firing:
                gone = row.gone or step.outcome == "gone"
                rows.put(tx, source, path, row._replace(firing=None, gone=gone, torn=True))
            for inside, row in self._rows_inside(tx, at, file):
                rows.put(tx, source, inside, row._replace(torn=True))
                self.listeners.on_look_again(tx, source, names.from_bytes(inside), "worked")
            self.listeners.on_look_again(tx, source, file.relative, "worked")

    def _rows_inside(self, tx: Transaction, at: At, file: RunFile) -> list[tuple[bytes, Row]]:
        if file.role != "folder" or file.root:
            return []
        paths = [path for path, role in holdings.set_of(tx, at) if role == "inside"]
        return [(path, row) for path, row in zip(paths, rows.get_many(tx, at[1], paths), strict=True) if row]

    def _look_again(self, tx: Transaction, source: int, file: RunFile) -> None:
        if not file.is_claimed:
            self.listeners.on_look_again(tx, source, file.relative)

    def _end_reservations(self, tx: Transaction, steps: Sequence[tuple[At, Step]]) -> None:
        reserved = tx.for_rows(
            """SELECT column1, reserved_source, reserved_path FROM (VALUES {rows}) AS given CROSS JOIN intents
            WHERE firing = column2 AND source = column3 AND path = column4 AND reserved_path IS NOT NULL""",
            [(number, *at) for number, (at, _) in enumerate(steps)],
        )
        for number, source, path in reserved:
            (firing, _, _), step = steps[number]
            row, published = rows.get(tx, source, path), step.published if isinstance(step, Done) else None
            if row and row.firing == firing:
                rows.put(tx, source, path, published and Row(published.version, row.sha256, own=True))
                self.listeners.on_look_again(tx, source, names.from_bytes(path))

    @writes
    def part_batches(self, tx: Transaction, source: int) -> None:
        """When claims have been put off, and none is due."""
        parting.part_stuck_batches(tx, self.firings, source)

    @writes
    def hasten(self, tx: Transaction) -> None:
        """Make every open intent due."""
        tx.execute(
            "UPDATE intents SET not_before = 0 WHERE source IN (SELECT key FROM sources WHERE instance = ?)",
            self.database.instance,
        )

    @reads
    def any_taken(self, tx: Transaction, source: int) -> bool:
        """Whether a file waits in this source under its private name, and so has no ledger row."""
        sql = """SELECT 1 FROM intents JOIN files USING (firing, source, path)
            WHERE source = ? AND (state = 'taken' OR claimed_as IS NOT NULL) AND root IS NULL"""
        return bool(tx.row(sql, source))

    @reads
    def target_mounts(self, tx: Transaction, source: int) -> frozenset[str]:
        found = tx.rows("SELECT point FROM target_mounts WHERE source = ?", source)
        return frozenset(names.from_bytes(point) for (point,) in found)

    @writes
    def remember_target_mounts(self, tx: Transaction, source: int, points: Iterable[str]) -> None:
        tx.execute_many(
            "INSERT INTO target_mounts (source, point) VALUES (?, ?) ON CONFLICT DO NOTHING",
            [(source, names.to_bytes(point)) for point in points],
        )

    @reads
    def open_among(self, tx: Transaction, source: int, intents: Sequence[Intent]) -> set[str]:
        """The ids of those that have not ended."""
        sql = f"SELECT id FROM intents WHERE {rows.OF_FIRING}"
        found = (tx.row(sql, each.firing, source, names.to_bytes(each.file.relative)) for each in intents)
        return {row[0] for row in found if row}


def _goes_home(step: Taken) -> bool:
    """Say whether a file that was aside gets the path back under which it arrived."""
    intent = step.intent
    return intent.kind == "return" and names.split(step.destination or "")[1] == next(intent.final_names())
