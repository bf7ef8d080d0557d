"""An attempt's file: it takes the job's output, and its lock shows that the attempt still lives.

The lock is taken before the job starts and is inherited, so it outlasts a `kill -9` of the service for
exactly as long as the job's processes do. Output goes to a file, not a pipe, so that they can go on.
"""

import fcntl
import os
from contextlib import suppress
from typing import Self

from filecue.rules.runs import Result

TRIM_SECONDS = 0.1
_SLACK = 1024**2


def no_room(folder: str, error: OSError) -> Result:
    return Result("unreachable", f"can't make its files in {folder}: {error.strerror}")


class Spool:
    def __init__(self, folder: str, run_id: str, limit: int, flags: int = 0) -> None:
        """Opens the file of an attempt that has begun."""
        self.path = f"{folder}/{run_id}.out"
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | flags, 0o600)
        self._limit = limit
        self._kept = b""
        self._total = 0

    @classmethod
    def create(cls, folder: str, run_id: str, limit: int) -> Self:
        spool = cls(folder, run_id, limit, os.O_CREAT | os.O_TRUNC)
        if not spool.lock():
            os.close(spool.descriptor)
            raise BlockingIOError(0, "an earlier attempt still holds them")
        return spool

    def lock(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def tail(self) -> tuple[int, int]:
        """The length and the offset of the part that is worth keeping."""
        size = os.fstat(self.descriptor).st_size
        return min(size, self._limit), max(size - self._limit, 0)

    def keep(self, tail: bytes, offset: int) -> None:
        self._kept = (self._kept + tail)[-self._limit :] if self._limit else b""
        self._total += offset + len(tail)

    def trim(self, slack: int = _SLACK) -> None:
        """Take the output's end into memory and empty the file, if more than `slack` lies before that end."""
        with suppress(OSError):
            length, offset = self.tail()
            if offset > slack and length + offset:
                self.keep(os.pread(self.descriptor, length, offset), offset)
                os.ftruncate(self.descriptor, 0)

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        os.close(self.descriptor)

    def output(self) -> bytes:
        """What has been kept."""
        dropped = self._total - len(self._kept)
        return (b"[%d earlier bytes were dropped]\n" % dropped if dropped else b"") + self._kept
