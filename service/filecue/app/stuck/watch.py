"""The task that surveys, now and then, all that waits."""

import asyncio
from collections.abc import Collection

import anyio

from filecue.app.parts import Parts
from filecue.app.stuck import files
from filecue.app.stuck.deliveries import LostDeliveries
from filecue.app.stuck.files import FileSurvey
from filecue.app.stuck.loops import LOOP, LoopBreaker
from filecue.app.stuck.moves import MoveSurvey
from filecue.app.stuck.reporting import Owner, Reporting
from filecue.app.stuck.runs import RunSurvey
from filecue.dispatch.dispatcher import Dispatcher
from filecue.rules.stuck import Kind
from filecue.store.database import StateError
from filecue.store.store import Store
from filecue.system import boundaries
from filecue.system.clock import Clock
from filecue.system.wakeup import Wakeup
from filecue.triggers.fileloop import FileLoop
from filecue.triggers.loop import PollLoop

_SHORTEST_INTERVAL = 0.25
_LONGEST_INTERVAL = 30.0
# While something is stuck, its end should show soon.
_INTERVAL_WHILE_STUCK = 5.0


class StuckWatch:
    """Finds what waits by looking at the triggers and the store, so that files and runs pay nothing for it.

    Each replica looks after the sources that it watches, and after those that have left every replica's config.
    """

    def __init__(self, store: Store, parts: Parts, dispatcher: Dispatcher) -> None:
        self._store = store
        self._parts = parts
        self._dispatcher = dispatcher
        self._metrics, self._once = parts.shared.metrics, parts.shared.once
        self._clock = Clock()
        self._wakeup = Wakeup()
        self._lock = asyncio.Lock()
        self._runs = RunSurvey(store, self._clock)
        self._moves = MoveSurvey(store, self._clock)
        self._files: dict[int, FileSurvey] = {}
        self._deliveries = LostDeliveries(store, self._metrics, self._clock, lambda: parts.routes)
        self.loop_breaker = LoopBreaker(parts.loops, self._wakeup.set)
        # The sources that the last survey has looked at.
        self._owners: dict[int, Owner] = {}
        self._is_any_recorded = False
        self._has_finished = False

    def look_soon(self) -> None:
        """The config has changed, or an operator has acted."""
        self._wakeup.set()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(boundaries.keep_trying, self._metrics, "stuck", self._deliveries.run)
            await boundaries.keep_trying(self._metrics, "stuck", self._keep_surveying)

    async def finish(self) -> None:
        """Make the last survey of a single pass, which has by now judged all of its files."""
        await self._deliveries.judge_all()
        if not self._has_finished:
            was_quiet = self._parts.are_quiet()
            await self._survey(0.0, is_last=True)
            self._has_finished = was_quiet

    async def _keep_surveying(self) -> None:
        await self._wakeup.wait(_SHORTEST_INTERVAL)
        while True:
            await self._survey(self._interval())
            interval = self._interval()
            await self._wakeup.wait(min(interval, _INTERVAL_WHILE_STUCK) if self._is_any_recorded else interval)
            if self._store.database.is_shared:
                self._deliveries.look_soon()

    def _interval(self) -> float:
        limits = [trigger.stuck_after for trigger in self._dispatcher.settings.triggers.values()]
        limits += [owner.stuck_after for owner in self._owners.values()]
        return min(max(min(limits, default=_LONGEST_INTERVAL) / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)

    async def _survey(self, least_age: float, *, is_last: bool = False) -> None:
        async with self._lock:
            recorded: dict[int, set[Kind]] = {}
            for source, kind in await self._store.hindrances.recorded_kinds():
                recorded.setdefault(source, set()).add(kind)
            self._is_any_recorded = bool(recorded)
            await self._runs.look(self._dispatcher.settings.jobs, set(self._dispatcher.cut_off))
            await self._moves.look(self._parts.charges, least_age)
            busy = {key for key, loop in self._parts.loops.items() if _has_open_business(loop)}
            busy.update(recorded, self._runs.found, self._moves.found, self.loop_breaker.looping)
            self._owners = await self._owners_of(busy)
            self._files = {key: survey for key, survey in self._files.items() if key in busy}
            for key, owner in self._owners.items():
                try:
                    await self._survey_source(owner, recorded.get(key, ()), least_age, is_last=is_last)
                except Exception as error:
                    # The trigger itself reports a failure of its scratch space.
                    if boundaries.is_escalation(error) or not isinstance(error, StateError):
                        boundaries.contain(self._metrics, "task", error, task="stuck", trigger=owner.trigger)

    async def _owners_of(self, sources: set[int]) -> dict[int, Owner]:
        parts = self._parts
        owners = {key: Owner.of(parts.loops[key].context) for key in sources & parts.loops.keys()}
        unconfigured = list(sources - parts.charges.keys())
        removed = await self._store.hindrances.removed_sources(unconfigured) if unconfigured else {}
        for key, source in removed.items():
            owners[key] = Owner.of_removed(key, source, parts.routes.values(), self._dispatcher.settings)
        return owners

    async def _survey_source(
        self, owner: Owner, recorded: Collection[Kind], least_age: float, *, is_last: bool
    ) -> None:
        reporting = Reporting(self._store, self._metrics, self._clock, owner)
        loop = self._parts.loops.get(owner.key)
        if owner.is_removed:
            for kind in {Kind.FILE, Kind.SOURCE}.intersection(recorded):
                await self._store.hindrances.forget(owner.key, kind)
        elif loop and (is_last or not self._once):
            await self._survey_files(loop, reporting, least_age, has_rows=Kind.FILE in recorded)
            await self._survey_parts(loop, reporting, has_rows=Kind.SOURCE in recorded)
        await self._runs.report(reporting, least_age, recorded)
        if owner.key in self._moves.found or Kind.MOVE in recorded:
            await self._moves.report(reporting)
        await reporting.finish()

    async def _survey_files(self, loop: PollLoop, reporting: Reporting, least_age: float, *, has_rows: bool) -> None:
        key = loop.context.key
        if isinstance(loop, FileLoop):
            if key not in self._files or self._files[key].loop is not loop:
                self._files[key] = FileSurvey(loop, self._parts.loops, once=self._once)
            await self._files[key].run(reporting, least_age, has_rows=has_rows)
        elif has_rows:
            await self._store.hindrances.forget(key, Kind.FILE)

    async def _survey_parts(self, loop: PollLoop, reporting: Reporting, *, has_rows: bool) -> None:
        """Survey what concerns the source itself: its unreadable parts, its recreated folders, and its loop."""
        key = loop.context.key
        recorded = await self._store.hindrances.of_kind(key, Kind.SOURCE) if has_rows else {}
        if not files.is_looking(loop):
            return
        if LOOP in recorded and not self._once:
            self.loop_breaker.recall(loop)
        seen = files.unreadable_parts(loop) + await files.recreated_folders(loop)
        looping = self.loop_breaker.looping.get(key)
        if looping:
            seen.append(recorded.get(LOOP, looping))
        await reporting.update(Kind.SOURCE, recorded, seen)


def _has_open_business(loop: PollLoop) -> bool:
    """Say whether anything may be stuck in a source. This is asked of thousands of idle ones, so it is quick."""
    if loop.settling or loop.unread:
        return True
    return isinstance(loop, FileLoop) and (len(loop.tracker.left) > 0 or bool(loop.scanner.recreated))
