"""Tending a spool file from the event loop."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

import aiofiles

from filecue.actions.spool import TRIM_SECONDS, Spool
from filecue.system.countdown import Countdown

T = TypeVar("T")


class Collector:
    def __init__(self) -> None:
        self._trims = Countdown(TRIM_SECONDS)

    async def collect(self, spool: Spool, ending: Awaitable[T]) -> tuple[T, bytes]:
        """Wait for the job's end, keeping the file small meanwhile. Then release it, and return its output."""
        self._trims.start(spool, self._trim, spool)
        try:
            result = await ending
        except asyncio.CancelledError:
            # The job may live on, and the next start must find its lock.
            os.close(spool.descriptor)
            raise
        finally:
            self._trims.stop(spool)
        # Output that can't be read must not cost the attempt its outcome.
        with suppress(OSError):
            length, offset = spool.tail()
            if length + offset:
                async with aiofiles.open(spool.file, "rb", closefd=False) as file:
                    await file.seek(offset)
                    spool.keep(await file.read(length), offset)
        spool.release()
        return result, spool.output()

    def _trim(self, spool: Spool) -> None:
        spool.trim()
        self._trims.start(spool, self._trim, spool)
