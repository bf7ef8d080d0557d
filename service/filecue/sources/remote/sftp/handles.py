"""Opening and closing files and folders, on a server that may allow only a few to be open at once."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.learning import Traits
from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.packets import Answer, Reply, Request, StatusError
from filecue.sources.remote.sftp.session import Session
from filecue.sources.remote.sftp.traits import Trait

_MOST_TRIES = 8
# A refused opening waits for its turn as long as some handle is closed within each so many seconds.
_WAIT_FOR_A_CLOSE = 3.0


class Handles:
    """The open files and folders of one session."""

    def __init__(self, session: Session, traits: Traits) -> None:
        self.session = session
        self._traits = traits
        self._open = 0
        self._closed = 0
        # Those that are open or being opened.
        self._in_use = 0
        self._has_abandoned = False
        self._waiting: deque[asyncio.Event] = deque()

    async def open(self, kind: Request, *fields: bytes) -> "Handle":
        self._count_in_use(1)
        try:
            return await self._open_in_turn(kind, fields)
        except BaseException:
            if not self._open:
                self._wake_next()
            self._count_in_use(-1)
            raise

    def close(self, handle: bytes) -> asyncio.Future[Answer]:
        answer = self.session.send(Request.CLOSE, handle)
        answer.add_done_callback(lambda _: self._release())
        return answer

    def abandon(self) -> None:
        """Leave a handle unclosed. The session ends once nothing else uses it, which frees the handle."""
        self._has_abandoned = True
        self._release()

    async def _open_in_turn(self, kind: Request, fields: tuple[bytes, ...]) -> "Handle":
        """Servers have no status for too many handles, so any refusal may mean that while others are open."""
        refusals = 0
        while True:
            closed_before = self._closed
            try:
                body = (await self.session.send(kind, *fields)).expect(Reply.HANDLE)
            except StatusError as error:
                refusals += 1
                if error.is_missing or refusals == _MOST_TRIES:
                    raise
                if self._open:
                    if not await self._wait_for_turn():
                        raise
                elif self._closed == closed_before:
                    raise
            else:
                handle = Handle(self, packets.string(packets.first_string(body)))
                self._open += 1
                if refusals:
                    self._traits.learn(Trait.FEW_HANDLES)
                return handle

    async def _wait_for_turn(self) -> bool:
        """Wait until a handle has been closed for this caller. Return False if none is being closed."""
        turn = asyncio.Event()
        self._waiting.append(turn)
        try:
            closed_before = None
            while not turn.is_set() and closed_before != self._closed:
                closed_before = self._closed
                with suppress(TimeoutError):
                    await asyncio.wait_for(turn.wait(), _WAIT_FOR_A_CLOSE)
            return turn.is_set()
        finally:
            if not turn.is_set():
                self._waiting.remove(turn)

    def _release(self) -> None:
        self._open -= 1
        self._closed += 1
        self._wake_next()
        self._count_in_use(-1)

    def _wake_next(self) -> None:
        if self._waiting:
            self._waiting.popleft().set()

    def _count_in_use(self, change: int) -> None:
        self._in_use += change
        self.session.end_when_idle(wanted=self._has_abandoned and not self._in_use)


class Handle(NamedTuple):
    """An open file or folder. It is closed or abandoned once."""

    owner: Handles
    encoded: bytes

    def send(self, kind: Request, *fields: bytes) -> asyncio.Future[Answer]:
        return self.owner.session.send(kind, self.encoded, *fields)

    def close(self) -> asyncio.Future[Answer]:
        """Send the request to close it, whose answer needn't be awaited."""
        return self.owner.close(self.encoded)

    async def close_quietly(self) -> None:
        with suppress(Denied, Unreachable):
            await asyncio.shield(self.close())

    def abandon(self) -> None:
        self.owner.abandon()
