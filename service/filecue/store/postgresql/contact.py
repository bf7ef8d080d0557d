"""Whether a replica knows enough to judge the silence of the others."""

import math
import time

# After an outage the leases of all have run out. Each replica gives the others so many renewals' time to come back:
# before it takes their sources, and before it takes their attempts.
_BEATS_FOR_SOURCES = 3
_BEATS_FOR_ATTEMPTS = 10
# A smaller step of the database's clock fits into the spare second of a lease.
_LEAST_CLOCK_STEP = 0.5


class Contact:
    """Follows for how long a replica has been in touch with the database, and that one's clock has run evenly."""

    def __init__(self, beat: float, outage_seconds: float) -> None:
        """`outage_seconds` is the longest that a replica's jobs outlive its last renewal."""
        self._beat = beat
        self._outage_seconds = outage_seconds
        # These two are monotonic.
        self._in_touch_since = math.inf
        self._clock_even_since = math.inf
        # The database's time at the last renewal, and the most by which it can have been ahead of the monotonic clock.
        self._database_time = 0.0
        self._greatest_offset = -math.inf

    def note_break(self) -> None:
        self._in_touch_since = math.inf

    def note_renewal(self, began: float, database_time: float) -> None:
        """Take in the database's answer to a renewal that was sent at the monotonic time `began`."""
        now = time.monotonic()
        if database_time - now > self._greatest_offset + _LEAST_CLOCK_STEP:
            # This is the first answer, or the clock has jumped ahead, as that of a promoted server may. Leases that
            # were written before may seem to have run out while their jobs still run.
            self._in_touch_since = self._clock_even_since = now
        self._in_touch_since = min(self._in_touch_since, now)
        self._database_time = database_time
        self._greatest_offset = database_time - began

    @property
    def may_take_sources(self) -> bool:
        return time.monotonic() - self._in_touch_since >= _BEATS_FOR_SOURCES * self._beat

    @property
    def jobs_ended_before(self) -> float:
        """The database's time before which a replica's hold on its attempts must have run out, to be taken over."""
        now = time.monotonic()
        is_in_touch = now - self._in_touch_since >= _BEATS_FOR_ATTEMPTS * self._beat
        is_clock_even = now - self._clock_even_since >= self._outage_seconds
        return self._database_time if is_in_touch and is_clock_even else 0.0
