"""Bringing all files of a run into its downloads."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from filecue.handover.downloads.kept import KeptDownloads, Part
from filecue.handover.route import Route
from filecue.rules import names
from filecue.rules.changes import describe_progress
from filecue.rules.runs import RunFile
from filecue.sources.protocol import Meter, OtherVersion, Unreachable, Unreadable
from filecue.sources.remote.source import RemoteSource
from filecue.sources.transfer.download import Record
from filecue.sources.transfer.room import NoRoom, Reservation, TooLarge, room_in
from filecue.sources.transfer.target import DownloadTarget, disk_errors
from filecue.system import logs
from filecue.system.threads import in_thread

_FILES_AT_ONCE = 8


class FilesUnreadable(Unreadable):
    """Some files of a run can't be downloaded, and all others have been."""

    def __init__(self, reasons: dict[RunFile, str]) -> None:
        super().__init__(next(iter(reasons.values())))
        self.reasons = reasons


class Fetcher:
    """Downloads what is still missing of some files of a run, and knows how far that is."""

    def __init__(self, route: Route, kept: KeptDownloads, files: Sequence[RunFile]) -> None:
        self._route = route
        self._kept = kept
        self._files = [file for file in files if file.is_handed_over]
        self._meters: dict[str, Meter] = {}
        # The downloads that are known to be intact, since they have just been made or verified.
        self._verified: set[str] = set()
        # The parts that are being read just now, by their paths.
        self._under_way: dict[str, Part] = {}
        self._size_at_start: int | None = None
        self._has_lost_progress = False

    @property
    def size(self) -> int:
        return sum(meter.done for meter in self._meters.values())

    @property
    def has_advanced(self) -> bool:
        """Whether it is nearer to its end than before, and so would get there in the end."""
        return not self._has_lost_progress and self._size_at_start is not None and self.size > self._size_at_start

    def describe(self) -> str:
        """Say what it downloads, and how far that is."""
        leads = [file.shown for file in self._files if file.is_lead]
        subject = names.printable(leads[0]) if len(leads) == 1 else f"{len(leads):,} files"
        stated = sum(max(meter.size, meter.done) for meter in self._meters.values())
        is_size_known = any(meter.done < meter.size for meter in self._meters.values())
        return f"{subject}: " + (describe_progress(self.size, stated) if is_size_known else f"{self.size:,} bytes")

    async def is_reading_a_removed_file(self) -> bool:
        """Say whether a file that is being read has left the server, so that it couldn't be opened again."""
        for part in list(self._under_way.values()):
            with suppress(Unreachable, Unreadable):
                (sight,) = await self._source_of(part.file).inspect([(part.file.present + part.inner, None, False)])
                if sight.absent:
                    return True
        return False

    async def fetch(self) -> list[Part]:
        """Return all parts, whole and verified. Raises Unreachable, or Unreadable or one of its kinds."""
        with disk_errors(self._kept.download_to):
            for file in self._files:
                if file.role == "folder":
                    await self._record_contents(file)
            parts = [await self._reuse(part) for part in await in_thread(partial(self._kept.parts, self._files))]
            self._meters = {part.path: _meter_of(part) for part in parts}
            if self._size_at_start is None:
                self._size_at_start = self.size
            missing = [part for part in parts if not part.is_whole]
            if not missing:
                return parts
            await self._fetch_all(missing)
            return await in_thread(partial(self._kept.parts, self._files))

    def _source_of(self, file: RunFile) -> RemoteSource:
        return cast(RemoteSource, self._route.holder(file.root, ()))

    async def _record_contents(self, file: RunFile) -> None:
        """Record which files a folder holds, while it is still the version that the run names."""
        if await in_thread(partial(self._kept.record_of, file.subject, file.given)):
            return
        contents, sight = await self._source_of(file).contents(file.present)
        if not file.given.matches(sight):
            raise OtherVersion("it has changed")
        download = self._kept.download_of(file.subject)
        record = Record(file.subject, file.given.version, sha256=file.given.sha256, contents=contents)
        await in_thread(partial(download.begin, record._replace(sha256=None)))
        await in_thread(partial(download.secure, record))

    async def _reuse(self, part: Part) -> Part:
        """Return the part with what can be used of earlier downloads: the run's own, or the trigger's."""
        early = self._route.early_downloads
        if early and not part.is_whole:
            await early.hand_over(part.path, part.given.version, part.download)
            # The trigger may also have handed it over by itself just now.
            part = part._replace(record=await in_thread(partial(self._kept.record_of, part.path, part.given)))
        if not (part.record and part.is_whole) or part.path in self._verified:
            return part
        if await in_thread(partial(part.download.is_intact, part.record)):
            self._verified.add(part.path)
            return part
        await in_thread(partial(os.rename, part.download.data, part.download.altered))
        reason = "its download is no longer what the server had sent, so it is downloaded again"
        log = logs.logger(trigger=self._route.name)
        log.info("download_altered", path=self._route.locate(part.path), reason=reason)
        return part._replace(record=None)

    async def _fetch_all(self, parts: Sequence[Part]) -> None:
        whole = sum(max(meter.size, meter.done) for meter in self._meters.values())
        room, limit = room_in(self._kept.download_to), self._route.trigger.download_limit
        for part in parts:
            # A job may have taken away the download that it was given, and with it the room that is on record.
            room.note_size(part.download, self._meters[part.path].done)
        waiting = list(reversed(parts))
        reasons: dict[RunFile, str] = {}
        # What keeps all of them from going on.
        failures: list[Exception] = []

        async def work(reservation: Reservation) -> None:
            while waiting and not failures:
                part = waiting.pop()
                try:
                    await self._fetch_one(part, reservation)
                except (NoRoom, TooLarge, OtherVersion, Unreachable, OSError) as error:
                    failures.append(error)
                except Unreadable as error:
                    inner = f"{names.printable(part.inner)}: " if part.inner else ""
                    reasons.setdefault(part.file, f"{inner}{error}")

        missing = whole - self.size
        async with room.reserve(limit, whole=whole, missing=missing) as reservation, asyncio.TaskGroup() as workers:
            for _ in range(min(len(parts), _FILES_AT_ONCE)):
                workers.create_task(work(reservation))
        if failures:
            raise failures[0]
        if reasons:
            raise FilesUnreadable(reasons)

    async def _fetch_one(self, part: Part, reservation: Reservation) -> None:
        meter = self._meters[part.path]
        # The target counts what it resumes from.
        meter.done = 0
        target = DownloadTarget(part.download, part.path, part.given.version, reservation, meter)
        self._under_way[part.path] = part
        try:
            await self._source_of(part.file).download(part.file.present + part.inner, part.given, target)
        except OtherVersion:
            if part.inner:
                # So the next look at the run's files sees the folder as it is on the server.
                await in_thread(self._kept.download_of(part.file.subject).remove)
            raise
        finally:
            del self._under_way[part.path]
            self._has_lost_progress |= target.has_started_over
        self._verified.add(part.path)


def _meter_of(part: Part) -> Meter:
    held = part.record.size if part.record else 0
    return Meter(size=held if part.is_whole else max(part.given.version.size, 0), done=held)


async def read_small(route: Route, kept: KeptDownloads, file: RunFile, most: int) -> bytes:
    """Download one file for its run, and return at most so many of its bytes. Raises as `Fetcher.fetch` does."""
    (part,) = await Fetcher(route, kept, [file]).fetch()
    with disk_errors(kept.download_to):
        return await in_thread(lambda: b"".join(part.download.blocks(most)))
