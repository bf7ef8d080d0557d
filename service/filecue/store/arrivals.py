"""Counting what has come for a trigger that expects files: steps for the transactions of other modules."""

from collections.abc import Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.store.database import Transaction

_AT = "source = ? AND path = ?"
_INSERT = "INSERT INTO arrivals (source, path, firing, time) VALUES (?, ?, ?, ?)"


class Arrival(NamedTuple):
    path: str
    # Wall time.
    time: float
    # It is another version of a file that was there, not another file.
    modified: bool = False


def record(tx: Transaction, source: int, firing: int, arrival: Arrival) -> None:
    at = source, names.to_bytes(arrival.path)
    if tx.execute(f"DELETE FROM arrivals WHERE {_AT} AND firing IS NULL AND time >= ?", *at, arrival.time):
        return
    time = arrival.time
    last = f"SELECT rowid, time FROM arrivals WHERE {_AT} AND firing <> 0 ORDER BY rowid DESC LIMIT 1"
    if arrival.modified and (earlier := tx.row(last, *at)):
        tx.execute("DELETE FROM arrivals WHERE rowid = ?", earlier[0])
        time = min(time, earlier[1])
    tx.execute(_INSERT, *at, firing, time)


def recall(tx: Transaction, source: int, since: float, most: int) -> None:
    """Count what has fired since then, while nothing was counted."""
    fired = """FROM runs INDEXED BY runs_of_source JOIN firings ON firings.key = runs.firing {}
        WHERE runs.job <> '' AND runs.source = ?1 AND firings.created > ?2"""
    of_files = tx.rows(
        f"""SELECT files.path, max(firings.key), max(firings.created)
        {fired.format("JOIN files ON files.firing = runs.firing")} AND files.event IN ('created', 'modified')
        AND coalesce(files.lead, files.path) = files.path AND files.withdrawn IS NULL GROUP BY files.path LIMIT ?3""",
        *(source, since, most),
    )
    of_conditions = tx.rows(
        f"SELECT DISTINCT firings.key, firings.created {fired.format('')} AND runs.detail LIKE ?3 LIMIT ?4",
        *(source, since, '{"measured"%', most),
    )
    for path, firing, time in (*of_files, *((b"", *each) for each in of_conditions)):
        if not tx.row(f"SELECT 1 FROM arrivals WHERE {_AT} AND firing = ?", source, path, firing):
            tx.execute(_INSERT, source, path, firing, time)


def take(tx: Transaction, source: int, cutoff: float, settling: Sequence[Arrival]) -> list[float]:
    """When each file came that came by `cutoff`. None of them is counted again."""
    fired = tx.rows(
        """SELECT path, time FROM arrivals WHERE source = ? AND firing IS NOT NULL AND time <= ? AND NOT EXISTS (
            SELECT 1 FROM files WHERE files.firing = arrivals.firing AND files.source = arrivals.source
            AND files.path = arrivals.path AND withdrawn IS NOT NULL) ORDER BY time""",
        *(source, cutoff),
    )
    latest, times = dict(fired), [time for _, time in fired]
    counted = dict(tx.rows("SELECT path, time FROM arrivals WHERE source = ? AND firing IS NULL", source))
    tx.execute("DELETE FROM arrivals WHERE source = ? AND (firing IS NULL OR time <= ?)", source, cutoff)
    rows = []
    for relative, time, modified in (each for each in settling if each.time <= cutoff):
        path = names.to_bytes(relative)
        # It may have fired since the list was made.
        if path in latest and not modified and abs(latest[path] - time) < 0.01:
            continue
        if time > counted.get(path, 0) and not (modified and path in latest):
            times.append(time)
        rows.append((source, path, tx.now))
    tx.execute_many("INSERT INTO arrivals (source, path, time) VALUES (?, ?, ?)", rows)
    return times
