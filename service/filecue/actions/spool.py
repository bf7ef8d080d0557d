"""An attempt's file: it takes the job's output, and its lock shows that the attempt still lives.

The lock is taken before the job starts and is inherited, so it outlasts a `kill -9` of the service for
exactly as long as the job's processes do. Output goes to a file, not a pipe, so that they can go on.
"""

import asyncio
import fcntl
import os
from collections.abc import Awaitable
from contextlib import suppress
from glob import glob
from typing import Self, TypeVar

import aiofiles

from filecue.actions import processes
from filecue.rules.runs import Result
from filecue.system.threads import in_thread

T = TypeVar("T")

_CHECK_SECONDS = 0.1
_SLACK = 1024**2


def _path(folder: str, run_id: str) -> str:
    return f"{folder}/{run_id}.out"


class Spool:
    def __init__(self, path: str, descriptor: int, limit: int) -> None:
        self.path = path
        self.descriptor = descriptor
        self._limit = limit
        self._kept = b""
        self._total = 0
        self._timer: asyncio.TimerHandle | None = None

    @classmethod
    def create(cls, folder: str, run_id: str, limit: int) -> Self:
        path = _path(folder, run_id)
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_APPEND | os.O_TRUNC, 0o600)
        spool = cls(path, descriptor, limit)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return spool

    async def collect(self, ending: Awaitable[T]) -> tuple[T, bytes]:
        """Wait for the job's end, keeping the file small meanwhile. Then remove it, and return its output."""
        self._trim_later()
        try:
            result = await ending
            size = os.fstat(self.descriptor).st_size
            if size:
                async with aiofiles.open(self.descriptor, "rb", buffering=0, closefd=False) as file:
                    await file.seek(max(size - self._limit, 0))
                    self._keep(await file.read(min(size, self._limit)), size)
        except asyncio.CancelledError:
            # The job may live on, and the next start must find its lock.
            os.close(self.descriptor)
            raise
        finally:
            if self._timer:
                self._timer.cancel()
        self.discard()
        dropped = self._total - len(self._kept)
        return result, (b"[%d earlier bytes were dropped]\n" % dropped if dropped else b"") + self._kept

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        os.close(self.descriptor)

    def _trim_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._trim)

    def _trim(self) -> None:
        with suppress(OSError):
            size = os.fstat(self.descriptor).st_size
            if size > self._limit + _SLACK:
                self._keep(os.pread(self.descriptor, self._limit, size - self._limit), size)
                os.ftruncate(self.descriptor, 0)
        self._trim_later()

    def _keep(self, tail: bytes, size: int) -> None:
        self._kept = (self._kept + tail)[-self._limit :] if self._limit else b""
        self._total += size


class Orphan:
    """An attempt that an earlier service began. Its exit status is lost, so it always ends as interrupted."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    @classmethod
    def find(cls, folder: str, run_id: str, limit: int) -> Self | None:
        path = _path(folder, run_id)
        try:
            return cls(Spool(path, os.open(path, os.O_RDWR), limit))
        except FileNotFoundError:
            return None

    def lives(self) -> bool:
        try:
            fcntl.flock(self._spool.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def holders(self) -> set[int]:
        """The processes that have the lock, as far as /proc shows them."""
        found = set()
        for link in glob("/proc/[0-9]*/fd/*"):
            with suppress(OSError):
                if os.readlink(link) == self._spool.path and self._has_lock(link):
                    found.add(int(link.split("/")[2]))
        return found

    def _has_lock(self, link: str) -> bool:
        """Someone who merely reads the output, with `tail -f`, is not part of the job."""
        with open(link.replace("/fd/", "/fdinfo/")) as details:
            return "FLOCK" in details.read() and link.split("/")[2] != str(os.getpid())

    async def wait(self) -> Result:
        _, output = await self._spool.collect(self._ended())
        return Result("interrupted", "the service ended while it ran", output)

    def cancel(self, *, force: bool) -> None:
        def signal() -> None:
            for holder in self.holders():
                with suppress(ProcessLookupError):
                    processes.signal_group(os.getpgid(holder), force=force)

        in_thread(signal)

    async def _ended(self) -> None:
        while self.lives():  # noqa: ASYNC110 (a blocking flock couldn't be cancelled)
            await asyncio.sleep(_CHECK_SECONDS)
