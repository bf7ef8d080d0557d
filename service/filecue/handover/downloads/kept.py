"""The downloads of one firing, which all of its jobs and retries share.

They lie in `download_to/.download-ID`, where ID is that of the firing's first run. Once that folder is there, the
trigger no longer takes files out of the firing: only the look before an attempt does, and only those with no download.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from filecue.handover.route import Route
from filecue.rules import places
from filecue.rules.runs import RunFile
from filecue.rules.values import Fingerprint
from filecue.sources.transfer.download import Download, Record
from filecue.sources.transfer.room import FOLDER_PREFIX
from filecue.store.store import Store
from filecue.system.threads import in_thread


class Part(NamedTuple):
    """A single file that a run needs: one of its own files, or one in a folder of it."""

    file: RunFile
    # Its path from that folder, or "".
    inner: str
    given: Fingerprint
    download: Download
    # What is on disk of this version.
    record: Record | None

    @property
    def path(self) -> str:
        """Return where it arrived in its source."""
        return self.file.subject + self.inner

    @property
    def is_whole(self) -> bool:
        return bool(self.record and self.record.sha256)


class KeptDownloads:
    """Its plain methods block, and raise OSError."""

    def __init__(self, download_to: str, first_run: str) -> None:
        self.download_to = download_to
        self.first_run = first_run
        self.folder = f"{download_to}/{FOLDER_PREFIX}{first_run}"

    def download_of(self, path: str) -> Download:
        return Download.named(self.folder, path)

    def record_of(self, path: str, given: Fingerprint) -> Record | None:
        record = self.download_of(path).present()
        return record if record and record.is_of(given) else None

    def parts(self, files: Iterable[RunFile]) -> list[Part]:
        """Return the single files. A folder has none until its contents are on record."""
        parts = []
        for file in files:
            members = {"": file.given}
            if file.role == "folder":
                record = self.record_of(file.subject, file.given)
                contents = record.contents if record else None
                members = {inner: Fingerprint(version, None) for inner, version in (contents or {}).items()}
            for inner, given in members.items():
                path = file.subject + inner
                parts.append(Part(file, inner, given, self.download_of(path), self.record_of(path, given)))
        return parts

    async def secured(self, files: Iterable[RunFile]) -> set[str]:
        """Return the paths of the files whose originals no longer matter, since the run has its own version.

        A folder counts as soon as its contents are on record: each file in it is then verified as it is read.
        """

        def find() -> set[str]:
            records = ((file, self.record_of(file.subject, file.given)) for file in files)
            return {file.relative for file, record in records if record and record.sha256}

        return await in_thread(find)

    async def have_begun(self) -> bool:
        return await in_thread(partial(os.path.isdir, self.folder))

    def has_only_copy(self) -> bool:
        records = (download.present() for download in Download.all_in(self.folder))
        return any(record and record.is_only_copy for record in records)


async def of_firing(download_to: str | None, store: Store, firing: int) -> KeptDownloads | None:
    """Return a firing's downloads, or None if it makes none. `download_to` is what the config says now.

    Whole downloads are used where they were made, even if the config has changed since. If it no longer asks for
    downloads, jobs expect URLs, so then that holds only for a firing with a file that the server no longer has.
    """
    earlier_folder = await store.downloads.downloaded_to(firing)
    if not (download_to or earlier_folder):
        return None
    first_run = await store.downloads.first_run(firing) or ""
    if earlier_folder and earlier_folder != download_to:
        earlier = KeptDownloads(earlier_folder, first_run)
        with suppress(OSError):
            if await (earlier.have_begun() if download_to else in_thread(earlier.has_only_copy)):
                return earlier
    return KeptDownloads(download_to, first_run) if download_to else None


async def of_route(route: Route, store: Store, firing: int) -> KeptDownloads | None:
    """Return a firing's downloads, or None if it makes none."""
    return await of_firing(route.download_to, store, firing) if places.url(route.source.url) else None
