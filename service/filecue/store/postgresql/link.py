"""One connection, which is made when it is needed and dropped when it fails."""

import asyncio
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import asyncpg

from filecue.store.committing import Unavailable
from filecue.store.database import StateError
from filecue.store.postgresql import options

T = TypeVar("T")
Connection = asyncpg.Connection

# A plan that was made for an empty table must not outlast the start of a burst.
_PLAN_SECONDS = 2.0
# By the start of SQLSTATE: connections, a read-only or timed-out transaction, rollbacks, resources, locks,
# shutdowns, I/O and damage; and a login or a right that has been taken away.
_PASSING = ("08", "25", "40", "53", "55", "57", "58", "XX", "28", "3D", "42501")
_MISCONFIGURED = ("28", "3D", "42501")


class Refused(Unavailable):
    """The server is there, but not for this user, database, option or certificate."""


class Link:
    def __init__(self, url: str, settings: Mapping[str, str], timeout: float | None) -> None:
        """`settings` hold for each transaction, and `timeout` for each statement."""
        self._url = url
        self._settings = settings
        self._timeout = timeout
        self._connection: Connection[Any] | None = None
        self._lock = asyncio.Lock()
        self._plans_stale_at = 0.0
        # Through a pooler, such as PgBouncer, nothing outlasts a transaction.
        self.is_pooled = False
        self.on_connect: Callable[[Connection[Any]], Awaitable[None]] | None = None

    @property
    def begin(self) -> str:
        return f"BEGIN; {self._set('SET LOCAL')}" if self.is_pooled else "BEGIN;"

    async def use(self, work: Callable[["Connection[Any]"], Awaitable[T]]) -> T:
        """One piece of work at a time. Raises Unavailable."""
        async with self._lock:
            try:
                connection = self._connection or await self._connect()
                if time.monotonic() > self._plans_stale_at and not self.is_pooled:
                    self._plans_stale_at = time.monotonic() + _PLAN_SECONDS
                    await connection.execute("DISCARD PLANS")
                return await work(connection)
            except BaseException as error:
                is_connected = self._connection is not None and not self._connection.is_closed()
                # Which also ends its transaction.
                self.drop()
                if state := getattr(error, "sqlstate", None):
                    if state.startswith(_PASSING):
                        raise (Refused if state.startswith(_MISCONFIGURED) else Unavailable)(_told(error)) from None
                elif is_connected and isinstance(error, asyncpg.InterfaceError):
                    # asyncpg has refused the statement, as one with too many values, and would do so at every try.
                    raise
                elif isinstance(error, (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError)):
                    raise Unavailable(_told(error)) from None
                raise

    async def run(self, work: Callable[["Connection[Any]"], Awaitable[T]]) -> T:
        """As `use`, for work that needs the settings and no transaction."""

        async def in_transaction(connection: "Connection[Any]") -> T:
            if not self.is_pooled:
                return await work(connection)
            await connection.execute(self.begin)
            result = await work(connection)
            await connection.execute("COMMIT")
            return result

        return await self.use(in_transaction)

    def drop(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def close(self) -> None:
        """With a goodbye if it is idle, which keeps the server's log clean."""
        try:
            if self._connection and not self._lock.locked():
                await self._connection.close(timeout=0.5)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            pass
        finally:
            self.drop()

    async def _connect(self) -> "Connection[Any]":
        try:
            address = options.for_asyncpg(self._url)
            connection = self._connection = await asyncpg.connect(
                address.url,
                ssl=address.tls,
                timeout=address.connect_seconds,
                command_timeout=self._timeout,
                statement_cache_size=0 if self.is_pooled else 1000,
                max_cached_statement_lifetime=0,
                server_settings={"application_name": "filecue"},
            )
        except (OSError, asyncpg.PostgresError) as error:
            if _is_mistake(error, self._url):
                raise Refused(
                    f"a TLS file in the URL: {error}" if type(error) is FileNotFoundError else _told(error)
                ) from None
            raise
        except ValueError as error:
            raise StateError(f"state: the URL can't be used: {error}") from None
        if not self.is_pooled:
            # A pooler makes up the process id that it gives its client.
            is_direct = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
            if await connection.execute(is_direct) == "SELECT 0":
                self.is_pooled = True
                await connection.close()
                return await self._connect()
            await connection.execute(self._set("SET"))
            if self.on_connect:
                await self.on_connect(connection)
        return connection

    def _set(self, verb: str) -> str:
        # An answer to COMMIT must mean that it is on disk, whatever the server's default.
        durable = f"""SELECT set_config('synchronous_commit', 'on', {self.is_pooled})
            WHERE current_setting('synchronous_commit') = 'off';"""
        return "".join(f"{verb} {name} = {value};" for name, value in self._settings.items()) + durable


def _is_mistake(error: Exception, url: str) -> bool:
    """Whether a connection has failed for a reason that won't pass by itself."""
    if isinstance(error, asyncpg.PostgresError):
        # A pooler has one code for all that it refuses.
        is_named = re.search("authentication failed|no such (database|user)|does not exist", str(error))
        return bool(is_named) or not str(error.sqlstate).startswith(_PASSING)
    return isinstance(error, ssl.SSLCertVerificationError) or (isinstance(error, FileNotFoundError) and "ssl" in url)


def _told(error: BaseException) -> str:
    if isinstance(error, asyncpg.InternalClientError):
        return "the database has closed the connection"
    return "the database doesn't answer" if isinstance(error, TimeoutError) else str(error).partition("\n")[0]
