"""What the backends share: one task commits all waiting writes together, and waits for as long as that fails."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from filecue.store.database import StateError, Transaction
from filecue.system import logs
from filecue.system.wakeup import Wakeup

T = TypeVar("T")
Verb = Callable[[Transaction], Any]

RETRY_SECONDS = 0.5
_IDLE_CHECK_SECONDS = 2.0
_TURNS_TO_START = 3


class Unavailable(Exception):
    """The disk or the server has failed, and nothing was written. It may work next time."""


class Agenda:
    """What a transaction has put off until just before its commit, and until after it."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.steps: dict[Hashable, Verb] = {}
        self.callbacks: list[tuple[Callable[..., object], tuple[object, ...]]] = []

    def start_work(self, key: Hashable, step: Verb) -> None:
        self.steps[key] = step

    def start_last(self, key: Hashable, step: Verb) -> None:
        # They are taken from the end.
        if key not in self.steps:
            self.steps = {key: step} | self.steps

    def call_off(self, key: Hashable) -> None:
        self.steps.pop(key, None)

    def then(self, callback: Callable[..., object], *arguments: object) -> None:
        self.callbacks.append((callback, arguments))


class Commit(NamedTuple):
    results: list[Any]
    agenda: Agenda
    # Why no run may start.
    trouble: str | None = None


class Committer(ABC):
    def __init__(self, name: str, instance: str) -> None:
        self.name = name
        self.instance = instance
        self.owner = secrets.token_hex(8)
        self.trouble: str | None = None
        self._waiting: list[tuple[Verb, asyncio.Future[Any]]] = []
        self.refusal: StateError | None = None
        self._items: dict[Hashable, list[Any]] = {}
        self._wakeup = Wakeup()

    @abstractmethod
    async def _read(self, verb: Callable[[Transaction], T]) -> T:
        """Raises Unavailable."""

    @abstractmethod
    async def _commit(self) -> Commit:
        """Of what `_gather` gives. Raises Unavailable. Also called now and then when idle, to find trouble."""

    def _gather(self) -> list[Verb]:
        """They stay in the list until they are durable."""
        self._items = {}
        return [verb for verb, _ in self._waiting]

    async def read(self, verb: Callable[[Transaction], T]) -> T:
        return await self._persist(lambda: self._read(verb))

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                await self._bear(error)

    def write(self, verb: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((verb, future))
        self._wakeup.set()
        if self.refusal:
            self.refuse_writes(self.refusal)
        return future

    def write_each(self, verb: Callable[[Transaction, Sequence[T]], None], item: T) -> "asyncio.Future[None]":
        items = self._items.setdefault(verb, [])
        items.append(item)
        return self.write((lambda tx: verb(tx, items)) if len(items) == 1 else lambda _: None)

    async def commit_forever(self) -> None:
        while True:
            await self._wakeup.wait(RETRY_SECONDS if self.trouble else _IDLE_CHECK_SECONDS)
            try:
                results, agenda, trouble = await self._commit()
            except Unavailable as error:
                await self._bear(error)
                self._wakeup.set()
                continue
            if self.refusal:
                return
            # Fewer, if this is an earlier commit whose answer had been lost.
            group, self._waiting = self._waiting[: len(results)], self._waiting[len(results) :]
            if self._waiting:
                self._wakeup.set()
            self.report(trouble)
            for callback, arguments in agenda.callbacks:
                callback(*arguments)
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)
            # The runs that it has claimed start first, without competing for the GIL, and the next group grows.
            for _ in range(_TURNS_TO_START if self._waiting else 0):
                await asyncio.sleep(0)

    def refuse_writes(self, error: StateError) -> None:
        """After the last commit, for the callers that outlive it."""
        waiting, self._waiting, self.refusal = self._waiting, [], error
        for _, future in waiting:
            if not future.done():
                future.set_exception(error)
                # Nobody need be waiting for it.
                future.exception()

    async def _bear(self, error: Unavailable) -> None:
        self.report(str(error))
        await asyncio.sleep(RETRY_SECONDS)

    def report(self, trouble: str | None) -> None:
        if trouble and not self.trouble:
            logs.logger().error("state_failing", path=self.name, reason=f"{trouble}; no run starts until it clears")
        elif self.trouble and not trouble:
            logs.logger().info("state_recovered", path=self.name)
        self.trouble = trouble
