"""The tasks of one source, or of a trigger that keeps time, which can be stopped while all others go on."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from filecue.system.boundaries import keep_trying
from filecue.system.metrics import Metrics
from filecue.triggers.loop import PollLoop
from filecue.triggers.timekeeper import Timekeeper


@dataclass
class Crew:
    loops: Sequence[PollLoop]
    timekeeper: Timekeeper | None
    started: bool = False
    _scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    _ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return self.loops[0].context.name

    def set_mode(self, mode: str | None) -> None:
        """An operator's paused or stopped."""
        before = self.loops[0].mode
        if mode != before:
            for loop in self.loops:
                loop.set_mode(mode)
            if self.timekeeper:
                self.timekeeper.set_mode(before, mode)

    async def run(self, metrics: Metrics) -> None:
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    for part in (*self.loops, self.timekeeper):
                        if part:
                            tasks.start_soon(keep_trying, metrics, f"trigger {self.name}", part.run)
        finally:
            self._ended.set()

    async def stop(self) -> None:
        """At any point, like a crash: what has been sent to the store is committed, and the rest is found again."""
        self._scope.cancel()
        if self.started:
            # Its loops are closed even if the caller is cancelled.
            with anyio.CancelScope(shield=True):
                await self._ended.wait()
        for loop in self.loops:
            loop.close()
