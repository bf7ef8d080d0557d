"""Many things at a time on one thread, so that one seed decides them all."""

import heapq
import time
from itertools import count


class Agenda:
    def __init__(self):
        self._due = []
        self._order = count()

    def add(self, steps, after=0.0):
        """`steps` is a generator that yields how long it pauses."""
        heapq.heappush(self._due, (time.monotonic() + after, next(self._order), steps))

    def run(self, seconds):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            if self._due and self._due[0][0] <= now:
                steps = heapq.heappop(self._due)[2]
                if (pause := next(steps, None)) is not None:
                    self.add(steps, pause)
            else:
                time.sleep(min(self._due[0][0] if self._due else end, end) - now)

    def finish(self):
        while self._due:
            self.run(0.05)
