"""The ledger's verbs: what triggers read, and how their verdicts are committed."""

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Literal, NamedTuple

from pydantic_core import from_json

from filecue.rules import names
from filecue.rules.changes import Withdraw, Write
from filecue.rules.runs import KEPT_RESULT, kept_whereabouts
from filecue.rules.values import Event, Fingerprint, Row, Triple, Version, token
from filecue.store import arrivals, holdings, releasing, rows
from filecue.store.database import Transaction, among, reads, replacing, writes
from filecue.store.details import parse_detail
from filecue.store.firings import FiringVerbs, Plan
from filecue.store.taking import Fired, fire

# A read of pages ends once it has this many, so that it keeps no other read waiting.
ROWS_AT_ONCE = 2000
# The row of a file that has been taken aside is `own` too, and `gone`.
_OWN = "own = 1 AND gone = 0"


class Decision(NamedTuple):
    path: str
    # The row on which the verdict rests. If it has changed since, the verdict is dropped.
    row: Row | None
    verdict: Write | Withdraw
    # The rest of its set, which takes effect with it or not at all.
    companions: Sequence["Decision"] = ()
    # It is the marker of a folder, which is like this.
    folder: Fingerprint | None = None
    # Why the set fails.
    problem: str | None = None
    # The wall time at which it came, if it counts towards a deadline.
    arrived: float | None = None


class Mark(NamedTuple):
    """What has been learnt of a recorded file: that it was seen absent, notified absent, or torn."""

    path: str
    row: Row
    kind: Literal["seen", "notified", "torn"]


def _lasting(version: Version) -> str:
    """Without the ctime, which a `chown` at each start of a pod would move."""
    return token((version.size, version.mtime, 0))


def _fired(decision: Decision, event: Event) -> Fired:
    path, before, verdict, companions, folder, problem, _ = decision
    assert isinstance(verdict, Write)
    assert verdict.row
    members = [_fired(each, getattr(each.verdict, "event", None) or "modified") for each in companions]
    return Fired(names.to_bytes(path), event, verdict.row, before, members, folder, problem)


def _page(tx: Transaction, source: int, folder: str, shard: int | None) -> dict[str, Triple]:
    first, last = (0, names.SHARDS) if shard is None else (shard, shard)
    # As one row, since fetching each would give up the GIL and take it again.
    joined, tokens = tx.row(
        """SELECT CAST(group_concat(name, '/') AS BLOB),
            group_concat(CASE WHEN gone = 1 OR torn = 1 THEN '-2 0 0' ELSE version END, ' ')
        FROM ledger WHERE source = ? AND folder = ? AND shard BETWEEN ? AND ?""",
        *(source, names.to_bytes(folder), first, last),
    )
    if not tokens:
        return {}
    # Five times as fast as `int`.
    numbers = iter(from_json(f"[{tokens.replace(' ', ',')}]"))
    return dict(zip(names.from_bytes(joined).split("/"), zip(numbers, numbers, numbers, strict=True), strict=True))


class Ledger(FiringVerbs):
    @reads
    def page(self, tx: Transaction, source: int, folder: str, shard: int | None) -> dict[str, Triple]:
        """The version of each name in a folder, or in one shard of it. If gone or torn, it has one that no file has."""
        return _page(tx, source, folder, shard)

    @reads
    def pages(self, tx: Transaction, source: int, wanted: Sequence[tuple[str, int | None]]) -> list[dict[str, Triple]]:
        """The first of these pages, and as many of the next as is quick."""
        pages, count = [], 0
        for folder, shard in wanted:
            pages.append(_page(tx, source, folder, shard))
            count += len(pages[-1])
            if count >= ROWS_AT_ONCE:
                break
        return pages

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
            """SELECT folder, name, version, CASE WHEN own = 1 AND gone = 1 THEN firing END FROM ledger
            WHERE source = ?1 AND folder >= ?2
            AND (length(?2) = 0 OR folder = ?2 OR (folder >= ?3 AND folder < ?4)) LIMIT 1000""",
            *(source, folder, folder + b"/", folder + b"0"),
        )
        known = {}
        for parent, name, version, aside_for in found:
            path = names.join(names.from_bytes(parent), names.from_bytes(name))
            if aside_for:
                path = holdings.path_aside(tx, (aside_for, source, names.to_bytes(path)))
            known[path] = Version.parse(version)
        return known

    @reads
    def own_files(self, tx: Transaction, source: int) -> dict[str, set[str]]:
        """By folder, the names of the files that the trigger's own disposal has put there."""
        found: dict[str, set[str]] = {}
        for folder, name in tx.rows(f"SELECT folder, name FROM ledger WHERE source = ? AND {_OWN}", source):
            found.setdefault(names.from_bytes(folder), set()).add(names.from_bytes(name))
        return found

    @reads
    def has_own(self, tx: Transaction, source: int, folders: Collection[str]) -> bool:
        """Whether the trigger's own disposal has put a file into one of these folders."""
        sql = f"SELECT 1 FROM ledger WHERE source = ? AND {_OWN} AND folder IN ({among(folders)})"
        return bool(tx.row(sql, source, *map(names.to_bytes, folders)))

    @reads
    def has_open(self, tx: Transaction, source: int, under: str) -> bool:
        """Whether a firing holds a file in or below a subfolder."""
        folder, sql = names.to_bytes(under), "SELECT 1 FROM ledger WHERE source = ? AND firing IS NOT NULL AND"
        return bool(
            tx.row(f"{sql} folder = ? LIMIT 1", source, folder)
            or tx.row(f"{sql} folder >= ? AND folder < ? LIMIT 1", source, folder + b"/", folder + b"0")
        )

    @reads
    def last_folder(self, tx: Transaction, source: int, marker: str) -> Fingerprint | None:
        """The marker's folder as its latest firing had it."""
        found = tx.row(
            """SELECT version, sha256 FROM files WHERE path = ? AND source = ? AND role = 'folder'
            AND withdrawn IS NULL ORDER BY firing DESC LIMIT 1""",
            *(names.to_bytes(marker), source),
        )
        return Fingerprint(Version.parse(found[0]), found[1]) if found else None

    @reads
    def former_units(self, tx: Transaction, source: int, folders: Sequence[str]) -> list[str]:
        """Return those of these subfolders that a firing has had as its folder."""

        def was_unit(folder: bytes) -> bool:
            markers = tx.rows(
                """SELECT DISTINCT path FROM files INDEXED BY files_by_path
                WHERE path > ? AND path < ? AND source = ? AND role = 'folder' AND withdrawn IS NULL""",
                *(folder + b"/", folder + b"0", source),
            )
            return any(marker.rpartition(b"/")[0] == folder for (marker,) in markers)

        return [folder for folder in folders if was_unit(names.to_bytes(folder))]

    @writes
    def waiting_since(self, tx: Transaction, source: int, files: Sequence[tuple[str, Version]]) -> list[float]:
        """When each of these versions was first found to be waiting for its set, in wall time."""
        times = []
        for path, version in files:
            at = source, names.to_bytes(path)
            found = tx.row(
                "SELECT since FROM incomplete WHERE source = ? AND path = ? AND version = ?", *at, _lasting(version)
            )
            if not found:
                sql = f"INSERT INTO incomplete VALUES (?, ?, ?, ?) {replacing('source, path', 'version since')}"
                tx.execute(sql, *at, _lasting(version), tx.now)
            times.append(found[0] if found else tx.now)
        return times

    @reads
    def waiting(self, tx: Transaction, source: int) -> list[str]:
        return [names.from_bytes(path) for (path,) in tx.rows("SELECT path FROM incomplete WHERE source = ?", source)]

    @writes
    def end_waits(self, tx: Transaction, source: int, paths: Sequence[str]) -> None:
        sql = "DELETE FROM incomplete WHERE source = ? AND path = ?"
        tx.execute_many(sql, [(source, names.to_bytes(path)) for path in paths])

    @writes
    def record_existing(self, tx: Transaction, source: int, files: Sequence[tuple[str, Triple]]) -> None:
        """Take these as done, with no run and no hash."""
        tx.for_rows(
            """INSERT INTO ledger (source, folder, shard, name, version) VALUES {rows}
            ON CONFLICT (source, folder, shard, name) DO UPDATE
            SET version = excluded.version, sha256 = NULL, gone = 0, torn = 0 WHERE ledger.firing IS NULL""",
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
            elif kind == "notified" or self._intent(tx, source, path, present)[0] != "taking":
                rows.put(tx, source, path, present._replace(gone=True))

    @writes
    def commit(self, tx: Transaction, plan: Plan, decisions: Sequence[Decision], *, last: bool) -> list[bool]:
        """Write rows and runs together. Says of each decision whether it took effect.

        `last` says that the wave is complete, so its batch may run.
        """
        paths = [each.path for decision in decisions for each in (decision, *decision.companions)]
        present = dict(zip(paths, rows.get_many(tx, plan.source, list(map(names.to_bytes, paths))), strict=True))
        applied, fired, recorded = [], [], []
        for decision in decisions:
            members, verdict = (decision, *decision.companions), decision.verdict
            applied.append(all(present[each.path] == each.row for each in members))
            if not applied[-1]:
                for each in members:
                    self.listeners.on_look_again(tx, plan.source, each.path)
            elif isinstance(verdict, Withdraw):
                assert decision.row
                applied[-1] = self._withdraw(tx, plan.source, names.to_bytes(decision.path), decision.row, verdict)
            elif verdict.event and verdict.row:
                fired.append(_fired(decision, verdict.event))
            else:
                recorded += [
                    (names.to_bytes(each.path), each.verdict.row)
                    for each in members
                    if isinstance(each.verdict, Write) and each.verdict.row != each.row
                ]
        rows.put_many(tx, plan.source, recorded)
        fire(tx, self.firings, plan, fired)
        for decision in compress(decisions, applied) if plan.counts else ():
            event = getattr(decision.verdict, "event", None)
            if event in ("created", "modified") and decision.arrived and not decision.problem:
                row = rows.get(tx, plan.source, names.to_bytes(decision.path))
                arrival = arrivals.Arrival(decision.path, decision.arrived, event == "modified")
                arrivals.record(tx, plan.source, row.firing or 0 if row else 0, arrival)
        if last and plan.batching:
            self.firings.offer_batch(tx, plan.source)
        return applied

    def _withdraw(self, tx: Transaction, source: int, path: bytes, row: Row, verdict: Withdraw) -> bool:
        """Free the path of its firing, unless a job or disposal is at work on it."""
        assert row.firing is not None
        if row.is_aside:
            return False
        at = row.firing, source, path
        state, is_claim = self._intent(tx, source, path, row)
        if state in ("taking", "taken"):
            return False
        if state and not is_claim:
            (run_id,) = tx.row(f"SELECT run_id FROM intents WHERE {rows.OF_FIRING}", *at)
            tx.then(self.listeners.called_off[source], names.from_bytes(path), run_id)
            releasing.end_intents(tx, [(at, "left", None)])
            # Torn, so that the file isn't stranded if it goes back to the version that was never disposed of.
            rows.put(tx, source, path, row._replace(firing=None, torn=True))
            self.listeners.on_look_again(tx, source, names.from_bytes(path))
            return True
        if verdict.spares_run:
            return False
        outcome = verdict.outcome
        run = tx.row(
            "SELECT state, detail, id, attempts FROM runs WHERE firing = ? AND ended IS NULL AND state <> 'running'",
            row.firing,
        )
        # Its attempt has been made, and it only waits for its turn to take the outcome.
        detail = parse_detail(run[1]) if run and run[0] != "held" else {}
        if detail and (KEPT_RESULT in detail or kept_whereabouts(detail, run[2], run[3] + 1)):
            return False
        if not tx.row(f"SELECT 1 FROM files WHERE {rows.OF_FIRING} AND withdrawn IS NULL", *at):
            return False
        # A deletion has happened whatever came after it, so its run goes first, unless that may be never.
        if run and (
            (run[0] == "held" and outcome == "superseded")
            or tx.row(f"SELECT 1 FROM files WHERE {rows.OF_FIRING} AND event <> 'deleted'", *at)
        ):
            releasing.withdraw(tx, self.firings, row.firing, source, path, outcome)
            return True
        return False

    def _intent(self, tx: Transaction, source: int, path: bytes, row: Row) -> tuple[str | None, bool]:
        """The state of the intent that is to move this file or its folder, and whether that is a claim."""
        found = row.firing and tx.row(
            f"""SELECT state, claim FROM intents WHERE firing = ? AND source = ? AND path = (
                SELECT CASE role WHEN 'inside' THEN lead ELSE path END FROM files WHERE {rows.OF_FIRING})""",
            *(row.firing, source, row.firing, source, path),
        )
        return (found[0], bool(found[1])) if found else (None, False)
