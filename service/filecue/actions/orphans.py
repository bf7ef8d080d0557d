"""Attempts whose parent process has died."""

import asyncio
import os
from contextlib import suppress
from glob import glob

from filecue.actions import spools
from filecue.actions.collecting import collect
from filecue.actions.groups import signal_group
from filecue.actions.spool import Spool, lock, open_file
from filecue.rules.runs import Result
from filecue.system.threads import in_thread

_CHECK_SECONDS = 0.1


class Orphan:
    """Its exit status is lost, so it always ends as interrupted."""

    outlives_service = False

    def __init__(self, folder: str, run_id: str, limit: int) -> None:
        self._spool: Spool | None = None
        self._folder, self._run_id, self._limit = folder, run_id, limit

    def lives(self) -> bool:
        """True also while that can't be told."""
        try:
            if not self._spool:
                path = spools.find(self._folder, self._run_id)
                self._spool = Spool(path, open_file(path), self._limit)
            return not lock(self._spool.descriptor)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def holders(self) -> list[int]:
        """The processes that have the lock, as far as /proc shows them. Reading the output doesn't count."""
        found = set()
        for link in glob("/proc/[0-9]*/fd/*") if self._spool else ():
            with suppress(OSError):
                if self._spool and os.readlink(link) == self._spool.path:
                    with open(link.replace("/fd/", "/fdinfo/")) as details:
                        if "FLOCK" in details.read():
                            found.add(int(link.split("/")[2]))
        return sorted(found - {os.getpid()})

    async def wait(self) -> Result:
        while self.lives() and not self._spool:  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_SECONDS)
        output = (await collect(self._spool, self._ended()))[1] if self._spool else b""
        return Result("interrupted", "the service ended while it ran", output)

    def cancel(self, *, force: bool) -> None:
        def signal() -> None:
            for holder in self.holders():
                with suppress(ProcessLookupError):
                    signal_group(os.getpgid(holder), force=force)

        in_thread(signal)

    async def _ended(self) -> None:
        while self.lives():  # noqa: ASYNC110 (a blocking flock couldn't be cancelled)
            await asyncio.sleep(_CHECK_SECONDS)
