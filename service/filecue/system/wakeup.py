"""A wake-up for a task that also has a deadline."""

import asyncio
import math
from contextlib import suppress


class Wakeup:
    """Remembers being set until one `wait` returns. For one waiter."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set = self._event.set
        self.is_set = self._event.is_set

    async def was_set(self, seconds: float) -> bool:
        """As `wait`, and says whether that was cut short."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), None if seconds == math.inf else seconds)
        is_set = self._event.is_set()
        self._event.clear()
        return is_set

    async def wait(self, seconds: float = math.inf) -> None:
        if seconds <= 0 or self._event.is_set():
            await asyncio.sleep(0)
        elif seconds == math.inf:
            await self._event.wait()
        else:
            timer = asyncio.get_running_loop().call_later(seconds, self.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()
