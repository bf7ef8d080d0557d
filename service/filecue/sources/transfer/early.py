"""The downloads that a trigger makes before there is a run, to hash a file or to read a checksum file.

They are kept, so that the run needn't read the file again. A mailbox may give each file only once. Such a file is shown
as if it were still on the server, until its trigger has decided on it.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from weakref import WeakValueDictionary

from filecue.rules import names
from filecue.rules.values import Version, token
from filecue.sources.protocol import Meter
from filecue.sources.transfer.download import RECORD, Download, Record
from filecue.sources.transfer.room import FOLDER_PREFIX, NoRoom, TooLarge, room_in
from filecue.sources.transfer.target import DownloadTarget
from filecue.system.threads import in_thread

EARLY_PREFIX = FOLDER_PREFIX + "early-"


class EarlyDownloads:
    """Those of one source. Its calls raise OSError."""

    def __init__(self, download_to: str, source_key: int, url: str) -> None:
        """The source's key in the store names the folder, since that outlasts the renaming of a trigger."""
        self.download_to = download_to
        self._room = room_in(download_to)
        name = hashlib.sha256(names.to_bytes(f"{source_key} {url}")).hexdigest()[:16]
        self._folder = f"{download_to}/{EARLY_PREFIX}{name}"
        self._only_copies: dict[str, Version] | None = None
        # By path, the earlier only copies that the present one hides, the oldest first.
        self._hidden: dict[str, list[Version]] = {}
        # None until a first file has been read.
        self._originals_stay: bool | None = None
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def only_copies(self) -> Mapping[str, Version]:
        """Return the files whose originals were gone once they had been read, by their paths."""
        if self._only_copies is None:
            found = await in_thread(self._list)
            # Another call may have done this meanwhile.
            if self._only_copies is None:
                self._only_copies = {}
                for _, record, _ in sorted(found, key=lambda each: each[2]):
                    self._learn(record)
        return self._only_copies

    async def refresh(self) -> None:
        """Take in what other replicas have downloaded or taken over in a `download_to` that they share."""
        known = dict(await self.only_copies())
        found = sorted(await in_thread(self._list), key=lambda each: each[2])
        for path, version in [
            *known.items(),
            *((each.path, each.version) for _, each, _ in found if each.is_only_copy),
        ]:
            download = self._download(path, version)
            async with self._lock_of(download):
                record = await in_thread(download.present)
                self._forget(path, version)
                if record:
                    self._learn(record)

    @asynccontextmanager
    async def fetched(
        self,
        path: str,
        version: Version,
        limit: int | None,
        meter: Meter,
        fill: Callable[[DownloadTarget], Awaitable[None]],
    ) -> AsyncIterator[tuple[Download, Record] | None]:
        """Give the whole download of a file, which `fill` makes if need be.

        Gives None if there is no room for it, and the file can just as well be read again later.
        """
        await self.only_copies()
        download = self._download(path, version)
        async with self._lock_of(download):
            record = await in_thread(download.present)
            if not (record and record.sha256):
                # An operator may have removed an only copy, which must then no longer pass for a file on the server.
                self._forget(path, version)
                try:
                    record = await self._fetch(download, record or Record(path, version), limit, meter, fill)
                except (NoRoom, TooLarge):
                    if not self._originals_stay:
                        raise
                    await self._remove(download, Record(path, version))
                    record = None
            if record and record.original_stayed:
                await self._drop_replaced(record)
            yield (download, record) if record else None

    async def note_that_original_stayed(self, download: Download, record: Record) -> None:
        """Record that a download which `fetched` is giving is no only copy after all."""
        record = record._replace(original_stayed=True)
        await in_thread(partial(download.note, record))
        await in_thread(download.sync_record)
        self._forget(record.path, record.version)
        await self._drop_replaced(record)

    async def hand_over(self, path: str, version: Version, to: Download) -> None:
        """Move the download of this version to a run, if there is a whole one."""
        download = self._download(path, version)
        async with self._lock_of(download):
            record = await in_thread(download.present)
            if record and record.sha256:
                await in_thread(partial(download.move_to, to, record))
                self._room.note_size(to, record.size)
            await self._remove(download, Record(path, version))

    async def drop(self, path: str, version: Version) -> None:
        """Remove the download of a file that its trigger has passed over."""
        download = self._download(path, version)
        async with self._lock_of(download):
            await self._remove(download, Record(path, version))

    async def sweep(self, older_than: float) -> list[tuple[Download, Record]]:
        """Remove those that nothing has wanted for so many seconds. Returns those that stay, as only copies."""
        only_copies = []
        for download, record, written in await in_thread(self._list):
            lock = self._lock_of(download)
            # The clock may have been set back since.
            if abs(time.time() - written) < older_than or lock.locked():
                continue
            if record.is_only_copy:
                only_copies.append((download, record))
                continue
            async with lock:
                await self._remove(download, record)
        return only_copies

    async def _fetch(
        self,
        download: Download,
        begun: Record,
        limit: int | None,
        meter: Meter,
        fill: Callable[[DownloadTarget], Awaitable[None]],
    ) -> Record:
        if limit and self._originals_stay:
            # The rest is left to the runs, which make room as they succeed.
            limit //= 2
        whole = max(begun.version.size, begun.size)
        async with self._room.reserve(limit, whole=whole, missing=whole - begun.size) as reservation:
            target = DownloadTarget(download, begun.path, begun.version, reservation, meter)
            try:
                await fill(target)
            finally:
                self._learn(target.record)
        if target.record.original_stayed:
            # If a power cut took that note, a version that has long been replaced would come back as an only copy.
            await in_thread(download.sync_record)
        return target.record

    async def _drop_replaced(self, stayed: Record) -> None:
        """Remove the earlier versions of a file that stays when it is read.

        They count as only copies if a crash, a cut link or their sender kept their originals from being seen again.
        """
        shown = (await self.only_copies()).get(stayed.path)
        for version in [*self._hidden.get(stayed.path, ()), shown]:
            if version and version != stayed.version:
                await self.drop(stayed.path, version)

    def _learn(self, record: Record) -> None:
        if record.is_only_copy:
            self._originals_stay = False
            assert self._only_copies is not None
            earlier = self._only_copies.get(record.path)
            if earlier and earlier != record.version:
                self._hidden.setdefault(record.path, []).append(earlier)
            self._only_copies[record.path] = record.version
        elif record.sha256 and self._originals_stay is None:
            self._originals_stay = True

    async def _remove(self, download: Download, record: Record) -> None:
        def remove() -> None:
            download.remove()
            if len(self._locks) == 1:
                # No other download is about to be made in it.
                with suppress(OSError):
                    os.rmdir(self._folder)

        await in_thread(remove)
        self._room.note_size(download, 0)
        self._forget(record.path, record.version)

    def _forget(self, path: str, version: Version) -> None:
        """Note that this version is no only copy here any more. One that it has hidden takes its place."""
        if not self._only_copies or path not in self._only_copies:
            return
        known = [*self._hidden.pop(path, ()), self._only_copies.pop(path)]
        others = [each for each in known if each != version]
        if others:
            self._only_copies[path] = others.pop()
        if others:
            self._hidden[path] = others

    def _download(self, path: str, version: Version) -> Download:
        return Download.named(self._folder, f"{token(version)} {path}")

    def _lock_of(self, download: Download) -> asyncio.Lock:
        return self._locks.setdefault(download.stem, asyncio.Lock())

    def _list(self) -> list[tuple[Download, Record, float]]:
        """Return each with the wall time at which it was last written. One that a crash has left in part is empty."""
        found = []
        for download in Download.all_in(self._folder):
            with suppress(FileNotFoundError):
                record = download.present() or Record("", Version(0, 0, 0))
                found.append((download, record, os.stat(download.stem + RECORD).st_mtime))
        return found


@cache
def early_downloads(download_to: str, source_key: int, url: str) -> EarlyDownloads:
    """Return the one object for a source, which outlasts a reload."""
    return EarlyDownloads(download_to, source_key, url)
