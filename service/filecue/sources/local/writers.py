"""Writers that inotify has shown and that haven't closed their files, for where no lease can be had."""

import time
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

# The kernel announces a new file just before its creator counts as a writer.
_CREATION = 1.0
# A file that was created and written is closed in the end, unless it was a new hard link that was then truncated.
_STALLED_UPLOAD = 24 * 3600.0
_REMEMBERED = 1000
# The stretch of an upload that began under an earlier watcher.
_EARLIER = -1


class _Mark(NamedTuple):
    time: float
    written: bool
    # If the file's creation was seen, the stretch of unbroken notifications in which that was.
    created_in: int | None


class Writers:
    def __init__(self, expiry: float) -> None:
        """A mark expires, because `truncate` and `utime` look like writes and no close follows them."""
        self._expiry = expiry
        self._marks: dict[str, _Mark] = {}
        self._moving: tuple[int, _Mark | None] = (0, None)
        self._stretch = 0

    def created(self, path: str) -> None:
        self._marks[path] = _Mark(time.monotonic(), False, self._stretch)

    def written(self, path: str) -> bool:
        """Says whether this is the first sign of the writer."""
        before = self._marks.get(path)
        created_in = before.created_in if before else None
        self._marks[path] = _Mark(time.monotonic(), True, self._stretch if created_in == _EARLIER else created_in)
        return before is None

    def lost_track(self) -> None:
        """A close may have gone unseen."""
        self._stretch += 1

    def ended(self, path: str) -> None:
        self._marks.pop(path, None)

    def moved_out(self, path: str, cookie: int) -> None:
        self._moving = cookie, self._marks.pop(path, None)

    def moved_in(self, path: str, cookie: int) -> None:
        self.ended(path)
        moving, mark = self._moving
        if mark and moving == cookie:
            self._marks[path] = mark

    def is_open(self, path: str, lease: bool | None, size: int) -> bool:
        """`lease` is the kernel's own answer, if it gave one."""
        mark = self._marks.get(path)
        # A new hard link is created too, and never closed.
        if lease or mark is None or (size and not mark.written):
            return bool(lease)
        age = time.monotonic() - mark.time
        if lease is None:
            return age < self._lifetime(mark)
        return not mark.written and age < _CREATION

    def summary(self) -> dict[str, bool]:
        """For the next watcher: the files that have been open longest, and whether each is a new one."""
        now = time.monotonic()
        live = ((path, mark) for path, mark in self._marks.items() if now - mark.time < self._lifetime(mark))
        return {path: mark.created_in in (self._stretch, _EARLIER) for path, mark in islice(live, _REMEMBERED)}

    def recall(self, summary: Mapping[str, bool]) -> None:
        """Each may have been closed unseen, so its mark expires unless another write shows that it wasn't."""
        now = time.monotonic()
        self._marks |= {path: _Mark(now, True, _EARLIER if is_new else None) for path, is_new in summary.items()}

    def expire(self) -> None:
        now = time.monotonic()
        self._marks = {path: mark for path, mark in self._marks.items() if now - mark.time < self._lifetime(mark)}

    def _lifetime(self, mark: _Mark) -> float:
        is_upload = mark.written and mark.created_in == self._stretch
        return max(self._expiry, _STALLED_UPLOAD) if is_upload else self._expiry
