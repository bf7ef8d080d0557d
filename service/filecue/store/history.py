"""The verbs that read what has happened, for operators."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from filecue.rules import names
from filecue.rules.runs import OPEN_STATES, RunFile
from filecue.store import holdings
from filecue.store.database import Transaction, Verbs, among, distinct, reads
from filecue.store.sources import Memory

_UNHANDLED = "state IN ('failed', 'missed') AND dismissed IS NULL"
# How many runs one read looks through for a wildcard or a file's destination, which no index can serve.
_SEARCHED_AT_ONCE = 10_000
_MOST_BY_PATH = 2000
_MOST_STUCK = 2000


class Filter(NamedTuple):
    sources: Collection[int] | None = None
    job: str | None = None
    states: Collection[str] = ()
    unhandled: bool = False
    # Each a relative path, with the one source that it applies to or None for all.
    paths: Collection[tuple[int | None, str]] | None = None
    # The same with `*` and `?`, each with its sources.
    globs: Mapping[str, Collection[int] | None] | None = None
    since: float | None = None
    until: float | None = None
    id: str | None = None


class FileRecord(NamedTuple):
    file: RunFile
    withdrawn: str | None
    disposed: str | None
    location: str | None
    # Why its claim or disposal is waiting.
    obstacle: str | None


class RunRecord(NamedTuple):
    key: int
    id: str
    firing: int
    source: int
    trigger: str
    url: str
    job: str
    state: str
    blocked: int
    attempts: int
    reason: str | None
    not_before: float
    started: float | None
    ended: float | None
    dismissed: float | None
    cancelling: int
    detail: dict[str, Any]
    file_count: int
    # The first few.
    files: list[FileRecord]

    @property
    def created(self) -> float:
        return int(self.id[:13].replace("-", ""), 16) / 1000


class Origin(NamedTuple):
    """Where a file that has been moved came from."""

    path: str
    # The key of the last run that had it.
    run: int


class SourceRecord(NamedTuple):
    key: int
    trigger: str
    url: str
    mode: str | None
    status: dict[str, Any]
    memory: Memory


def _id_at(time: float) -> str:
    stamp = f"{min(max(int(time * 1000), 0), 16**12 - 1):012x}"
    return f"{stamp[:8]}-{stamp[8:]}"


class History(Verbs):
    @reads
    def sources(self, tx: Transaction, trigger: str | None = None) -> list[SourceRecord]:
        """All that are or ever were configured, or one trigger's."""
        found = self._sources(tx, "key, trigger_name, url, mode, status, memory", trigger)
        return [
            SourceRecord(key, name, names.from_bytes(url), mode, json.loads(status or "{}"), Memory.parse(memory))
            for key, name, url, mode, status, memory in found
        ]

    @reads
    def source_keys(self, tx: Transaction, trigger: str | None = None) -> list[int]:
        return [key for (key,) in self._sources(tx, "key", trigger)]

    def _sources(self, tx: Transaction, columns: str, trigger: str | None) -> list[Any]:
        sql, instance = f"SELECT {columns} FROM sources WHERE instance = ?", self.database.instance
        if trigger is None:
            return tx.rows(sql, instance)
        return tx.rows(f"{sql} AND trigger_name = ?", instance, names.printable(trigger))

    @reads
    def run_counts(self, tx: Transaction) -> dict[tuple[int, str], int]:
        """By source and state: the open runs, and the failed and missed ones that nobody has handled."""
        found = tx.rows(
            f"""SELECT source, state, count(*) FROM runs INDEXED BY runs_by_state WHERE ended IS NULL AND instance = ?
            GROUP BY source, state UNION ALL
            SELECT source, state, count(*) FROM runs INDEXED BY runs_unhandled WHERE {_UNHANDLED} AND source > 0
            GROUP BY source, state""",
            self.database.instance,
        )
        return {(source, state): count for source, state, count in found}

    @reads
    def stuck_files(self, tx: Transaction) -> dict[int, dict[str, str]]:
        """By source: some of the paths whose claim or disposal has been put off, with the reason."""
        found: dict[int, dict[str, str]] = {}
        sql = "SELECT source, path, reason FROM intents WHERE reason IS NOT NULL LIMIT ?"
        for source, path, reason in tx.rows(sql, _MOST_STUCK):
            found.setdefault(source, {})[names.from_bytes(path)] = reason
        return found

    @reads
    def tracked(self, tx: Transaction, sources: Sequence[int], most: int) -> list[int]:
        sql = "SELECT count(*) FROM (SELECT 1 FROM ledger WHERE source = ? LIMIT ?) AS counted"
        return [tx.row(sql, source, most)[0] for source in sources]

    @reads
    def runs(
        self, tx: Transaction, wanted: Filter, before: int | None, limit: int, files: int
    ) -> tuple[list[RunRecord], int | None]:
        """The latest below the key `before`, each with so many of its files; and where the next page begins."""
        keys, following = self._keys(tx, wanted, before, limit)
        return self._runs(tx, keys, files), following

    @reads
    def keys(self, tx: Transaction, wanted: Filter, before: int | None, limit: int) -> tuple[list[int], int | None]:
        return self._keys(tx, wanted, before, limit)

    @reads
    def by_key(self, tx: Transaction, keys: Sequence[int], files: int) -> list[RunRecord]:
        """Without those that have been pruned."""
        return self._runs(tx, keys, files)

    def _keys(self, tx: Transaction, wanted: Filter, before: int | None, limit: int) -> tuple[list[int], int | None]:
        low, high = self._key_range(tx, wanted, before)
        floor = max(low, high - _SEARCHED_AT_ONCE) if wanted.globs else low
        conditions, values = self._conditions(tx, wanted)
        keys: list[int] = []
        for index, condition, *more in self._ways_in(tx, wanted):
            keys += [
                key
                for (key,) in tx.rows(
                    f"""SELECT key FROM runs {index} WHERE {" AND ".join([condition, *conditions])}
                    AND key >= ? AND key < ? ORDER BY key DESC LIMIT ?""",
                    *(*more, *values, floor, high, limit + 1),
                )
            ]
        keys.sort(reverse=True)
        following = keys[limit - 1] if len(keys) > limit else floor if floor > low else None
        return keys[:limit], following

    def _key_range(self, tx: Transaction, wanted: Filter, before: int | None) -> tuple[int, int]:
        """Ids begin with the time, and keys rise with it."""
        low, high = (tx.row(f"SELECT coalesce({end}(key), 0) FROM runs")[0] for end in ("min", "max"))
        high = min(high + 1, before or high + 1)
        for time, is_start in ((wanted.since, True), (wanted.until, False)):
            first = (
                None if time is None else tx.row("SELECT id FROM runs WHERE id >= ? ORDER BY id LIMIT 1", _id_at(time))
            )
            if first:
                (key,) = tx.row(
                    "SELECT min(key) FROM runs INDEXED BY runs_by_id WHERE id > ?1 AND id < ?1 || '~'", first[0][:13]
                )
                low, high = (key, high) if is_start else (low, min(high, key))
            elif time is not None and is_start:
                low = high
        return low, high

    def _conditions(self, tx: Transaction, wanted: Filter) -> tuple[list[str], list[object]]:
        conditions: dict[str, Sequence[object]] = {"instance = ?": [self.database.instance]}
        if wanted.sources is not None:
            conditions[f"source IN ({among(wanted.sources)})"] = list(wanted.sources)
        if wanted.job:
            conditions["job = ?"] = [wanted.job]
        if wanted.states:
            conditions[f"state IN ({among(wanted.states)})"] = list(wanted.states)
        if wanted.unhandled:
            conditions[_UNHANDLED] = []
        if wanted.globs:
            choices, patterns = [], []
            for glob, sources in wanted.globs.items():
                matches, pattern = tx.glob("path", names.to_bytes(glob))
                choices.append(f"({matches} AND source IN ({', '.join(map(str, sources))}))" if sources else matches)
                patterns.append(pattern)
            conditions[f"EXISTS (SELECT 1 FROM files WHERE firing = runs.firing AND ({' OR '.join(choices)}))"] = (
                patterns
            )
        if wanted.paths is not None:
            firings = sorted({firing for at in wanted.paths for firing in self._firings_of(tx, *at)})[-_MOST_BY_PATH:]
            conditions[f"firing IN ({', '.join(map(str, firings))})"] = []
        return list(conditions), [value for values in conditions.values() for value in values]

    def _firings_of(self, tx: Transaction, source: int | None, path: str) -> list[int]:
        """Also those for which it is the folder."""
        exact = names.to_bytes(path)
        found = tx.rows(
            """SELECT firing FROM files INDEXED BY files_by_path WHERE path = ?1 AND coalesce(?2, source) = source
            ORDER BY firing DESC LIMIT ?3""",
            *(exact, source, _MOST_BY_PATH),
        )
        return [firing for (firing,) in found] + [
            firing for firing, its_source in self._as_folder(tx, exact) if source in (None, its_source)
        ]

    def _as_folder(self, tx: Transaction, path: bytes) -> list[tuple[int, int]]:
        """The firings that had it as their folder, each with its source."""
        return tx.rows(
            """SELECT firing, source FROM
            (SELECT * FROM files INDEXED BY files_by_path WHERE path > ? AND path < ? LIMIT ?) AS below
            WHERE role = 'folder'""",
            *(path + b"/", path + b"0", _MOST_BY_PATH),
        )

    @reads
    def sources_with_runs(self, tx: Transaction, path: str) -> set[int]:
        """Those that have had a file or a folder of this relative path."""
        exact = names.to_bytes(path)
        found = tx.rows("SELECT DISTINCT source FROM files INDEXED BY files_by_path WHERE path = ?", exact)
        return {row[-1] for row in (*found, *self._as_folder(tx, exact))}

    def _ways_in(self, tx: Transaction, wanted: Filter) -> list[tuple[Any, ...]]:
        """Indexes that lead to few other runs, each with its condition and values. They don't overlap."""
        if wanted.id:
            return [("INDEXED BY runs_by_id", "id = ?", wanted.id)]
        if wanted.paths is not None:
            return [("INDEXED BY runs_of_firing", "TRUE")]
        if wanted.unhandled:
            states: Collection[str] = ("failed", "missed")
        elif wanted.states and "succeeded" not in wanted.states:
            states = set(wanted.states)
        elif wanted.sources is not None:
            return [
                ("INDEXED BY runs_of_source", "job <> '' AND source = ? AND job = ?", source, job)
                for source in set(wanted.sources)
                for job in ([wanted.job] if wanted.job else self._jobs_of(tx, source))
            ]
        else:
            return [("INDEXED BY runs_of_job" if wanted.job else "NOT INDEXED", "job <> ''")]
        open_runs = "INDEXED BY runs_by_state", "ended IS NULL AND state = ?"
        ended_runs = "INDEXED BY runs_by_outcome", "ended IS NOT NULL AND state <> 'succeeded' AND state = ?"
        return [(*(open_runs if state in OPEN_STATES else ended_runs), state) for state in states]

    def _jobs_of(self, tx: Transaction, source: int) -> Iterator[str]:
        """All that it has runs of."""
        return distinct(tx, "SELECT min(job) FROM runs WHERE job <> '' AND source = ? AND job > ?", source)

    def _runs(self, tx: Transaction, keys: Sequence[int], most_files: int) -> list[RunRecord]:
        found = tx.rows(
            f"""SELECT runs.key, id, firing, source, trigger_name, url, job, state, blocked, attempts, reason,
                not_before, started, ended, dismissed, cancelling, detail,
                (SELECT count(*) FROM files WHERE firing = runs.firing AND coalesce(lead, path) = path)
            FROM runs CROSS JOIN sources ON sources.key = source WHERE runs.key IN ({among(keys)})""",
            *keys,
        )
        records = {
            key: RunRecord._make(
                (
                    *(key, id_, firing, source, trigger, names.from_bytes(url), *rest, json.loads(detail or "{}")),
                    *(count, self._files(tx, firing, most_files) if most_files else []),
                )
            )
            for key, id_, firing, source, trigger, url, *rest, detail, count in found
        }
        return [records[key] for key in keys if key in records]

    def _files(self, tx: Transaction, firing: int, most: int) -> list[FileRecord]:
        found = tx.rows(
            f"""SELECT withdrawn, disposed, location, intents.reason, {holdings.COLUMNS}
            FROM files LEFT JOIN intents USING (firing, source, path) WHERE firing = ?
            ORDER BY position, coalesce(files.lead, path) <> path LIMIT ?""",
            *(firing, most),
        )
        return [
            FileRecord(holdings.parse(*held), withdrawn, disposed, location and names.from_bytes(location), obstacle)
            for withdrawn, disposed, location, obstacle, *held in found
        ]

    async def origin(self, source: int, place: str, working_folder: str | None) -> Origin | None:
        """Of the file that was last moved or claimed to this absolute path."""
        found, before = None, None
        while not found and before != 0:
            found, before = await self._search_origin(source, place, working_folder or "", before)
        return found

    @reads
    def _search_origin(
        self, tx: Transaction, source: int, place: str, working_folder: str, before: int | None
    ) -> tuple[Origin | None, int]:
        """Also returns the firing below which the search goes on, or 0."""
        (last,) = tx.row("SELECT coalesce(max(key), 0) FROM firings WHERE key < ?", before or 2**62)
        first = max(last - _SEARCHED_AT_ONCE, 0)
        claimed_as = names.to_bytes(names.relative_to(place, working_folder) or "")
        found = tx.row(
            f"""SELECT (SELECT max(key) FROM runs WHERE firing = files.firing), {holdings.COLUMNS} FROM files
            WHERE firing BETWEEN ? AND ? AND source = ?
            AND (location = ? OR (location IS NULL AND root = ? AND claimed_as IN (?, ?)))
            ORDER BY firing DESC LIMIT 1""",
            *(first, last, source, *map(names.to_bytes, (place, working_folder)), claimed_as, claimed_as + b"/"),
        )
        return Origin(holdings.parse(*found[1:]).subject.rstrip("/"), found[0]) if found else None, first

    @reads
    def attempts(self, tx: Transaction, run: int) -> list[tuple[int, float, float, str, str, bytes]]:
        """The last hundred: number, start, end, outcome, detail and output."""
        sql = """SELECT number, started, ended, outcome, detail, output FROM attempts WHERE run = ?
            ORDER BY number DESC LIMIT 100"""
        return tx.rows(sql, run)[::-1]

    @reads
    def ahead_of(self, tx: Transaction, run: RunRecord) -> int:
        """How many runs of its job are running, or will begin before it."""
        sql = """SELECT count(*) FROM runs WHERE ended IS NULL AND instance = ? AND state = ? AND job = ?
            AND blocked = 0 AND key < ?"""
        return sum(
            tx.row(sql, self.database.instance, state, run.job, key)[0]
            for state, key in (("running", 2**62), ("waiting", run.key))
        )

    @reads
    def activity(self, tx: Transaction, sources: Collection[int], first: int, step: int) -> list[tuple[int, int, int]]:
        """For each `step` minutes from the minute `first` that had any: its number, its arrivals and its failures."""
        return tx.rows(
            f"""SELECT (minute - ?1) / ?2, CAST(sum(arrivals) AS BIGINT), CAST(sum(failures) AS BIGINT)
            FROM activity WHERE span = ?3 AND minute >= ?1 AND source IN ({", ".join(map(str, sources))}) GROUP BY 1""",
            *(first, step, 1 if step % 60 else 60),
        )

    @reads
    def commands(
        self, tx: Transaction, run_id: str | None, before: int | None, limit: int
    ) -> list[tuple[int, float, str, str, str, str | None]]:
        """The latest first: key, time, actor, verb, trigger and run id."""
        return tx.rows(
            f"""SELECT key, time, actor, verb, trigger_name, run_id FROM commands WHERE instance = ?1 AND key < ?2
            AND {"run_id = ?3" if run_id else "?3 IS NULL"} ORDER BY key DESC LIMIT ?4""",
            *(self.database.instance, before or 2**62, run_id, limit),
        )
