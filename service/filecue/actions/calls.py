"""What the actions that call another system share."""

import asyncio
import ssl
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

from filecue.actions.protocol import Action, Execution
from filecue.rules.runs import Result
from filecue.rules.templates import Context

T = TypeVar("T")


@cache
def tls(ca_file: str | None) -> ssl.SSLContext:
    """It verifies, against this file or else the system's authorities. Raises OSError."""
    return ssl.create_default_context(cafile=ca_file)


def check_ca(key: str, ca_file: str | None) -> str | None:
    tls.cache_clear()
    try:
        if ca_file:
            tls(ca_file)
    except OSError as error:
        return f"{key}.ca_file: can't load {ca_file}: {cause(error)}; name a file of PEM certificates"
    return None


def cause(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class Call:
    outlives_service = False

    def __init__(self, send: Callable[["Call"], Awaitable[Result]]) -> None:
        self._send = send
        self._deadline = asyncio.timeout(None)
        self._is_waiting = self._cancelled = False
        # From here on, the other side may act on it whether or not it answers.
        self.sent = False

    async def wait(self) -> Result:
        with suppress(TimeoutError):
            async with self._deadline:
                self._is_waiting = True
                if not self._cancelled:
                    return await self._send(self)
        return self.unanswered("no answer in time")

    def cancel(self, *, force: bool) -> None:
        if self._is_waiting and not self._cancelled:
            self._deadline.reschedule(0)
        self._cancelled = True

    def unanswered(self, reason: str) -> Result:
        return Result("unreachable", reason, in_doubt=self.sent)


class Caller(Action, Generic[T]):
    """An action with one connection, which is made when it is needed, and again when it has broken."""

    def __init__(self, key: str, ca_file: str | None) -> None:
        self._key, self._ca_file = key, ca_file
        self._connection: T | None = None
        self._connecting = asyncio.Lock()

    async def check(self) -> str | None:
        return check_ca(self._key, self._ca_file)

    async def start(self, context: Context) -> Execution | Result:
        return Call(self._prepare(context))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                await asyncio.wait_for(self._disconnect(connection), 1)

    async def _connected(self) -> T:
        if self._connection is None or self._is_broken(self._connection):
            async with self._connecting:
                if self._connection is None or self._is_broken(self._connection):
                    await self.close()
                    self._connection = await self._connect()
        return self._connection

    @abstractmethod
    def _prepare(self, context: Context) -> Callable[[Call], Awaitable[Result]]:
        """Raises RenderError."""

    @abstractmethod
    async def _connect(self) -> T: ...

    @abstractmethod
    async def _disconnect(self, connection: T) -> None: ...

    @abstractmethod
    def _is_broken(self, connection: T) -> bool: ...
