"""What the dispatcher needs of an action."""

from typing import Protocol

from filecue.rules.runs import Result
from filecue.rules.templates import Context


class Execution(Protocol):
    """An attempt that is under way."""

    async def wait(self) -> Result:
        """How it ended. One that was recovered and whose end can't be known is `interrupted`."""

    def cancel(self, *, force: bool) -> None:
        """Ask it to end or, with `force`, make it. `wait` returns when it has."""


class Action(Protocol):
    async def start(self, context: Context) -> Execution | Result:
        """Begin an attempt that has been committed. A result says why it couldn't begin."""

    async def check(self) -> str | None:
        """What would keep every attempt from beginning, as `key: cause; way out`."""

    async def close(self) -> None: ...
