"""The poll loop: one task for each source of each trigger."""

import math
from contextlib import suppress
from dataclasses import dataclass

from filecue.rules import delays
from filecue.sources.protocol import SWAPPED, Replaced, Unreachable
from filecue.store.database import StateError
from filecue.store.news import Release
from filecue.system.metrics import Metrics
from filecue.triggers.context import Context
from filecue.triggers.files import FileTracker
from filecue.triggers.scanner import Scanner
from filecue.triggers.standing import Standing

_HINTS_AT_ONCE = 1024


@dataclass
class Passes:
    """The full passes that are under way in this process, which the adaptive delay multiplies by."""

    running: int = 0


class PollLoop:
    def __init__(
        self,
        context: Context,
        standing: Standing,
        tracker: FileTracker,
        passes: Passes,
        metrics: Metrics,
        *,
        once: bool,
    ) -> None:
        self.context = context
        self.standing = standing
        self.tracker = tracker
        self.scanner = Scanner(context, standing, tracker)
        self._passes = passes
        self._once = once
        self._counters = {
            kind: (metrics.scans.labels(context.name, kind), metrics.scan_seconds.labels(context.name, kind))
            for kind in ("full", "hinted")
        }
        self._next_pass = 0.0
        self._next_probe = math.inf
        self._next_retry = math.inf
        self._troubled_since: float | None = None
        self._finished: set[str] = set()
        self._down = False
        self._working = False
        # Why the source isn't whole.
        self.problem: str | None = None
        # The first full pass has ended, one way or the other.
        self.tried = False
        # The wall time at which the last full pass ended.
        self.last_pass = 0.0
        context.store.listeners.look_again[context.key] = self._look_again

    @property
    def quiet(self) -> bool:
        """Nothing is under way, and nothing that it knows of will settle."""
        is_expecting = self.context.source.hints.paths or len(self.tracker.settling)
        return self.tried and not self._working and (self._down or not is_expecting)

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
        hints = self.context.source.hints
        if self._down:
            return self._next_pass
        if hints:
            return 0.0
        return min(self._next_pass, self._next_probe, self._next_retry, self.tracker.waves.next_due())

    async def step(self) -> None:
        """Do what is due."""
        hints = self.context.source.hints
        now = self.context.clock.monotonic()
        self._working = True
        try:
            if now >= self._next_pass or (hints.full_pass and not self._down):
                await self._full_pass()
            if not self._down:
                await self._hinted_pass()
                await self._follow_names()
        except Replaced:
            self._next_pass = 0.0
            self.context.folders.touch_all()
        except (Unreachable, StateError) as error:
            self._go_down(str(error))
        self._working = False

    async def _full_pass(self) -> None:
        context = self.context
        hints = context.source.hints
        reason, hints.full_pass = hints.full_pass or ("it is due" if self.tried else "start-up"), None
        hints.folders.clear()
        began = context.clock.monotonic()
        self._next_pass = math.inf
        self._passes.running += 1
        try:
            await self.scanner.full_pass(self._follow_names)
            running = self._passes.running
        finally:
            self._passes.running -= 1
        now = context.clock.monotonic()
        poll = delays.poll_interval(
            context.trigger.poll, notified=context.source.notified and not self.standing.swapped
        )
        if not self._once:
            self._next_pass = min(self._next_pass, now + delays.pass_delay(poll, now - began, running))
        self._count("full", now - began)
        self._down = False
        self._set_problem(SWAPPED if self.standing.swapped else None)
        self._plan_looks(0.0)
        log = context.log.debug if self.last_pass else context.log.info
        log(
            "pass_ended",
            path=context.source.url,
            reason=reason,
            files=self.scanner.files,
            settling=len(self.tracker.settling),
            seconds=round(now - began, 3),
        )
        self.tried, self.last_pass = True, context.clock.wall()

    async def _hinted_pass(self) -> None:
        context = self.context
        hints = context.source.hints
        began = context.clock.monotonic()
        if began < min(self._next_probe, self._next_retry) and not hints.folders:
            self._next_probe = min(self._next_probe, began + context.source.probe_interval)
            return
        if began >= self._next_probe:
            self._next_probe = math.inf
            await context.source.probe()
        if began >= self._next_retry:
            self._next_retry = math.inf
            hints.folders.update(dict.fromkeys(self.scanner.unread, True))
        if hints.folders and not hints.full_pass:
            folders, hints.folders = hints.folders, {}
            await self.scanner.hinted_pass(folders, self._follow_names)
            self._count("hinted", context.clock.monotonic() - began)
        self._plan_looks(context.clock.monotonic() - began)

    def _plan_looks(self, spent: float) -> None:
        """Set the next probe, which takes at most a third of the time, and the next try at unreadable subfolders."""
        now = self.context.clock.monotonic()
        self._next_probe = min(self._next_probe, now + max(self.context.source.probe_interval, 2 * spent))
        if not self.scanner.unread:
            self._troubled_since = None
        elif not self._once:
            self._next_retry = min(self._next_retry, now + self._retry_delay(now))

    async def _follow_names(self) -> None:
        hints = self.context.source.hints
        if hints.paths:
            began = self.context.clock.monotonic()
            paths, absent, written = hints.take_paths(_HINTS_AT_ONCE)
            finished = self._finished.intersection(paths)
            self._finished -= finished
            try:
                await self.tracker.look_at(paths, absent=absent, written=written, only_absence=finished)
            except (Unreachable, StateError):
                # No later pass could tell that these have been absent.
                for path in absent:
                    hints.notification(path, absent=True)
                raise
            self._count("hinted", self.context.clock.monotonic() - began)
        await self.tracker.settle_some()

    def _look_again(self, path: str, release: Release) -> None:
        source, tracked = self.context.source, True
        with suppress(StateError):
            tracked = bool(self.tracker.settling.get([path]))
        # With notifications, whatever a job did to its file has been heard of.
        if (release == "finished" and source.notified and not tracked) or not self.context.selection.wants(path):
            return
        if self._once and release != "freed" and not tracked:
            # A job that changes its own file must not keep one pass going for ever.
            self._finished.add(path)
        source.hints.path(path)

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
