"""The loop of a `files` or `control` trigger: passes, and between them hints and guard windows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from filecue.rules import delays
from filecue.rules.changes import Change
from filecue.rules.dated import DatedSelection
from filecue.sources.protocol import Unreachable
from filecue.store.arrivals import Arrival
from filecue.store.database import StateError
from filecue.store.news import Release
from filecue.triggers.context import Context
from filecue.triggers.files import FileTracker
from filecue.triggers.late import LateFiles
from filecue.triggers.loop import MOST_SHOWN, PollLoop, Shared
from filecue.triggers.scanner import Scanner
from filecue.triggers.standing import Standing

_HINTS_AT_ONCE = 1024
_SLACK = 0.5
# How often the stored status follows the progress of hashing.
_PROGRESS_INTERVAL = 1.0


class FileLoop(PollLoop):
    def __init__(self, context: Context, standing: Standing, tracker: FileTracker, shared: Shared) -> None:
        super().__init__(context, standing, tracker.plan, shared)
        self.tracker = tracker
        self.scanner = Scanner(context, standing, tracker)
        selection = context.selection
        self._late = LateFiles(context, selection) if isinstance(selection, DatedSelection) else None
        self._next_probe = math.inf
        self._next_retry = math.inf
        self._next_progress = math.inf
        self._finished: set[str] = set()
        self._held_for: str | None = None
        context.store.listeners.look_again[context.key] = self._look_again

    @property
    def unread(self) -> Mapping[str, str]:
        return self.scanner.unread

    @property
    def settling(self) -> int:
        return len(self.tracker.settling)

    @property
    def is_whole(self) -> bool:
        return super().is_whole and not self.tracker.left_unreadable

    @property
    def has_notifications(self) -> bool:
        return self.context.source.probe_interval < math.inf

    @property
    def is_calm(self) -> bool:
        return (self.tracker.waves.are_all_far and not self.tracker.hashing.is_busy) or not self.settling

    @property
    def fired(self) -> int:
        return self.tracker.fired

    async def arriving(self) -> list[Arrival]:
        return await self.tracker.arriving()

    def recall(self, status: Mapping[str, Any]) -> None:
        super().recall(status)
        if self._late:
            self._late.looked_at = status.get("looked_for_late_files")

    def status(self) -> dict[str, Any]:
        status = super().status() | {"slowed": self._held_for}
        if self._late:
            status["looked_for_late_files"] = self._late.looked_at
        status["hashing"] = hashing = self.tracker.hashing.progress()
        with suppress(StateError):
            status["waiting"] = hashing | self.tracker.settling.waiting(MOST_SHOWN) | hashing
        return status

    def hold_back(self, reason: str | None) -> None:
        """Go on noticing changes, but start no runs for them until this is called with None."""
        self._held_for = reason
        self.tracker.waves.are_held = reason is not None
        self._shared.changed.add(self.context.key)
        self.context.source.hints.wakeup.set()

    def change_of(self, path: str) -> Change | None:
        return self.tracker.settling.get([path]).get(path)

    def tracked_paths(self) -> list[str]:
        return [*(change.path for some in self.tracker.changes() for change in some), *self.context.source.hints.paths]

    def close(self) -> None:
        super().close()
        self.tracker.hashing.close()
        # What stays is found again under its path, and only makes the count wrong.
        with suppress(StateError):
            self.tracker.settling.clear()

    def refocus(self) -> None:
        super().refocus()
        self.scanner.refocus()

    def is_through(self, ticket: int) -> bool:
        # A folder's guard window begins only when its marker has been judged.
        over = self._served_at + self.context.trigger.settle + _SLACK
        has_settled = not self.settling or self.tracker.waves.next_due() > over
        return super().is_through(ticket) and has_settled and not self.tracker.hashing.is_busy

    def _is_expecting(self) -> bool:
        is_due = self.tracker.waves.next_due() <= self.context.clock.monotonic()
        return bool(self.context.source.hints.paths or self.settling or is_due)

    def _next_look(self) -> float:
        if self.context.source.hints:
            return 0.0
        return min(self._next_probe, self._next_retry, self._next_progress, self.tracker.waves.next_due())

    def _poll_interval(self, duration: float) -> float:
        trigger, notified = self.context.trigger, self.context.source.notified and not self.standing.swapped
        return delays.poll_interval(trigger.poll, trigger.default_poll, notified=notified)

    async def _scan(self) -> Mapping[str, object]:
        await self.scanner.full_pass(self._follow_names_in_pass)
        if self._late:
            await self._late.look(self._follow_names_in_pass)
        self._plan_looks(0.0)
        return {"files": self.scanner.files, "settling": self.settling}

    async def _follow_names_in_pass(self) -> None:
        began = self.context.clock.monotonic()
        await self._follow_names()
        self._seconds_on_files += self.context.clock.monotonic() - began

    async def _between_passes(self) -> None:
        await self._hinted_pass()
        await self._follow_names()
        self._report_progress()

    def _report_progress(self) -> None:
        """Keep the stored status up to date while files are being hashed, and once more afterwards."""
        now, is_busy = self.context.clock.monotonic(), self.tracker.hashing.is_busy
        if now >= self._next_progress or is_busy != (self._next_progress < math.inf):
            self._shared.changed.add(self.context.key)
            self._next_progress = now + _PROGRESS_INTERVAL if is_busy else math.inf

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
            self._account.count("hinted", context.clock.monotonic() - began)
        self._plan_looks(context.clock.monotonic() - began)

    def _plan_looks(self, spent: float) -> None:
        """Set the next probe, which takes at most a third of the time, and the next try at unreadable subfolders."""
        now = self.context.clock.monotonic()
        due = delays.in_step(now, self.context.source.probe_interval)
        self._next_probe = min(self._next_probe, max(due, now + 2 * spent))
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
            self._account.count("hinted", self.context.clock.monotonic() - began)
        if self._is_open:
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
