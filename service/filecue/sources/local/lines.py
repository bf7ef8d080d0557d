"""Short blocking calls of many sources, made one after another on one thread.

When a thousand sources are due together, a thread for each costs several times the work: they all hand the GIL on at
each system call. A line that doesn't move is broken up, so a call that hangs keeps the others for only a moment.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from filecue.system.threads import deliver, in_thread

T = TypeVar("T")

_CHECK_SECONDS = 0.05
# If it makes fewer between two checks, they are waiting for something, and had better wait side by side.
_LEAST_CALLS = 200


def in_line(function: Callable[[], T]) -> "asyncio.Future[T]":
    """As `in_thread`, but it may have to wait for others."""
    loop, line = asyncio.get_running_loop(), _Line.latest
    if not (line and line.is_open and line.loop is loop):
        line = _Line.latest = _Line(loop)
    future: asyncio.Future[T] = loop.create_future()
    line.waiting.append((function, future))
    return future


class _Line:
    latest: ClassVar["_Line | None"] = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.is_open = True
        self.waiting: deque[tuple[Callable[[], object], asyncio.Future[Any]]] = deque()
        # Held back until the line ends, since the tasks that they wake would compete for the GIL.
        self._outcomes: deque[tuple[asyncio.Future[Any], object, Exception | None]] = deque()
        self._timer = loop.call_soon(self._start)

    def _start(self) -> None:
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check, 0)
        in_thread(self._call_all).add_done_callback(self._end)

    def _check(self, before: int) -> None:
        if (made := len(self._outcomes)) - before >= _LEAST_CALLS:
            self._timer = self.loop.call_later(_CHECK_SECONDS, self._check, made)
            return
        self.is_open = False
        self._deliver()
        for _ in range(len(self.waiting)):
            in_thread(self._call_next).add_done_callback(self._deliver)

    def _end(self, _: object) -> None:
        self._timer.cancel()
        self._deliver()
        if self.is_open and self.waiting:
            self._start()
        else:
            self.is_open = False

    def _deliver(self, _: object = None) -> None:
        while self._outcomes:
            deliver(*self._outcomes.popleft())

    def _call_all(self) -> None:
        while self.is_open and self.waiting:
            self._call_next()

    def _call_next(self) -> None:
        try:
            function, future = self.waiting.popleft()
        except IndexError:
            return
        try:
            self._outcomes.append((future, function(), None))
        except Exception as error:
            self._outcomes.append((future, None, error))
