"""The poll loop: one task for each source of each trigger. What a pass does depends on the trigger's type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from filecue.rules import delays
from filecue.sources.protocol import SWAPPED, Replaced, Unreachable
from filecue.store.database import StateError
from filecue.system.metrics import Metrics
from filecue.triggers.context import Context
from filecue.triggers.standing import Standing


@dataclass
class Shared:
    """What all loops of a process have in common."""

    metrics: Metrics
    once: bool
    # The full passes that are under way, which the adaptive delay multiplies by.
    running: int = 0


class PollLoop(ABC):
    def __init__(self, context: Context, standing: Standing, shared: Shared) -> None:
        self.context = context
        self.standing = standing
        self._shared = shared
        self._once = shared.once
        self._counters = {
            kind: (
                shared.metrics.scans.labels(context.name, kind),
                shared.metrics.scan_seconds.labels(context.name, kind),
            )
            for kind in ("full", "hinted")
        }
        # A pass that is owed, and the one that `poll` asks for.
        self._next_pass = 0.0
        self._next_poll = math.inf
        self._troubled_since: float | None = None
        self._down = False
        self._working = False
        # Why the source isn't whole.
        self.problem: str | None = None
        # The first full pass has ended, one way or the other.
        self.tried = False
        # The wall time at which the last full pass ended.
        self.last_pass = 0.0

    @property
    @abstractmethod
    def unread(self) -> Mapping[str, str]:
        """The subfolders that can't be read, with the reason."""

    @property
    def settling(self) -> int:
        return 0

    @property
    def is_whole(self) -> bool:
        """All that it has tried to read, it could."""
        return not (self.problem or self.unread)

    @property
    def quiet(self) -> bool:
        """Nothing is under way, and nothing that it knows of will settle."""
        return self.tried and not self._working and (self._down or not self._is_expecting())

    def accept(self) -> None:
        self.standing.accepted = True
        self._next_pass = 0.0
        self.context.source.hints.wakeup.set()

    async def run(self) -> None:
        while True:
            await self.step()
            await self.context.source.hints.wakeup.wait(self.next_step() - self.context.clock.monotonic())

    def next_step(self) -> float:
        """When there is something to do, unless a hint comes first."""
        if self._down:
            return self._next_pass
        return min(self._next_pass, self._next_poll, self._next_look())

    async def step(self) -> None:
        """Do what is due."""
        now = self.context.clock.monotonic()
        self._working = True
        try:
            if now >= self._next_pass or (not self._down and (now >= self._next_poll or self._is_pass_hinted())):
                await self._full_pass()
            if not self._down:
                await self._between_passes()
        except Replaced:
            self._next_pass = 0.0
            self.context.folders.touch_all()
        except (Unreachable, StateError) as error:
            self._go_down(str(error))
        self._working = False

    @abstractmethod
    async def _scan(self) -> Mapping[str, object]:
        """The work of a full pass. Returns what the log is to say of it."""

    @abstractmethod
    def _poll_interval(self, duration: float) -> float:
        """The least delay after a pass that took this long."""

    @abstractmethod
    async def _between_passes(self) -> None: ...

    @abstractmethod
    def _next_look(self) -> float:
        """When `_between_passes` has something to do."""

    @abstractmethod
    def _is_expecting(self) -> bool: ...

    def _is_pass_hinted(self) -> bool:
        return bool(self.context.source.hints.full_pass)

    async def _full_pass(self) -> None:
        context, shared = self.context, self._shared
        hints = context.source.hints
        reason, hints.full_pass = hints.full_pass or ("it is due" if self.tried else "start-up"), None
        hints.folders.clear()
        began = context.clock.monotonic()
        self._next_pass = math.inf
        shared.running += 1
        try:
            found = await self._scan()
            running = shared.running
        finally:
            shared.running -= 1
        now = context.clock.monotonic()
        if not self._once:
            self._next_poll = now + delays.pass_delay(self._poll_interval(now - began), now - began, running)
        self._count("full", now - began)
        self._down = False
        self._set_problem(SWAPPED if self.standing.swapped else None)
        if not self.unread:
            self._troubled_since = None
        log = context.log.debug if self.last_pass else context.log.info
        log("pass_ended", path=context.source.url, reason=reason, **found, seconds=round(now - began, 3))
        self.tried, self.last_pass = True, context.clock.wall()

    def _go_down(self, reason: str) -> None:
        now = self.context.clock.monotonic()
        self._down = self.tried = True
        self._next_pass = math.inf if self._once else now + self._retry_delay(now)
        self.context.folders.touch_all()
        self._set_problem(reason)

    def _retry_delay(self, now: float) -> float:
        if self._troubled_since is None:
            self._troubled_since = now
        return min(delays.retry_delay(now - self._troubled_since), self.context.trigger.poll or math.inf)

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            self.context.log.warning("source_unreachable", path=self.context.source.url, reason=problem)
        elif self.problem and not problem:
            self.context.log.info("source_reachable", path=self.context.source.url)
        self.problem = problem

    def _count(self, kind: str, seconds: float) -> None:
        passes, time = self._counters[kind]
        passes.inc()
        time.inc(seconds)
