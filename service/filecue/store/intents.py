"""The verbs of disposal. Each step is recorded before it is taken, so any crash can be resumed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.intents import Intent
from filecue.rules.values import Fingerprint, Row, Version
from filecue.store import rows
from filecue.store.database import Transaction, reads, writes
from filecue.store.firings import FiringVerbs

_AT_ONCE = 128


class Taken(NamedTuple):
    """The file is under its private name. `reserve` is the ledger row for its destination, if it needs one."""

    intent: Intent
    destination: str | None
    reserve: tuple[int, str] | None


class Retry(NamedTuple):
    intent: Intent
    delay: float
    reason: str
    # The file is known to be under its own name.
    untouched: bool = False


class Done(NamedTuple):
    intent: Intent
    # deleted or moved; left if the file had changed; gone if it was no longer there.
    outcome: str
    version: Version | None = None


Step = Taken | Retry | Done


class Intents(FiringVerbs):
    @writes
    def claim(self, tx: Transaction, source: int) -> tuple[list[Intent], float | None]:
        """Some intents that are due; if there are none, when the next one is."""
        found = tx.rows(
            """SELECT firing, path, id, run_id, kind, folder, created, state, destination, reason, version, sha256
            FROM intents JOIN files USING (firing, source, path)
            WHERE source = ? AND not_before <= ? ORDER BY not_before LIMIT ?""",
            *(source, tx.now, _AT_ONCE),
        )
        intents = []
        for firing, path, id_, run_id, kind, folder, created, state, destination, reason, version, sha256 in found:
            if state == "waiting":
                tx.execute(f"UPDATE intents SET state = 'taking' WHERE {rows.OF_FIRING}", firing, source, path)
            # The trigger may since have found the same content under new metadata.
            row = rows.get(tx, source, path)
            given = Fingerprint(row.version if row and row.firing == firing else Version.parse(version), sha256)
            intents.append(
                Intent(
                    *(firing, names.from_bytes(path), id_, run_id, kind),
                    *(folder and names.from_bytes(folder), created, given),
                    taken=state == "taken",
                    destination=destination and names.from_bytes(destination),
                    reason=reason,
                )
            )
        return intents, None if intents else tx.row("SELECT min(not_before) FROM intents WHERE source = ?", source)[0]

    @writes
    def advance(self, tx: Transaction, source: int, steps: Sequence[Step]) -> None:
        for step in steps:
            at = step.intent.firing, source, names.to_bytes(step.intent.path)
            if isinstance(step, Retry):
                self._retry(tx, at, step)
            elif isinstance(step, Taken):
                self._take(tx, at, step)
            else:
                self._finish(tx, at, step)

    def _retry(self, tx: Transaction, at: tuple[int, int, bytes], step: Retry) -> None:
        tx.execute(
            f"UPDATE intents SET not_before = ?, reason = ? WHERE {rows.OF_FIRING}",
            *(tx.now + step.delay, names.printable(step.reason), *at),
        )
        if step.untouched:
            tx.execute(f"UPDATE intents SET state = 'waiting' WHERE {rows.OF_FIRING}", *at)
            tx.then(self.listeners.on_look_again, at[1], step.intent.path)

    def _take(self, tx: Transaction, at: tuple[int, int, bytes], step: Taken) -> None:
        firing, source, path = at
        self._end_reservation(tx, at, None)
        rows.clear(tx, source, path, firing)
        tx.then(self.listeners.on_look_again, source, step.intent.path)
        reserved: tuple[int | None, bytes | None] = None, None
        if step.reserve:
            reserved = home, name = step.reserve[0], names.to_bytes(step.reserve[1])
            row = rows.get(tx, home, name)
            if row is None or row.firing is None:
                rows.put(tx, home, name, Row(*step.intent.given, own=True, firing=firing))
        tx.execute(
            f"""UPDATE intents SET state = 'taken', destination = ?, reserved_source = ?, reserved_path = ?
            WHERE {rows.OF_FIRING}""",
            *(step.destination and names.to_bytes(step.destination), *reserved, *at),
        )

    def _finish(self, tx: Transaction, at: tuple[int, int, bytes], step: Done) -> None:
        firing, source, path = at
        self._end_reservation(tx, at, step.version)
        if not step.intent.taken:
            row = rows.get(tx, source, path)
            if row and row.firing == firing:
                rows.put(
                    tx, source, path, row._replace(firing=None, gone=row.gone or step.outcome == "gone", torn=True)
                )
            tx.then(self.listeners.on_look_again, source, step.intent.path, "worked")
        self.firings.end_intent(tx, at, step.outcome, step.intent.destination if step.outcome == "moved" else None)

    def _end_reservation(self, tx: Transaction, at: tuple[int, int, bytes], published: Version | None) -> None:
        source, path = tx.row(f"SELECT reserved_source, reserved_path FROM intents WHERE {rows.OF_FIRING}", *at)
        row = rows.get(tx, source, path) if path else None
        if row and row.firing == at[0]:
            rows.put(tx, source, path, published and Row(published, row.sha256, own=True))
            tx.then(self.listeners.on_look_again, source, names.from_bytes(path))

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
        return bool(tx.row("SELECT 1 FROM intents WHERE source = ? AND state = 'taken'", source))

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
