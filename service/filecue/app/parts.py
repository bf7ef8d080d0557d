"""From a config and the store to the loops, disposers and routes that serve it."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial

from filecue.app.crew import Crew
from filecue.app.declaring import declare
from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.handover.disposer import Disposer
from filecue.rules import conditions, dated, places
from filecue.rules.changes import Order
from filecue.rules.runs import Batching
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.sources.local.source import LocalSource
from filecue.sources.local.watching import Detect, Notifications
from filecue.sources.protocol import Source
from filecue.store import settling
from filecue.store.firings import Plan
from filecue.store.sources import Record
from filecue.store.store import Store
from filecue.system import logs, presence
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.triggers.conditions import ConditionLoop
from filecue.triggers.context import Context
from filecue.triggers.fileloop import FileLoop
from filecue.triggers.files import FileTracker
from filecue.triggers.loop import PollLoop, Shared
from filecue.triggers.sets import SetTracker
from filecue.triggers.standing import Standing
from filecue.triggers.timekeeper import Timekeeper


class Parts:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        shared: Shared,
        notifications: Notifications,
        settling: Callable[[int, Order], settling.Settling],
    ) -> None:
        self._store = store
        self._clock = clock
        self.shared = shared
        self._notifications = notifications
        self._settling = settling
        # By trigger.
        self.crews: dict[str, Crew] = {}
        # By the source's key.
        self.loops: dict[int, PollLoop] = {}
        self.disposers: dict[int, Disposer] = {}
        # The disposers hold this list.
        self._all_routes: list[Context] = []
        self._is_first = True

    @property
    def routes(self) -> dict[int, Context]:
        return {key: loop.context for key, loop in self.loops.items()}

    @property
    def timekeepers(self) -> list[Timekeeper]:
        return [crew.timekeeper for crew in self.crews.values() if crew.timekeeper]

    def are_quiet(self) -> bool:
        return all(
            each.quiet for parts in (self.timekeepers, self.loops.values(), self.disposers.values()) for each in parts
        )

    def outdated(self, settings: Settings) -> dict[str, Crew]:
        """The triggers that this config changes or removes."""
        return {name: crew for name, crew in self.crews.items() if crew.basis != _basis(settings, name)}

    async def reconcile(
        self, settings: Settings, selections: Mapping[tuple[str, str], Selection], since: float
    ) -> None:
        """For the start and each reload. `since` is the wall time from which a new trigger's files are arrivals."""
        for name, crew in self.outdated(settings).items():
            await crew.stop()
            del self.crews[name]
        going_on = {loop.context.key for crew in self.crews.values() for loop in crew.loops}
        records = await declare(settings, self._store, since, None if self._is_first else going_on)
        self._is_first = False
        for name, trigger in settings.triggers.items():
            if name not in self.crews:
                loops = [
                    await self._loop(settings, name, path, records[name, path], selections[name, path])
                    for path in trigger.path
                ]
                for path, loop in zip(trigger.path, loops, strict=True):
                    loop.recall(records[name, path].status)
                self.crews[name] = Crew(
                    _basis(settings, name), loops, Timekeeper(loops, self.shared) if trigger.keeps_time else None
                )
        self.loops = {loop.context.key: loop for crew in self.crews.values() for loop in crew.loops}
        await self._store.timetable.forget([key for key, route in self.routes.items() if not route.trigger.keeps_time])
        self._assign_disposers(going_on)

    def _assign_disposers(self, going_on: Collection[int]) -> None:
        routes = self.routes
        self._all_routes[:] = routes.values()
        # That of a source that has been removed stays, to finish after the runs that were under way.
        for key in self.disposers.keys() & routes.keys() - set(going_on):
            self.disposers[key].serve(routes[key])
        for key in routes.keys() - self.disposers.keys():
            self.disposers[key] = Disposer(routes[key], self._all_routes, self._store, self._clock, self.shared.metrics)

    async def _loop(self, settings: Settings, name: str, path: str, record: Record, selection: Selection) -> PollLoop:
        (key, memory, _), trigger, once = record, settings.triggers[name].at_source(path), self.shared.once
        # What was moved into a subfolder stays out of view when the target is edited.
        if selection.targets != set(memory.targets):
            selection = selection.with_targets(selection.targets.union(memory.targets))
            memory = memory._replace(targets=sorted(selection.targets))
            await self._store.sources.remember(key, memory)
        scratch = presence.work_folder(settings.state)
        detect: Detect = "poll" if once else trigger.detection
        if detect == "auto":
            self._notifications.open()
        root = dated.root_of(path)
        source: Source
        if places.url(root):
            source = kinds.unwatched(root, selection, trigger)
        else:
            source = LocalSource(root, selection, detect, trigger.settle, self._notifications, scratch)
        log, subscriptions = logs.logger(trigger=name), settings.subscriptions(trigger)
        context = Context(
            name, trigger, selection, source, key, self._store, self._clock, log, subscriptions=subscriptions
        )
        plan = _plan(settings, context, once)
        if trigger.type == "condition":
            recalled = conditions.Memory.resume(
                await self._store.conditions.recall(key), trigger.condition, self._clock.wall()
            )
            return ConditionLoop(context, memory, recalled, plan, self.shared)
        standing, changes = Standing(context, memory), self._settling(key, trigger.order)
        if trigger.has_sets:
            params = settings.jobs[trigger.job[0]].params | trigger.params
            tracker: FileTracker = SetTracker(context, standing, plan, changes, params, once=once)
        else:
            tracker = FileTracker(context, standing, plan, changes, once=once)
        return FileLoop(context, standing, tracker, self.shared)


@asynccontextmanager
async def reconcile(
    settings: Settings,
    selections: Mapping[tuple[str, str], Selection],
    store: Store,
    clock: Clock,
    metrics: Metrics,
    *,
    since: float,
    once: bool,
) -> AsyncIterator[Parts]:
    with (
        closing(Notifications()) as notifications,
        settling.scratch(presence.work_folder(settings.state)) as scratch,
    ):
        parts = Parts(store, clock, Shared(metrics, once), notifications, partial(settling.Settling, scratch))
        await parts.reconcile(settings, selections, since)
        yield parts


def _basis(settings: Settings, name: str) -> object:
    trigger = settings.triggers.get(name)
    return trigger and (
        trigger,
        _batching(settings, trigger),
        settings.subscriptions(trigger),
        trigger.has_sets and settings.jobs[trigger.job[0]].params,
    )


def _batching(settings: Settings, trigger: Trigger) -> Batching | None:
    jobs = [settings.jobs[name] for name in trigger.job]
    return trigger.batching(
        in_environment=any(job.command or job.kubernetes for job in jobs), as_json=any(job.kubernetes for job in jobs)
    )


def _plan(settings: Settings, context: Context, once: bool) -> Plan:
    trigger = context.trigger
    batching = _batching(settings, trigger)
    if batching and once:
        batching = batching._replace(max_wait=0.0)
    return Plan(
        context.key,
        context.source.url,
        trigger.job[0],
        batching,
        trigger.working_folder,
        trigger.expect is not None,
        context.selection.date_folder if trigger.is_dated else None,
    )
