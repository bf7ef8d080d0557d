"""From a config and the store to the loops, disposers and routes that serve it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.handover.disposer import Disposer
from filecue.rules import conditions, dated
from filecue.rules.changes import Order
from filecue.rules.selection import Selection
from filecue.rules.values import Fingerprint
from filecue.sources.local.source import LocalSource
from filecue.sources.local.watching import Detect, Notifications
from filecue.sources.protocol import Unreachable
from filecue.store import settling, statefile
from filecue.store.firings import Plan
from filecue.store.sources import HELD_REMOVED, HELD_RESTART, Declared, Record
from filecue.store.store import Store
from filecue.system import logs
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


@dataclass
class Parts:
    # By the source's key.
    loops: dict[int, PollLoop] = field(default_factory=dict)
    disposers: list[Disposer] = field(default_factory=list)
    timekeepers: list[Timekeeper] = field(default_factory=list)

    @property
    def routes(self) -> dict[int, Context]:
        return {key: loop.context for key, loop in self.loops.items()}

    def are_quiet(self) -> bool:
        return all(each.quiet for parts in (self.timekeepers, self.loops.values(), self.disposers) for each in parts)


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
    """`since` is the wall time from which files count as arrivals for a trigger that is new."""
    records = await _declare(settings, store, since)
    notified = any(_detection(trigger, once) == "auto" for trigger in settings.triggers.values())
    with (
        closing(Notifications(wanted=notified)) as notifications,
        settling.scratch(statefile.work_folder(settings.state)) as scratch,
    ):
        builder = _Builder(
            settings, store, clock, Shared(metrics, once), notifications, partial(settling.Settling, scratch)
        )
        parts = Parts()
        for (name, path), record in records.items():
            parts.loops[record.key] = await builder.loop(name, path, record, selections[name, path])
        for name, trigger in settings.triggers.items():
            if trigger.keeps_time:
                loops = [parts.loops[records[name, path].key] for path in trigger.path]
                parts.timekeepers.append(Timekeeper(loops, builder.shared))
        routes = list(parts.routes.values())
        await store.timetable.forget([route.key for route in routes if not route.trigger.keeps_time])
        parts.disposers = [Disposer(route, routes, store, clock, metrics) for route in routes]
        yield parts


@dataclass
class _Builder:
    settings: Settings
    store: Store
    clock: Clock
    shared: Shared
    notifications: Notifications
    settling: Callable[[int, Order], settling.Settling]

    async def loop(self, name: str, path: str, record: Record, selection: Selection) -> PollLoop:
        (key, memory), trigger, once = record, self.settings.triggers[name], self.shared.once
        # What was moved into a subfolder stays out of view when the target is edited.
        if selection.targets != set(memory.targets):
            selection = selection.with_targets(selection.targets.union(memory.targets))
            memory = memory._replace(targets=sorted(selection.targets))
            await self.store.sources.remember(key, memory)
        scratch = statefile.work_folder(self.settings.state)
        source = LocalSource(
            dated.root_of(path), selection, _detection(trigger, once), trigger.settle, self.notifications, scratch
        )
        context = Context(name, trigger, selection, source, key, self.store, self.clock, logs.logger(trigger=name))
        plan = self._plan(context)
        if trigger.type == "condition":
            recalled = conditions.Memory.resume(
                await self.store.conditions.recall(key), trigger.condition, self.clock.wall()
            )
            return ConditionLoop(context, memory, recalled, plan, self.shared)
        standing, changes = Standing(context, memory), self.settling(key, trigger.order)
        if trigger.has_sets:
            params = self.settings.jobs[trigger.job[0]].params | trigger.params
            tracker: FileTracker = SetTracker(context, standing, plan, changes, params, once=once)
        else:
            tracker = FileTracker(context, standing, plan, changes, once=once)
        return FileLoop(context, standing, tracker, self.shared)

    def _plan(self, context: Context) -> Plan:
        trigger = context.trigger
        batching = trigger.batching(in_environment=any(self.settings.jobs[job].command for job in trigger.job))
        if batching and self.shared.once:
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


def _detection(trigger: Trigger, once: bool) -> Detect:
    return "poll" if once else trigger.detection


async def _declare(settings: Settings, store: Store, since: float) -> dict[tuple[str, str], Record]:
    declared = {
        name: Declared(trigger.path, trigger.job, trigger.lasting_spec) for name, trigger in settings.triggers.items()
    }
    await _follow_moved_trees(store, declared, since)
    records = await store.sources.reconcile(declared, since, resume=settings.resume_runs)
    for name, path, held, intents in await store.sources.set_aside({record.key for record in records.values()}):
        reason = HELD_RESTART if (name, path) in records else HELD_REMOVED
        logs.logger().warning("work_held", path=path, trigger=name, reason=reason, runs=held, disposals=intents)
    return records


async def _follow_moved_trees(store: Store, declared: Mapping[str, Declared], since: float) -> None:
    """Where a trigger's new path holds most of the files of an old one, unchanged, let it keep that ledger."""
    placed: set[object] = set()
    for name, key, path in await store.sources.replaced(declared):
        known = {} if placed & {key, (name, path)} else await store.ledger.sample(key, "")
        with suppress(Unreachable):
            sights = await LocalSource.unwatched(path, Selection(declared[name].spec)).look(list(known))
            found = sum(
                Fingerprint(version, None).matches(sight) for version, sight in zip(known.values(), sights, strict=True)
            )
            if 2 * found > len(known):
                await store.sources.relocate(key, path, since)
                placed |= {key, (name, path)}
                logs.logger().info("source_moved", path=path, trigger=name)
