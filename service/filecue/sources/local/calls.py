"""Reads that give up on a mount that doesn't answer, and leave it alone until it does."""

import asyncio
import errno
import time
from collections.abc import Callable, Sized
from functools import partial
from typing import TypeVar

from filecue.rules import names
from filecue.rules.units import format_duration
from filecue.sources.local.lines import in_line
from filecue.system.mounts import mount_of
from filecue.system.threads import in_thread
from filecue.system.wakeup import Wakeup

T = TypeVar("T")

PATIENCE = 5.0
_MOST_PATIENCE = 600.0


class _Abandoned(Exception):
    pass


class Call:
    """A blocking read's way to say where it is, and that it is getting on."""

    def __init__(self, stuck: dict[str, str]) -> None:
        self._stuck = stuck
        self.folder = ""
        self.beats = 0
        # A list that grows while the thread is inside one long C call.
        self.growing: Sized = ()
        self.abandoned = False

    def enter(self, folder: str) -> None:
        self.beat()
        for stuck, reason in list(self._stuck.items()) if self._stuck else ():
            if names.within(folder, stuck):
                raise OSError(errno.ETIMEDOUT, reason)
        self.folder = folder

    def beat(self) -> None:
        if self.abandoned:
            raise _Abandoned
        self.beats += 1


class Calls:
    def __init__(self, real_root: Callable[[], str]) -> None:
        self._real_root = real_root
        self._stuck: dict[str, str] = {}
        self._hangs: list[float] = []

    async def run(self, read: Callable[[Call], T], *, is_routine: bool = False) -> T:
        """If `read` hangs it is run again, and then gets an OSError for entering the mount that hung.

        A routine read is one that even an idle source makes. It waits in line with those of other sources.
        """
        while True:
            call = Call(self._stuck)
            work = (in_line if is_routine else in_thread)(partial(read, call))
            patience = self._patience()
            try:
                if await self._finishes(work, call, patience):
                    result: T = work.result()
                    return result
            except asyncio.CancelledError:
                work.cancel()
                raise
            finally:
                call.abandoned = True
            self._give_up(call.folder, work, patience)

    async def _finishes(self, work: "asyncio.Future[T]", call: Call, patience: float) -> bool:
        woken = Wakeup()
        work.add_done_callback(lambda _: woken.set())
        progress, still = None, 0
        while not work.done() and still < 4:
            await woken.wait(patience / 4)
            before, progress = progress, (call.beats, len(call.growing))
            still = still + 1 if progress == before else 1
        return work.done()

    def _patience(self) -> float:
        """A mount that is only very slow gets longer each time, until its calls can finish."""
        if not self._hangs:
            return PATIENCE
        self._hangs = [hang for hang in self._hangs if time.monotonic() - hang < 3600]
        return min(PATIENCE * 2.0 ** len(self._hangs), _MOST_PATIENCE)

    def _give_up(self, folder: str, work: "asyncio.Future[T]", patience: float) -> None:
        root = self._real_root()
        stuck = names.relative_to(mount_of(names.join(root, folder).rstrip("/")).point, root) or ""
        if stuck not in self._stuck:
            self._hangs.append(time.monotonic())
        self._stuck[stuck] = f"no answer for {format_duration(patience)}"

        def came_back(work: "asyncio.Future[T]") -> None:
            work.exception()
            self._stuck.pop(stuck, None)

        work.add_done_callback(came_back)
