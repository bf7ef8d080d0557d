"""What the actions that call another system share."""

import asyncio
import ssl
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Generic, TypeVar

from filecue.actions.protocol import Action, Execution
from filecue.config.jobs import Job
from filecue.rules import secrets
from filecue.rules.runs import Result
from filecue.rules.templates import Context, RenderError
from filecue.system.tls import client_context

T = TypeVar("T")


@cache
def tls(ca_file: str | None) -> ssl.SSLContext:
    """Return the context that all calls with this `ca_file` share until the next check. Raises OSError."""
    return client_context(ca_file)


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


async def hang_up(closing: Awaitable[object]) -> None:
    """Closing a broken connection can hang, fail or end as cancelled."""
    await asyncio.gather(asyncio.wait_for(closing, 1), return_exceptions=True)


class Call:
    outlives_service = False

    def __init__(self, send: "Send", redact: Callable[[str], str]) -> None:
        self._send, self._redact = send, redact
        self._deadline = asyncio.timeout(None)
        self._is_waiting = self._cancelled = False
        # From here on, the other side may act on it whether or not it answers.
        self.sent = False
        # Once it has come, it stands, whatever becomes of the rest of the exchange.
        self.answer: Result | None = None
        # The reason that is given if no answer comes.
        self.why_silent = "no answer in time"

    async def wait(self) -> Result:
        # A reply may quote the request, and it is recorded.
        result = (await self._exchange()).redacted(self._redact)
        return result if result.final or result.outcome == "unreachable" else result._replace(final=True)

    async def _exchange(self) -> Result:
        try:
            async with self._deadline:
                self._is_waiting = True
                if not self._cancelled:
                    return await self._send(self)
        except TimeoutError:
            pass
        except Exception as error:  # A client that is given an odd reply can raise anything.
            return self.answer or Result("failed", f"the request went wrong: {type(error).__name__}: {error}")
        return self.answer or self.unanswered(self.why_silent)

    def cancel(self, *, force: bool) -> None:
        if self._is_waiting and not self._cancelled:
            self._deadline.reschedule(0)
        self._cancelled = True

    def unanswered(self, reason: str) -> Result:
        return Result("unreachable", reason, in_doubt=self.sent)


Send = Callable[[Call], Awaitable[Result]]


class Sender(Action):
    """An action whose attempts are calls."""

    gated = True

    def __init__(self, job: Job, key: str, ca_file: str | None) -> None:
        self._key, self._ca_file = key, ca_file
        self._redact = secrets.redactor(filter(None, job.secrets))

    async def check(self) -> str | None:
        return check_ca(self._key, self._ca_file)

    async def start(self, context: Context) -> Execution | Result:
        try:
            return Call(self._prepare(context), self._redact)
        except RenderError:
            raise
        except ValueError as error:
            return Result("failed", f"a value can't be put into the request: {type(error).__name__}")

    async def close(self) -> None:
        pass

    @abstractmethod
    def _prepare(self, context: Context) -> Send:
        """Raises RenderError."""


class Caller(Sender, Generic[T]):
    """A sender with one connection, which is made when it is needed, and again when it has broken."""

    def __init__(self, job: Job, key: str, ca_file: str | None) -> None:
        super().__init__(job, key, ca_file)
        self._connection: T | None = None
        self._connecting = asyncio.Lock()

    async def close(self) -> None:
        await self._drop_connection()

    async def _drop_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await hang_up(self._disconnect(connection))

    async def _connected(self) -> T:
        if self._connection is None or self._is_broken(self._connection):
            async with self._connecting:
                if self._connection is None or self._is_broken(self._connection):
                    await self._drop_connection()
                    self._connection = await self._connect()
        return self._connection

    @abstractmethod
    async def _connect(self) -> T: ...

    @abstractmethod
    async def _disconnect(self, connection: T) -> None: ...

    @abstractmethod
    def _is_broken(self, connection: T) -> bool: ...
