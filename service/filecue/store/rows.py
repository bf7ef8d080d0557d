"""Ledger rows, for use inside the transactions of the other modules."""

from collections.abc import Sequence
from typing import Any

from filecue.rules import names
from filecue.rules.values import Row, Version, token
from filecue.store.database import Transaction, replacing

# A file of a firing, in the tables `files` and `intents`.
OF_FIRING = "firing = ? AND source = ? AND path = ?"
_AT = "source = ? AND folder = ? AND shard = ? AND name = ?"
_AGAIN = replacing("source, folder, shard, name", "version sha256 gone own torn firing")


def key(source: int, path: bytes) -> tuple[int, bytes, int, bytes]:
    folder, _, name = path.rpartition(b"/")
    return source, folder, names.shard_of(name), name


def parse(version: str, sha256: str | None, gone: Any, own: Any, torn: Any, firing: int | None = None) -> Row:
    return Row(Version.parse(version), sha256, bool(gone), bool(own), bool(torn), firing)


def get_many(tx: Transaction, source: int, paths: Sequence[bytes]) -> list[Row | None]:
    found = tx.for_rows(
        """SELECT column1, version, sha256, gone, own, torn, firing FROM (VALUES {rows}) AS asked CROSS JOIN ledger
        WHERE source = column2 AND folder = column3 AND shard = column4 AND name = column5""",
        [(number, *key(source, path)) for number, path in enumerate(paths)],
    )
    result: list[Row | None] = [None] * len(paths)
    for number, *row in found:
        result[number] = parse(*row)
    return result


def get(tx: Transaction, source: int, path: bytes) -> Row | None:
    return get_many(tx, source, [path])[0]


def put_many(tx: Transaction, source: int, changes: Sequence[tuple[bytes, Row | None]]) -> None:
    """None removes a path's row."""
    tx.for_rows(
        f"""INSERT INTO ledger (source, folder, shard, name, version, sha256, gone, own, torn, firing)
        VALUES {{rows}} {_AGAIN}""",
        [(*key(source, path), token(row.version), *row[1:]) for path, row in changes if row],
    )
    if removed := [key(source, path) for path, row in changes if row is None]:
        tx.execute_many(f"DELETE FROM ledger WHERE {_AT}", removed)


def put(tx: Transaction, source: int, path: bytes, row: Row | None) -> None:
    put_many(tx, source, [(path, row)])


def let_go(tx: Transaction, held: Sequence[tuple[int, int, bytes]]) -> None:
    """Each firing no longer holds this path of this source."""
    # With `IN`, SQLite would use only the key's first column, and read all of the source's rows.
    tx.for_rows(
        """UPDATE ledger SET firing = NULL FROM (VALUES {rows}) AS held
        WHERE source = column1 AND folder = column2 AND shard = column3 AND name = column4 AND firing = column5""",
        [(*key(source, path), firing) for firing, source, path in held],
    )


def clear(tx: Transaction, held: Sequence[tuple[int, int, bytes]]) -> None:
    """Forget each path, if this firing still holds it."""
    sql = f"DELETE FROM ledger WHERE {_AT} AND firing = ?"
    tx.execute_many(sql, [(*key(source, path), firing) for firing, source, path in held])
