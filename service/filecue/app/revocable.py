"""Work that a replica may do only while it has its sources."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import anyio


class RevocableWork:
    """Cancels the calls that it has wrapped, all at once, while the tasks that make them go on."""

    def __init__(self) -> None:
        self._under_way: dict[anyio.CancelScope, asyncio.Event] = {}

    def wrap(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Coroutine[Any, Any, None]]:
        """Return a function that does the work, and returns early if that is revoked. It must be called just once."""
        scope, ended = anyio.CancelScope(), asyncio.Event()
        self._under_way[scope] = ended

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                del self._under_way[scope]
                ended.set()

        return run

    async def revoke(self) -> None:
        """Cancel all work that has been wrapped so far, and wait for its end."""
        under_way = dict(self._under_way)
        for scope in under_way:
            scope.cancel()
        for ended in under_way.values():
            await ended.wait()
