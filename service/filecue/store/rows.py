"""Single ledger rows, for use inside the transactions of the other modules."""

from typing import Any

from filecue.rules import names
from filecue.rules.values import Row, Version, token
from filecue.store.database import Transaction

_AT = "source = ? AND folder = ? AND shard = ? AND name = ?"


def key(source: int, path: bytes) -> tuple[int, bytes, int, bytes]:
    folder, _, name = path.rpartition(b"/")
    return source, folder, names.shard_of(name), name


def parse(version: str, sha256: str | None, gone: Any, own: Any, firing: int | None = None) -> Row:
    return Row(Version.parse(version), sha256, bool(gone), bool(own), firing)


def get(tx: Transaction, source: int, path: bytes) -> Row | None:
    found = tx.row(f"SELECT version, sha256, gone, own, firing FROM ledger WHERE {_AT}", *key(source, path))
    return parse(*found) if found else None


def put(tx: Transaction, source: int, path: bytes, row: Row | None) -> None:
    if row is None:
        tx.execute(f"DELETE FROM ledger WHERE {_AT}", *key(source, path))
        return
    tx.execute(
        """INSERT INTO ledger (source, folder, shard, name, version, sha256, gone, own, firing)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (source, folder, shard, name) DO UPDATE SET version = excluded.version,
            sha256 = excluded.sha256, gone = excluded.gone, own = excluded.own, firing = excluded.firing""",
        *key(source, path),
        token(row.version),
        *row[1:],
    )


def let_go(tx: Transaction, source: int, path: bytes, firing: int) -> None:
    """The firing no longer holds this path."""
    tx.execute(f"UPDATE ledger SET firing = NULL WHERE {_AT} AND firing = ?", *key(source, path), firing)


def clear(tx: Transaction, source: int, path: bytes, firing: int) -> None:
    """Forget the path, if this firing still holds it."""
    tx.execute(f"DELETE FROM ledger WHERE {_AT} AND firing = ?", *key(source, path), firing)
