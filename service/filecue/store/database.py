"""What the verbs need of a database."""

import functools
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence, Sized
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
V = TypeVar("V", bound="Verbs")


class StateError(Exception):
    """The state can't be used. The message says why, and the way out."""


class Transaction(Protocol):
    # Wall time.
    now: float

    def execute(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def for_rows(self, sql: str, rows: Sequence[Sequence[object]]) -> list[Any]:
        """Run a statement in which `{rows}` stands for a list of rows, in as few calls as can be."""

    def rows(self, sql: str, *values: object) -> list[Any]: ...

    def row(self, sql: str, *values: object) -> Any:
        """The first row, or None."""

    def start_work(self, key: Hashable, step: Callable[["Transaction"], None]) -> None:
        """Run `step` just before the commit, once for each key. While the disk is nearly full, it waits."""

    def then(self, callback: Callable[..., object], *arguments: object) -> None:
        """Call back on the event loop, once this has been committed."""


class Database(Protocol):
    instance: str
    owner: str
    # Why writes are waiting, or None.
    trouble: str | None

    def read(self, verb: Callable[[Transaction], T]) -> Awaitable[T]:
        """Sees every write that has returned."""

    def write(self, verb: Callable[[Transaction], T]) -> Awaitable[T]:
        """Returns once it is durable, however long the disk fails. `verb` may be run more than once."""

    def write_each(self, verb: Callable[[Transaction, Sequence[T]], None], item: T) -> Awaitable[None]:
        """As `write`. The verb is called once a commit, with all the items that have been given for it."""


def among(items: Sized) -> str:
    """A placeholder for each item."""
    return ", ".join("?" * len(items))


class Verbs:
    """A group of verbs. Each is one transaction, written as a plain function and called as an awaitable."""

    def __init__(self, database: Database) -> None:
        self.database = database


def reads(verb: Callable[Concatenate[V, Transaction, P], T]) -> Callable[Concatenate[V, P], Awaitable[T]]:
    @functools.wraps(verb)
    def call(self: V, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self.database.read(lambda tx: verb(self, tx, *args, **kwargs))

    return call


def writes(verb: Callable[Concatenate[V, Transaction, P], T]) -> Callable[Concatenate[V, P], Awaitable[T]]:
    @functools.wraps(verb)
    def call(self: V, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self.database.write(lambda tx: verb(self, tx, *args, **kwargs))

    return call
