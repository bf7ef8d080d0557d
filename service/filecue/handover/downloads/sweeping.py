"""Removing the downloads that no run needs any more."""

import asyncio
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.route import Route
from filecue.rules.runs import is_id, time_of
from filecue.sources.transfer.download import Download, Record
from filecue.sources.transfer.room import FOLDER_PREFIX, download_folders, room_in
from filecue.store.downloads import LastRun
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.threads import in_thread

_PAUSE_SECONDS = 2.0
# Sweeping takes at most this share of the time, unless the pause would then be longer than this. A sweep that has
# waited for a stalled disk must not keep dismissed runs from making room for the next hour.
_SHARE = 0.02
_LONGEST_PAUSE_SECONDS = 20.0
_RUNS_AT_ONCE = 500
# What a trigger has downloaded waits so long for its run.
_EARLY_SECONDS = 3600.0


class DownloadSweeper:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        # The only copies that the log has told of.
        self._reported: set[str] = set()

    async def keep_sweeping(self, routes: Callable[[], Iterable[Route]], history: Callable[[], float]) -> None:
        """Follow what operators, other replicas and crashes leave to do."""
        while True:
            began = self._clock.monotonic()
            await self.sweep(routes(), history())
            pause = max(_PAUSE_SECONDS, (self._clock.monotonic() - began) / _SHARE)
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))

    async def sweep(self, routes: Iterable[Route], history: float, *, is_last: bool = False) -> None:
        """`is_last` says that no run will follow soon, as at the end of `run --once`."""
        downloading = [route for route in routes if route.download_to]
        for folder in {route.download_to or "" for route in downloading}:
            # A run that needs the folder says what is wrong with it.
            with suppress(OSError):
                await self._sweep_folder(folder, history)
                await self._sweep_attempts(folder)
                if any(route.trigger.download_limit for route in downloading if route.download_to == folder):
                    await room_in(folder).recount()
        for route in downloading:
            if route.early_downloads:
                with suppress(OSError):
                    for download, record in await route.early_downloads.sweep(0 if is_last else _EARLY_SECONDS):
                        self._report(download, record, "it still waits for its run; `filecue explain` says why")

    async def after_run(self, kept: KeptDownloads) -> None:
        """Remove a firing's downloads at once if its last job has succeeded, or it has lost its files."""
        last_run = (await self._store.downloads.last_runs([kept.first_run])).get(kept.first_run)
        if last_run:
            with suppress(OSError):
                await self._judge(kept, last_run)

    async def _sweep_folder(self, download_to: str, history: float) -> None:
        found = await in_thread(partial(download_folders, download_to))
        ids = [run_id for name in found if is_id(run_id := name.removeprefix(FOLDER_PREFIX))]
        for start in range(0, len(ids), _RUNS_AT_ONCE):
            some = ids[start : start + _RUNS_AT_ONCE]
            last_runs = await self._store.downloads.last_runs(some)
            for run_id in some:
                kept = KeptDownloads(download_to, run_id)
                if run_id in last_runs:
                    await self._judge(kept, last_runs[run_id])
                elif self._clock.wall() - time_of(run_id) > history:
                    # A younger one can't have been pruned, so it belongs to another state.
                    await self._remove(kept, [""], "its run is no longer on record")

    async def _sweep_attempts(self, download_to: str) -> None:
        """Remove the attempts' folders that a power cut has brought back, once their runs are over for good."""
        ids = list(filter(is_id, await in_thread(partial(os.listdir, download_to))))
        for start in range(0, len(ids), _RUNS_AT_ONCE):
            last_runs = await self._store.downloads.last_runs(ids[start : start + _RUNS_AT_ONCE])
            for run_id, last_run in last_runs.items():
                if last_run.has_ended and not _can_be_retried(last_run):
                    await in_thread(partial(shutil.rmtree, f"{download_to}/{run_id}", ignore_errors=True))

    async def _judge(self, kept: KeptDownloads, last_run: LastRun) -> None:
        if not last_run.has_ended:
            return
        fates = await self._store.downloads.fates(last_run.firing)
        if not (_can_be_retried(last_run) and fates.remaining):
            await self._remove(kept, fates.withdrawn, "it has left its run before its jobs had finished")

    async def _remove(self, kept: KeptDownloads, unfinished: Sequence[str], why: str) -> None:
        """Remove the downloads, apart from the only copies of these files and of those in these folders."""
        removed, spared = await in_thread(partial(_remove_folder, kept.folder, unfinished))
        for download in removed:
            room_in(kept.download_to).note_size(download, 0)
        for download, record in spared:
            self._report(download, record, f"{why}; it stays until you take it away")

    def _report(self, download: Download, record: Record, why: str) -> None:
        if download.stem not in self._reported:
            self._reported.add(download.stem)
            reason = f"this may be the only copy, and {why}"
            logs.logger().warning("download_kept", path=download.data, original=record.path, reason=reason)


def _can_be_retried(last_run: LastRun) -> bool:
    return last_run.state in ("failed", "cancelled") and not last_run.is_handled


def _remove_folder(folder: str, unfinished: Collection[str]) -> tuple[list[Download], list[tuple[Download, Record]]]:
    """Return the downloads that have been removed, and those that have been spared."""
    folders = tuple(path for path in unfinished if not path or path.endswith("/"))
    removed, spared = [], []
    for download in Download.all_in(folder):
        record = download.present() if unfinished else None
        if record and record.is_only_copy and (record.path in unfinished or record.path.startswith(folders)):
            spared.append((download, record))
        else:
            download.remove()
            removed.append(download)
    if not spared and os.path.isdir(folder):
        shutil.rmtree(folder, ignore_errors=True)
    return removed, spared
