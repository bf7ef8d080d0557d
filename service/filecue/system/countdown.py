"""One timer for many waits of the same length, most of which are called off."""

import asyncio
from collections.abc import Callable


class Countdown:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # In the order of their start, which is that of their end.
        self._waits: dict[object, tuple[float, Callable[..., object], tuple[object, ...]]] = {}
        self._is_set = False

    def start(self, key: object, callback: Callable[..., object], *arguments: object) -> None:
        """Call back in `seconds`, unless `stop` comes first. The key must not be waiting already."""
        loop = asyncio.get_running_loop()
        self._waits[key] = loop.time() + self._seconds, callback, arguments
        if not self._is_set:
            self._is_set = True
            loop.call_later(self._seconds, self._ring, loop)

    def stop(self, key: object) -> None:
        self._waits.pop(key, None)

    def _ring(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        over = [key for key, wait in self._waits.items() if wait[0] <= now]
        due = [self._waits.pop(key) for key in over]
        self._is_set = bool(self._waits)
        if self._waits:
            # A timer can be no finer than a millisecond.
            loop.call_later(max(next(iter(self._waits.values()))[0] - now, 0.001), self._ring, loop)
        for _, callback, arguments in due:
            callback(*arguments)
