"""How much the transfers of one connection ask for ahead.

Together they keep about half a second's worth of bytes under way, in equal shares. That fills a far link, and on a
slow one it leaves other requests only a short queue to wait behind.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

# OpenSSH's client has as many requests of this size under way, so servers are made for that.
LARGEST_BLOCK = 32 * 1024
_MOST_REQUESTS = 64
MOST_BYTES_UNDER_WAY = _MOST_REQUESTS * LARGEST_BLOCK
# A server that states its limits takes larger reads, which cost much less for each byte.
LARGE_READ = 128 * 1024
SMALLEST_BLOCK = 2 * 1024
_QUEUE_SECONDS = 0.5


class Pacing:
    def __init__(self) -> None:
        # In seconds, on an idle link.
        self.round_trip = 0.0
        self._transfers = 0
        # The time and size of each block that has lately got through, and the sum of those sizes.
        self._recent: deque[tuple[float, int]] = deque()
        self._recent_bytes = 0

    @contextmanager
    def transfer(self) -> Iterator[None]:
        """Give a share to one more transfer."""
        self._transfers += 1
        try:
            yield
        finally:
            self._transfers -= 1

    def note(self, size: int) -> None:
        """Note that so many bytes have got through."""
        self._recent.append((time.monotonic(), size))
        self._recent_bytes += size

    def share(self, largest_block: int = LARGEST_BLOCK) -> tuple[int, int]:
        """Return the size of a transfer's next block, and how many blocks it may have under way."""
        since = time.monotonic() - max(_QUEUE_SECONDS, 2 * self.round_trip)
        while self._recent and self._recent[0][0] < since:
            self._recent_bytes -= self._recent.popleft()[1]
        transfers = max(self._transfers, 1)
        share = min(LARGEST_BLOCK + self._recent_bytes, MOST_BYTES_UNDER_WAY) // transfers
        block = min(max(share // 4, SMALLEST_BLOCK), largest_block)
        return block, max(share // block, 1)
