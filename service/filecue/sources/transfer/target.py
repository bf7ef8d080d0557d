"""A download as the target of a transfer."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from filecue.rules.digests import Digest
from filecue.rules.values import Version
from filecue.sources.protocol import Meter, Unreadable
from filecue.sources.transfer.download import Download, Record
from filecue.sources.transfer.room import NoRoom, Reservation
from filecue.sources.transfer.routine import OVERLAP, Copy, Held
from filecue.system.threads import in_thread

T = TypeVar("T")

# A crash costs a download at most so many seconds of its progress.
_SECURE_SECONDS = 1.0


@contextmanager
def disk_errors(download_to: str) -> Iterator[None]:
    """Turn an error of the local disk into the reason for which a download waits."""
    try:
        yield
    except OSError as error:
        kind = NoRoom if error.errno in (errno.ENOSPC, errno.EDQUOT) else Unreadable
        raise kind(f"can't write to {download_to}: {error.strerror}") from None


class DownloadTarget:
    """For one try at one download. Its calls raise OSError, NoRoom and TooLarge."""

    def __init__(self, download: Download, path: str, version: Version, reservation: Reservation, meter: Meter) -> None:
        self._download = download
        self._empty = self.record = Record(path, version)
        self._reservation = reservation
        self._meter = meter
        self._size = 0
        self.has_started_over = False
        self._secured_at = time.monotonic()
        # A call on a thread goes on when its task is cancelled. These keep it from overtaking or following the last.
        self._lock = threading.Lock()
        self._is_suspended = False

    def expect_original_to_stay(self) -> None:
        """Say before the transfer that reading can't remove the original, so this will be no only copy."""
        self._empty = self.record = self._empty._replace(original_stayed=True)

    async def resume(self, digest: Digest) -> Held:
        held = await self._in_turn(partial(self._read_back, digest))
        self.record = self._empty._replace(size=held.size)
        self._set_size(held.size)
        return held

    async def start_over(self) -> None:
        await self._in_turn(partial(self._download.begin, self._empty))
        self.record = self._empty
        self.has_started_over = True
        self._reservation.give_back(self._size)
        self._set_size(0)

    async def append(self, block: bytes) -> None:
        await self._reservation.spend(len(block))
        await self._in_turn(partial(self._download.write, block, self._size))
        self._set_size(self._size + len(block))
        if time.monotonic() - self._secured_at >= _SECURE_SECONDS:
            await self._secure(self.record._replace(size=self._size))

    async def publish(self, copy: Copy) -> None:
        await self._secure(self.record._replace(size=copy.size, sha256=copy.sha256))

    async def suspend(self) -> None:
        if self.record.sha256 is None:
            # On a full disk this fails too, and the download goes on from its last record.
            with suppress(OSError):
                await self._in_turn(self._close)

    async def note_that_original_stayed(self) -> None:
        self.record = self.record._replace(original_stayed=True)
        await in_thread(partial(self._download.note, self.record))

    async def _secure(self, record: Record) -> None:
        await self._in_turn(partial(self._download.secure, record))
        self.record = record
        self._secured_at = time.monotonic()

    def _set_size(self, size: int) -> None:
        self._meter.done += size - self._size
        self._size = size
        self._reservation.room.note_size(self._download, size)

    async def _in_turn(self, call: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                if self._is_suspended:
                    raise OSError(errno.ECANCELED, "the download has been suspended")
                return call()

        return await in_thread(locked)

    def _close(self) -> None:
        self._is_suspended = True
        recorded = self._download.record()
        # A call that was cancelled may have published it, or started it over.
        if recorded and recorded.sha256 is None and recorded.size < self._size <= os.stat(self._download.data).st_size:
            self._download.secure(recorded._replace(size=self._size))

    def _read_back(self, digest: Digest) -> Held:
        download = self._download
        record = download.present()
        if not record or record.version != self._empty.version or record.sha256 or not record.size:
            download.begin(self._empty)
            return Held()
        os.truncate(download.data, record.size)
        tail = b""
        for block in download.blocks(record.size):
            digest.update(block)
            tail = (tail + block[-OVERLAP:])[-OVERLAP:]
        return Held(record.size, tail)
