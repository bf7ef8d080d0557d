"""SQLite on aiosqlite: one task owns the writing connection and commits all waiting writes together."""

import asyncio
import os
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import aiosqlite
import anyio

from filecue.store.database import Transaction
from filecue.store.statefile import PAGE_BYTES
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.wakeup import Wakeup

T = TypeVar("T")
_Verb = Callable[[Transaction], Any]

# With less free space than this, a job couldn't count on its output and outcome being kept.
LEAST_FREE_BYTES = 128 * 1024
_FASTEST_FILLING = 10**10  # bytes a second
# A few sizes only, so that the statements stay prepared.
_ROWS_AT_ONCE = (64, 16, 8, 7, 6, 5, 4, 3, 2, 1)
_RETRY_SECONDS = 0.5
_IDLE_CHECK_SECONDS = 2.0
_DISK_ERRORS = {"FULL", "IOERR", "READONLY", "BUSY", "LOCKED", "CANTOPEN", "CORRUPT", "NOTADB", "NOMEM", "PROTOCOL"}


@cache
def _with_rows(sql: str, count: int, width: int) -> str:
    return sql.format(rows=", ".join([f"({', '.join('?' * width)})"] * count))


class _Transaction:
    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self.now = now
        self.steps: dict[Hashable, Callable[[Transaction], None]] = {}
        self.callbacks: list[tuple[Callable[..., object], tuple[object, ...]]] = []

    def execute(self, sql: str, *values: object) -> int:
        return self._connection.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def for_rows(self, sql: str, rows: Sequence[Sequence[object]]) -> list[Any]:
        # Each call gives up the GIL several times, which costs more than its work while other threads are busy.
        found = []
        done = 0
        for size in _ROWS_AT_ONCE:
            while len(rows) - done >= size:
                values = list(chain.from_iterable(rows[done : done + size]))
                found += self._connection.execute(_with_rows(sql, size, len(rows[0])), values).fetchall()
                done += size
        return found

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def row(self, sql: str, *values: object) -> Any:
        return self._connection.execute(sql, values).fetchone()

    def start_work(self, key: Hashable, step: Callable[[Transaction], None]) -> None:
        self.steps[key] = step

    def then(self, callback: Callable[..., object], *arguments: object) -> None:
        self.callbacks.append((callback, arguments))


class _Connection(aiosqlite.Connection):
    """Runs a whole transaction in one hop to the connection's thread, rather than one hop a statement."""

    def __init__(self, path: str, *pragmas: str) -> None:
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path, timeout=1, isolation_level=None, cached_statements=512)
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            return connection

        super().__init__(connect, iter_chunk_size=64)
        # A disk that hangs must not keep the process from ending.
        self._thread.daemon = True

    async def call(self, function: Callable[[sqlite3.Connection], T]) -> T:
        result: T = await self._execute(function, self._conn)  # type: ignore[no-untyped-call]
        return result


def _is_disk_error(error: Exception) -> bool:
    return isinstance(error, OSError) or getattr(error, "sqlite_errorname", "_").split("_")[1] in _DISK_ERRORS


class SqliteDatabase:
    def __init__(self, path: str, instance: str, clock: Clock, writer: _Connection, reader: _Connection) -> None:
        self.instance = instance
        self.owner = secrets.token_hex(8)
        self.trouble: str | None = None
        self._path = path
        self._clock = clock
        self._writer = writer
        self._reader = reader
        self._waiting: list[tuple[_Verb, asyncio.Future[Any]]] = []
        self._items: dict[Hashable, list[Any]] = {}
        self._postponed: dict[Hashable, Callable[[Transaction], None]] = {}
        self._roomy_until = 0.0
        self._wakeup = Wakeup()

    async def read(self, verb: Callable[[Transaction], T]) -> T:
        while True:
            try:
                return await self._reader.call(lambda each: verb(_Transaction(each, self._clock.wall())))
            except sqlite3.Error as error:
                if not _is_disk_error(error):
                    raise
                self._report(str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    def write(self, verb: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((verb, future))
        self._wakeup.set()
        return future

    def write_each(self, verb: Callable[[Transaction, Sequence[T]], None], item: T) -> "asyncio.Future[None]":
        items = self._items.setdefault(verb, [])
        items.append(item)
        return self.write((lambda tx: verb(tx, items)) if len(items) == 1 else lambda _: None)

    async def commit_forever(self) -> None:
        while True:
            await self._wakeup.wait(_RETRY_SECONDS if self.trouble else _IDLE_CHECK_SECONDS)
            group, self._waiting, self._items = self._waiting, [], {}
            try:
                results, tx, trouble = await self._writer.call(lambda each, group=group: self._commit(each, group))  # type: ignore[misc]
            except (sqlite3.Error, OSError) as error:
                if not _is_disk_error(error):
                    raise
                self._report(str(error))
                self._waiting[:0] = group
                await asyncio.sleep(_RETRY_SECONDS)
                self._wakeup.set()
                continue
            self._report(trouble)
            for callback, arguments in tx.callbacks:
                callback(*arguments)
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)

    def _commit(
        self, connection: sqlite3.Connection, group: list[tuple[_Verb, Any]]
    ) -> tuple[list[Any], _Transaction, str | None]:
        if self.trouble:
            # The log's own space may be what is missing.
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        nearly_full = self._is_nearly_full()
        tx = _Transaction(connection, self._clock.wall())
        tx.steps.update(self._postponed)
        if group or tx.steps:
            try:
                connection.execute("BEGIN IMMEDIATE")
                results = [verb(tx) for verb, _ in group]
                while tx.steps and not nearly_full:
                    tx.steps.popitem()[1](tx)
                connection.execute("COMMIT")
            except BaseException:
                connection.rollback()
                raise
        else:
            results = []
        self._postponed = tx.steps
        return results, tx, "the disk is full" if nearly_full else None

    def _is_nearly_full(self) -> bool:
        if time.monotonic() < self._roomy_until:
            return False
        disk = os.statvfs(self._path)
        free = disk.f_bavail * disk.f_frsize
        self._roomy_until = time.monotonic() + min(free / _FASTEST_FILLING, 1.0)
        return bool(disk.f_blocks) and free < LEAST_FREE_BYTES

    def _report(self, trouble: str | None) -> None:
        if trouble and not self.trouble:
            logs.logger().error("state_failing", path=self._path, reason=f"{trouble}; no run starts until it clears")
        elif self.trouble and not trouble:
            logs.logger().info("state_recovered", path=self._path)
        self.trouble = trouble


@asynccontextmanager
async def connect(path: str, instance: str, clock: Clock) -> AsyncIterator[SqliteDatabase]:
    """Open a file that `statefile` has vetted. Writes happen while `commit_forever` runs."""
    disk = os.statvfs(path)
    # A log that is reused syncs faster than one that grows. On a small volume it must not take all the space.
    log_pages = min(1000, max(disk.f_blocks * disk.f_frsize // PAGE_BYTES // 16, 16))
    writer = _Connection(
        path,
        "synchronous = FULL",
        "fullfsync = ON",
        f"wal_autocheckpoint = {log_pages}",
        f"journal_size_limit = {log_pages * 2 * PAGE_BYTES}",
        "temp_store = MEMORY",
    )
    reader = _Connection(path, "query_only = ON", "temp_store = MEMORY")
    async with AsyncExitStack() as stack:
        for connection in (writer, reader):
            await connection
            stack.push_async_callback(_close, connection)
        yield SqliteDatabase(path, instance, clock, writer, reader)


async def _close(connection: _Connection) -> None:
    with anyio.move_on_after(2, shield=True), suppress(sqlite3.Error):
        await connection.close()
