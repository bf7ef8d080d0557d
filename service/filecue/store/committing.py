"""What the backends share: one task commits all waiting writes together, and waits for as long as that fails."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from filecue.store.database import StateError, Transaction
from filecue.system import logs
from filecue.system.boundaries import Backoff, is_escalation
from filecue.system.wakeup import Wakeup

T = TypeVar("T")
Verb = Callable[[Transaction], Any]

RETRY_SECONDS = 0.5
_IDLE_CHECK_SECONDS = 2.0
_TURNS_TO_START = 3
_LARGE_GROUP = 12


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


class _Write(NamedTuple):
    """A write that waits for its commit."""

    verb: Verb
    future: "asyncio.Future[Any]"
    # For one that was given to `write_each`: all items of its group, and the verb that writes only its own.
    group: list[Any] | None = None
    alone: Verb | None = None


class _Step(NamedTuple):
    key: Hashable
    verb: Verb


def _raise(error: Exception) -> None:
    raise error


def _nothing(_: Transaction) -> None:
    pass


def _fail(future: "asyncio.Future[Any]", error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
        # Nobody need be waiting for it.
        future.exception()


class Committer(ABC):
    def __init__(self, name: str, instance: str) -> None:
        self.name = name
        self.instance = instance
        self.owner = secrets.token_hex(8)
        self.trouble: str | None = None
        # A command that only visits the state ends with the error.
        self.on_error: Callable[[Exception], object] = _raise
        # How long a commit with few writes waits for more.
        self.gather_seconds = 0.0
        self._waiting: list[_Write] = []
        self.refusal: StateError | None = None
        self._items: dict[Hashable, list[Any]] = {}
        self._wakeup = Wakeup()
        # What has raised an error in the last transaction: a write, by its place in `_waiting`, or a step.
        self._culprit: int | _Step | None = None
        # The keys of the steps that have failed, which commits leave out until their pause is over.
        self._suspended: frozenset[Hashable] = frozenset()
        self._backoff = Backoff()

    @property
    def has_failing_step(self) -> bool:
        return bool(self._suspended) and self._backoff.is_long

    @abstractmethod
    async def _read(self, verb: Callable[[Transaction], T]) -> T:
        """Raises Unavailable."""

    @abstractmethod
    async def _commit(self) -> Commit:
        """Of what `_gather` gives. Raises Unavailable. Also called now and then when idle, to find trouble."""

    def _gather(self) -> list[Verb]:
        """They stay in the list until they are durable."""
        self._items = {}
        return [write.verb for write in self._waiting]

    def _drop_cancelled_writes(self) -> None:
        """Forget the writes whose callers were cancelled. Those of `write_each` depend on each other, and stay."""
        self._waiting = [write for write in self._waiting if write.alone or not write.future.cancelled()]

    def _run_verbs(self, tx: Transaction, verbs: Sequence[Verb]) -> list[Any]:
        results: list[Any] = []
        try:
            for verb in verbs:
                results.append(verb(tx))
        except Exception:
            self._culprit = len(results)
            raise
        return results

    def _run_steps(self, tx: Agenda) -> None:
        while tx.steps:
            key, step = tx.steps.popitem()
            if key in self._suspended:
                continue
            try:
                step(cast(Transaction, tx))
            except Exception:
                self._culprit = _Step(key, step)
                raise

    async def read(self, verb: Callable[[Transaction], T]) -> T:
        return await self._persist(lambda: self._read(verb))

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                await self._bear(error)

    def write(self, verb: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        return self._add(verb)

    def write_each(self, verb: Callable[[Transaction, Sequence[T]], None], item: T) -> "asyncio.Future[None]":
        items = self._items.setdefault(verb, [])
        items.append(item)
        # The first write of a group does the work of all.
        together: Verb = (lambda tx: verb(tx, items)) if len(items) == 1 else _nothing
        return self._add(together, items, lambda tx: verb(tx, [item]))

    def _add(self, verb: Verb, group: list[Any] | None = None, alone: Verb | None = None) -> "asyncio.Future[Any]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(verb, future, group, alone))
        self._wakeup.set()
        if self.refusal:
            self.refuse_writes(self.refusal)
        return future

    async def commit_forever(self) -> None:
        while True:
            await self._wakeup.wait(RETRY_SECONDS if self.trouble else _IDLE_CHECK_SECONDS)
            if self.gather_seconds and len(self._waiting) < _LARGE_GROUP:
                await asyncio.sleep(self.gather_seconds)
            self._culprit = None
            try:
                results, agenda, trouble = await self._commit()
            except Exception as error:
                await self._recover_from(error)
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
                try:
                    callback(*arguments)
                except Exception as error:
                    self.on_error(error)
            for write, result in zip(group, results, strict=True):
                if not write.future.done():
                    write.future.set_result(result)
            # The runs that it has claimed start first, without competing for the GIL, and the next group grows.
            for _ in range(_TURNS_TO_START if self._waiting else 0):
                await asyncio.sleep(0)

    async def _recover_from(self, error: Exception) -> None:
        """Take out what has made a transaction fail. It has been rolled back, and the rest of it is done again."""
        if isinstance(error, Unavailable):
            await self._bear(error)
            return
        if is_escalation(error):
            raise error
        self.on_error(error)
        if self.refusal:
            return
        if isinstance(self._culprit, int):
            self._fail_write(self._culprit, error)
        elif self._culprit:
            self._suspend(self._culprit)
        else:
            # No write is to blame, so all of them wait, as they do for a disk that fails.
            self.report(f"unexpected error: {type(error).__name__}")
            await asyncio.sleep(self._backoff.next_pause())

    def _fail_write(self, place: int, error: Exception) -> None:
        """Give a write its error. A group is split instead, so that the next try finds the item that is at fault."""
        group = self._waiting[place].group
        if group is None or len(group) == 1:
            _fail(self._waiting.pop(place).future, error)
            return
        for number, write in enumerate(self._waiting):
            if write.group is group and write.alone:
                self._waiting[number] = _Write(write.alone, write.future)

    def _suspend(self, step: _Step) -> None:
        """Commit without this step for a while, since the writes that ask for it don't depend on it."""
        self._suspended |= {step.key}
        asyncio.get_running_loop().call_later(self._backoff.next_pause(), self._resume, step)

    def _resume(self, step: _Step) -> None:
        self._suspended -= {step.key}
        self.write(lambda tx: tx.start_work(step.key, step.verb))

    def refuse_writes(self, error: StateError) -> None:
        """After the last commit, for the callers that outlive it."""
        waiting, self._waiting, self.refusal = self._waiting, [], error
        for write in waiting:
            _fail(write.future, error)

    async def _bear(self, error: Unavailable) -> None:
        self.report(str(error))
        await asyncio.sleep(RETRY_SECONDS)

    def report(self, trouble: str | None) -> None:
        if trouble and not self.trouble:
            logs.logger().error("state_failing", path=self.name, reason=f"{trouble}; no run starts until it clears")
        elif self.trouble and not trouble:
            logs.logger().info("state_recovered", path=self.name)
        self.trouble = trouble
