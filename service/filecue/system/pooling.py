"""Doing together what was asked for at about the same time, because a hop to a thread costs more than most calls."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from filecue.system.threads import deliver

T = TypeVar("T")
R = TypeVar("R")


class Pool(Generic[T, R]):
    """`work` gets all the items that are waiting, and returns a result for each. One call runs at a time."""

    def __init__(self, work: Callable[[Sequence[T]], Awaitable[Sequence[R]]]) -> None:
        self._work = work
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def __call__(self, item: T) -> "asyncio.Future[R]":
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._task = self._task or asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = [each for each in self._waiting if not each[1].done()], []
            try:
                results = await self._work([item for item, _ in group])
            except Exception as error:
                for _, future in group:
                    deliver(future, None, error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    deliver(future, result, None)
        self._task = None
