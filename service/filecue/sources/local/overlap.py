"""Overlapping the calls to a slow mount, where the cost is the round trip."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_HELPERS = 15
# A call that is answered from a cache takes a few microseconds, and threads would only slow it down.
_ROUND_TRIP = 100e-6
_SLOW_IN_A_ROW = 2


class Helpers:
    """The threads that one read may add to its own, however its uses of `map` are nested."""

    def __init__(self) -> None:
        self._free = threading.Semaphore(_HELPERS)

    def map(self, function: Callable[[T], R], items: Iterable[T], until: Callable[[], bool] = bool) -> list[R]:
        """Blocks. Gives the results for the first item, and for the next ones `until` it is told to stop.

        It works alone for as long as it doesn't wait. No helper is still at work when it returns or raises.
        """
        pending = list(enumerate(items))[::-1]
        results: dict[int, R] = {}
        errors: list[Exception] = []
        threads: list[threading.Thread] = []

        def step() -> bool:
            try:
                number, item = pending.pop()
            except IndexError:
                return False
            try:
                results[number] = function(item)
            except Exception as error:
                errors.append(error)
            if errors or until():
                pending.clear()
            return True

        def assist() -> None:
            while step():
                pass
            self._free.release()

        slow = 0
        while pending:
            began, worked = time.monotonic(), time.thread_time()
            step()
            waited = time.monotonic() - began - (time.thread_time() - worked)
            slow = slow + 1 if waited > _ROUND_TRIP else 0
            while slow >= _SLOW_IN_A_ROW and len(pending) > 1 and (thread := self._start(assist)):
                threads.append(thread)
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return [results[number] for number in range(len(results))]

    def _start(self, work: Callable[[], None]) -> threading.Thread | None:
        if not self._free.acquire(blocking=False):
            return None
        thread = threading.Thread(target=work, name="filecue-io", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            # The limit on processes is used up. The place stays taken, so that this read soon stops trying.
            return None
        return thread
