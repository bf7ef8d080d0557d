"""The ledger's verbs: what triggers read, and how their verdicts are committed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from filecue.rules import names
from filecue.rules.changes import Withdraw, Write
from filecue.rules.values import Row, Version, token
from filecue.store import rows
from filecue.store.database import Transaction, reads, writes
from filecue.store.firings import Fired, FiringVerbs, Plan


class Decision(NamedTuple):
    path: str
    # The row on which the verdict rests. If it has changed since, the verdict is dropped.
    row: Row | None
    verdict: Write | Withdraw


class Mark(NamedTuple):
    """What has been learnt of a recorded file: that it was seen absent, notified absent, or torn."""

    path: str
    row: Row
    kind: Literal["seen", "notified", "torn"]


class Ledger(FiringVerbs):
    @reads
    def page(self, tx: Transaction, source: int, folder: str, shard: int | None) -> dict[str, str]:
        """The version token of each name in a folder, or in one shard of it. One that is gone or torn has ""."""
        first, last = (0, names.SHARDS) if shard is None else (shard, shard)
        found = tx.rows(
            """SELECT name, CASE WHEN gone = 1 OR torn = 1 THEN '' ELSE version END FROM ledger
            WHERE source = ? AND folder = ? AND shard BETWEEN ? AND ?""",
            *(source, names.to_bytes(folder), first, last),
        )
        return {names.from_bytes(name): version for name, version in found}

    @reads
    def rows(self, tx: Transaction, source: int, paths: Sequence[str]) -> list[Row | None]:
        return rows.get_many(tx, source, list(map(names.to_bytes, paths)))

    @reads
    def folders(self, tx: Transaction, source: int) -> dict[str, bool]:
        """Each folder that has rows, and whether it has too many to be read as one page."""
        found = tx.rows("SELECT folder, count(*) FROM ledger WHERE source = ? GROUP BY folder", source)
        return {names.from_bytes(folder): count > names.PAGE for folder, count in found}

    @reads
    def sample(self, tx: Transaction, source: int, under: str) -> dict[str, Version]:
        """Some of the files that are known to be in or below a folder."""
        folder = names.to_bytes(under)
        found = tx.rows(
            """SELECT folder, name, version FROM ledger WHERE source = ?1 AND folder >= ?2
            AND (length(?2) = 0 OR folder = ?2 OR (folder >= ?3 AND folder < ?4)) LIMIT 1000""",
            *(source, folder, folder + b"/", folder + b"0"),
        )
        return {
            names.join(names.from_bytes(parent), names.from_bytes(name)): Version.parse(version)
            for parent, name, version in found
        }

    @writes
    def record_existing(self, tx: Transaction, source: int, files: Sequence[tuple[str, Version]]) -> None:
        """Take these as done, with no run and no hash."""
        tx.for_rows(
            """INSERT INTO ledger (source, folder, shard, name, version) VALUES {rows}
            ON CONFLICT (source, folder, shard, name) DO UPDATE
            SET version = excluded.version, sha256 = NULL, gone = 0, torn = 0 WHERE firing IS NULL""",
            sorted((*rows.key(source, names.to_bytes(path)), token(version)) for path, version in files),
        )

    @writes
    def mark(self, tx: Transaction, source: int, marks: Sequence[Mark]) -> None:
        for relative, row, kind in marks:
            path = names.to_bytes(relative)
            present = rows.get(tx, source, path)
            if not present or present.version != row.version or (row.own and row.firing is not None):
                continue
            if kind == "torn":
                rows.put(tx, source, path, present._replace(torn=True))
            # A file that disposal has under its private name may yet be put back.
            elif kind == "notified" or self._intent_state(tx, source, path, present) != "taking":
                rows.put(tx, source, path, present._replace(gone=True))

    @writes
    def commit(self, tx: Transaction, plan: Plan, decisions: Sequence[Decision], *, last: bool) -> list[bool]:
        """Write rows and runs together. Says of each decision whether it took effect.

        `last` says that the wave is complete, so its batch may run.
        """
        paths = [names.to_bytes(decision.path) for decision in decisions]
        applied, fired, recorded = [], [], []
        for path, present, (relative, row, verdict) in zip(
            paths, rows.get_many(tx, plan.source, paths), decisions, strict=True
        ):
            applied.append(present == row)
            if present != row:
                tx.then(self.listeners.on_look_again, plan.source, relative)
            elif isinstance(verdict, Withdraw):
                assert row
                applied[-1] = self._withdraw(tx, plan.source, path, row, verdict.outcome)
            elif verdict.event and verdict.row:
                fired.append(Fired(path, verdict.event, verdict.row, row))
            elif verdict.row != row:
                recorded.append((path, verdict.row))
        rows.put_many(tx, plan.source, recorded)
        self.firings.fire(tx, plan, fired)
        if last and plan.batching:
            self.firings.offer_batch(tx, plan.source)
        return applied

    def _withdraw(self, tx: Transaction, source: int, path: bytes, row: Row, outcome: str) -> bool:
        """Free the path of its firing, unless a job or disposal is at work on it."""
        assert row.firing is not None
        at = row.firing, source, path
        if self._intent_state(tx, source, path, row) == "waiting":
            (run_id,) = tx.row(f"SELECT run_id FROM intents WHERE {rows.OF_FIRING}", *at)
            tx.then(self.listeners.called_off[source], names.from_bytes(path), run_id)
            self.firings.end_intent(tx, at, "left", None)
            # Torn, so that the file isn't stranded if it goes back to the version that was never disposed of.
            rows.put(tx, source, path, row._replace(firing=None, torn=True))
            tx.then(self.listeners.on_look_again, source, names.from_bytes(path))
            return True
        run = tx.row("SELECT state FROM runs WHERE firing = ? AND ended IS NULL AND state <> 'running'", row.firing)
        # A deletion has happened whatever came after it, so its run goes first, unless that may be never.
        if run and (
            (run[0] == "held" and outcome == "superseded")
            or tx.row(f"SELECT 1 FROM files WHERE {rows.OF_FIRING} AND event <> 'deleted'", *at)
        ):
            self.firings.withdraw(tx, row.firing, source, path, outcome)
            return True
        return False

    def _intent_state(self, tx: Transaction, source: int, path: bytes, row: Row) -> str | None:
        if row.firing is None:
            return None
        found = tx.row(f"SELECT state FROM intents WHERE {rows.OF_FIRING}", row.firing, source, path)
        return str(found[0]) if found else None
