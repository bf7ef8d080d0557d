"""Blocking calls on threads that may never come back.

A call into a dead mount can block for ever. So there is no limit on the number of threads, which
would let one mount starve the rest, and all are daemons, which nothing joins at exit. Callers bound
the number of their own outstanding calls.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], "asyncio.Future[Any]"]]

# A thread holds some 70 kB for as long as it lives, and a start or a reload calls up one for each source.
_IDLE_SECONDS = 5
_idle: list[_Inbox] = []


def in_thread(function: Callable[[], T]) -> "asyncio.Future[T]":
    """Start `function` now. Cancelling the future abandons the call, and doesn't stop it."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _hand_over(function, future)
    return future


def _hand_over(function: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox,), name="filecue-io", daemon=True).start()
        except RuntimeError:
            # The limit on processes is used up, for now.
            future.get_loop().call_later(0.05, _hand_over, function, future)
            return
    inbox.put((function, future))


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _call(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            # If it isn't on the list, someone has just taken it and work is on the way.
            with suppress(ValueError):
                _idle.remove(inbox)
                return


def _call(inbox: _Inbox, function: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    result, error = None, None
    try:
        result = function()
    except Exception as raised:
        error = raised
    _idle.append(inbox)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(deliver, future, result, error)


def deliver(future: "asyncio.Future[Any]", result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
