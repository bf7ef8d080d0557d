"""Messages whose answers may come after their attempts have ended.

A broker or a mail server that is slow to answer still has the message, and would deliver each further copy too. So the
exchange outlives its attempt, and the run's next attempt waits for the same answer instead of sending again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from filecue.actions.calls import Call
from filecue.rules.runs import Result
from filecue.system.jsontext import compact

Exchange = Callable[[Call], Coroutine[Any, Any, Result]]
# Says whether the attempt should stop waiting for now.
Impatience = Callable[[Call], Awaitable[bool]]

_LOOK_SECONDS = 0.1


class Outbox:
    """The exchanges of one job that are under way, and those that have succeeded while no attempt was waiting."""

    def __init__(self) -> None:
        self._exchanges: dict[bytes, asyncio.Task[Result]] = {}

    async def send(
        self, run: Mapping[str, Any], exchange: Exchange, call: Call, gives_up: Impatience | None = None
    ) -> Result:
        """Carry out the exchange, unless an earlier attempt has sent the same message, and return its result."""
        # The id alone won't do: a run whose files have changed since has something new to say.
        message = compact({**run, "attempt": None})
        task = self._exchanges.get(message)
        if task:
            call.sent = True
        else:
            task = self._exchanges[message] = asyncio.create_task(exchange(call))
            task.add_done_callback(partial(self._forget_failure, message))
        try:
            while not task.done():
                await asyncio.wait([task], timeout=_LOOK_SECONDS if gives_up else None)
                if gives_up and not task.done() and await gives_up(call):
                    return call.unanswered(call.why_silent)
            self._exchanges.pop(message, None)
            return task.result()
        finally:
            is_in_doubt = call.sent and not call.answer
            if not is_in_doubt:
                self._exchanges.pop(message, None)
                task.cancel()

    async def close(self) -> None:
        tasks = list(self._exchanges.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget_failure(self, message: bytes, task: "asyncio.Task[Result]") -> None:
        """Let the next attempt send the message again, if this exchange has ended without success."""
        has_succeeded = not task.cancelled() and not task.exception() and task.result().outcome == "succeeded"
        if not has_succeeded and self._exchanges.get(message) is task:
            del self._exchanges[message]
