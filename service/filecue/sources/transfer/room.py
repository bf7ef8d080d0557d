"""Keeping the downloads in one `download_to` within their limit, and from filling the disk."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

from filecue.rules.units import format_size
from filecue.sources.protocol import Unreadable
from filecue.sources.transfer.download import DATA, Download
from filecue.system.threads import in_thread

# The folders in `download_to` that hold downloads start so.
FOLDER_PREFIX = ".download-"
# Downloads leave this share of a disk free, or else so many bytes, for the state and the jobs.
_SPARE_SHARE, _MOST_SPARE = 0.02, 256 * 1024**2
# A file that outgrows its stated size asks for at most so much more at a time.
_GROWTH = 16 * 1024**2
_CURE = "failed and cancelled runs keep theirs until they are retried or dismissed"


class NoRoom(Unreadable):
    """A download has to wait until there is room for it."""


class TooLarge(Unreadable):
    """A download could never fit into the limit."""


class Room:
    """Knows how much the downloads in one folder take, and how much more has been promised to those under way."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._sizes: dict[str, int] = {}
        self._used = 0
        self._promised = 0
        self._is_counted = False

    def note_size(self, download: Download, size: int) -> None:
        self._used += size - self._sizes.pop(download.stem, 0)
        if size:
            self._sizes[download.stem] = size

    def promise(self, size: int) -> None:
        """Add to the bytes that downloads under way have yet to write, or with a negative size take from them."""
        self._promised += size

    async def recount(self) -> None:
        """Take in what a restart has left, and what other replicas and operators have done."""
        before = dict(self._sizes)
        found = await in_thread(self._measure)
        for stem in before.keys() | found.keys():
            size = found.get(stem, 0)
            # One that has changed meanwhile is known better here, and so is one whose bytes a job has just now.
            if size is not None and self._sizes.get(stem) == before.get(stem):
                self.note_size(Download(stem), size)
        self._is_counted = True

    @asynccontextmanager
    async def reserve(self, limit: int | None, *, whole: int, missing: int) -> AsyncIterator["Reservation"]:
        """Promise room for the bytes that are still missing of a whole. Raises NoRoom, TooLarge or OSError."""
        reservation = Reservation(self, limit, whole - missing)
        await reservation.extend(missing, missing)
        try:
            yield reservation
        finally:
            reservation.release()

    async def available(self, limit: int | None, needed: int) -> int:
        """Return how many more bytes can be promised. Raises NoRoom if that is less than is needed."""
        if limit is not None and not self._is_counted:
            await self.recount()
        on_disk = await in_thread(self._free_on_disk) - self._promised
        if needed > on_disk:
            raise NoRoom(f"the disk of {self.folder} has no room for {format_size(needed)} more; {_CURE}")
        if limit is None:
            return on_disk
        within_limit = limit - self._used - self._promised
        if needed > within_limit:
            raise NoRoom(f"other downloads fill download_limit, which is {format_size(limit)}; {_CURE}")
        return min(on_disk, within_limit)

    def _free_on_disk(self) -> int:
        os.makedirs(self.folder, exist_ok=True)
        disk = shutil.disk_usage(self.folder)
        if not disk.total:
            # Some FUSE file systems state no size.
            return 2**62
        return disk.free - min(int(disk.total * _SPARE_SHARE), _MOST_SPARE)

    def _measure(self) -> dict[str, int | None]:
        sizes: dict[str, int | None] = {}
        for name in download_folders(self.folder):
            for download in Download.all_in(f"{self.folder}/{name}"):
                sizes[download.stem] = None
                with suppress(FileNotFoundError):
                    sizes[download.stem] = os.stat(download.stem + DATA).st_size
        return sizes


class Reservation:
    """The room that has been promised to the downloads of one run, or to one file."""

    def __init__(self, room: Room, limit: int | None, held: int) -> None:
        self.room = room
        self._limit = limit
        # The bytes that its downloads hold, and those that they may still write.
        self._held = held
        self._left = 0

    async def extend(self, needed: int, wanted: int) -> None:
        """Get at least `needed` bytes more, and `wanted` if there are so many."""
        if not needed:
            return
        if self._limit is not None and self._held + self._left + needed > self._limit:
            size = format_size(self._held + self._left + needed)
            raise TooLarge(f"it needs {size} or more, and download_limit is {format_size(self._limit)}")
        granted = min(wanted, await self.room.available(self._limit, needed))
        self._left += granted
        self.room.promise(granted)

    async def spend(self, size: int) -> None:
        """Use up room for bytes that are about to be written. A server may send more than it has stated."""
        while size > self._left:
            needed = size - self._left
            await self.extend(needed, max(needed, min(self._held, _GROWTH)))
        self.give_back(-size)

    def give_back(self, size: int) -> None:
        """Have room again for bytes that have been thrown away."""
        self._held -= size
        self._left += size
        self.room.promise(size)

    def release(self) -> None:
        self.room.promise(-self._left)
        self._left = 0


@cache
def room_in(folder: str) -> Room:
    """Return the one account of a `download_to`, which several triggers can share."""
    return Room(folder)


def download_folders(download_to: str) -> list[str]:
    """Return the names of the folders that hold downloads. It blocks."""
    try:
        return [name for name in os.listdir(download_to) if name.startswith(FOLDER_PREFIX)]
    except (FileNotFoundError, NotADirectoryError):
        return []
