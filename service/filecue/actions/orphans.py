"""Attempts whose parent process has died."""

import asyncio
import os
import time
from contextlib import suppress
from glob import glob

from filecue.actions import spools
from filecue.actions.collecting import Collector
from filecue.actions.groups import POLL_SECONDS, signal_group
from filecue.actions.locks import lock, open_file
from filecue.actions.pipes import Pipe, pipe_of
from filecue.actions.spool import Spool
from filecue.rules.runs import Result
from filecue.system.threads import in_thread

_CHECK_SECONDS = 0.1
# For the earlier launcher to pour the last of the output.
_POUR_SECONDS = 1.0


class Orphan:
    """Its exit status is lost, so it always ends as interrupted."""

    outlives_service = False

    def __init__(self, folder: str, run_id: str, limit: int) -> None:
        self._spool: Spool | None = None
        self._folder, self._run_id, self._limit = folder, run_id, limit

    async def lives(self) -> bool:
        """True also while that can't be told."""
        return self._is_locked() or bool(self._spool and await in_thread(self._leaders))

    def _is_locked(self) -> bool:
        try:
            if not self._spool:
                self._spool = _open(spools.find(self._folder, self._run_id), self._limit)
            return not lock(self._spool.descriptor)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def holders(self) -> list[int]:
        """Its command and those that have the lock, as far as /proc shows them. Reading the output doesn't count."""
        found = set(self._leaders())
        locked = self._spool and (self._spool.pipe or self._spool).path
        for link in glob("/proc/[0-9]*/fd/*") if locked else ():
            with suppress(OSError):
                if os.readlink(link) == locked:
                    with open(link.replace("/fd/", "/fdinfo/")) as details:
                        if "FLOCK" in details.read():
                            found.add(int(link.split("/")[2]))
        return sorted(found - {os.getpid()})

    def _leaders(self) -> list[int]:
        """A command that has closed its descriptors, as ssh does, still has the run's id and its own process group."""
        mark, found = f"TRIGGER_RUN_ID={self._run_id}".encode(), []
        for pid in (int(folder.removeprefix("/proc/")) for folder in glob("/proc/[0-9]*")):
            with suppress(OSError):
                # A daemon that the job has left behind leads a session too.
                if os.getpgid(pid) == pid != os.getsid(pid):
                    with open(f"/proc/{pid}/environ", "rb") as variables:
                        if mark in variables.read().split(b"\0"):
                            found.append(pid)
        return found

    async def wait(self) -> Result:
        while self._is_locked() and not self._spool:  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_SECONDS)
        output = await self._collect(self._spool) if self._spool else b""
        return Result("interrupted", "the service ended while it ran", output)

    def cancel(self, *, force: bool) -> None:
        def signal() -> None:
            for holder in self.holders():
                with suppress(ProcessLookupError):
                    signal_group(os.getpgid(holder), force=force)

        in_thread(signal)

    async def _collect(self, spool: Spool) -> bytes:
        try:
            return (await Collector().collect(spool, self._ended(spool.pipe)))[1]
        finally:
            if spool.pipe:
                os.close(spool.file)

    async def _ended(self, pipe: Pipe | None) -> None:
        # A blocking flock couldn't be cancelled.
        while await self.lives():
            if pipe:
                pipe.pour()
            await asyncio.sleep(_CHECK_SECONDS)
        until = time.monotonic() + _POUR_SECONDS
        while pipe and pipe.pour() and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)


def _open(path: str, limit: int) -> Spool:
    file = open_file(path)
    try:
        pipe = Pipe(pipe_of(path), file)
    except FileNotFoundError:
        return Spool(path, file, limit)
    except OSError:
        os.close(file)
        raise
    return Spool(path, pipe.reader, limit, pipe=pipe)
