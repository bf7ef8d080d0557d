"""From one source's settings and its record to the loop that watches it."""

from collections.abc import Callable

from filecue.app.charges import Charge
from filecue.rules import conditions, dated, places
from filecue.rules.changes import Order
from filecue.sources import kinds
from filecue.sources.local.source import LocalSource
from filecue.sources.local.watching import Detect, Notifications
from filecue.sources.protocol import Source
from filecue.store.settling import Settling
from filecue.store.sources import Record
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.triggers.conditions import ConditionLoop
from filecue.triggers.context import Context
from filecue.triggers.fileloop import FileLoop
from filecue.triggers.files import FileTracker
from filecue.triggers.loop import PollLoop, Shared
from filecue.triggers.sets import SetTracker
from filecue.triggers.standing import Standing


class LoopMaker:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        shared: Shared,
        notifications: Notifications,
        settling: Callable[[int, Order], Settling],
        work_folder: str,
    ) -> None:
        self._store = store
        self._clock = clock
        self._shared = shared
        self._notifications = notifications
        self._settling = settling
        self._folder = work_folder

    async def make(self, charge: Charge, record: Record) -> PollLoop:
        name, path, key, memory, once = charge.name, charge.path, record.key, record.memory, self._shared.once
        trigger, selection = charge.trigger.at_source(path), memory.narrow(charge.selection)
        if selection.targets != set(memory.targets):
            memory = memory._replace(targets=sorted(selection.targets))
            await self._store.sources.remember(key, memory)
        detect: Detect = "poll" if once else trigger.detection
        if detect == "auto":
            self._notifications.open()
        root = dated.root_of(path)
        source: Source
        if places.url(root):
            source = kinds.unwatched(root, selection, trigger)
        else:
            source = LocalSource(root, selection, detect, trigger.settle, self._notifications, self._folder)
        log, subscriptions = logs.logger(trigger=name), charge.basis.subscriptions
        context = Context(
            name,
            trigger,
            selection,
            source,
            key,
            self._store,
            self._clock,
            log,
            self._shared.metrics,
            subscriptions=subscriptions,
            renamed_jobs=memory.renamed_jobs,
        )
        context.keep_early_downloads()
        if self._store.database.is_shared:
            await context.refresh_early_downloads()
        plan = charge.plan(context, once=once)
        if trigger.type == "condition":
            recalled = conditions.Memory.resume(
                await self._store.conditions.recall(key), trigger.condition, self._clock.wall()
            )
            return ConditionLoop(context, memory, recalled, plan, self._shared)
        standing, changes = Standing(context, memory), self._settling(key, trigger.order)
        if trigger.has_sets:
            tracker: FileTracker = SetTracker(context, standing, plan, changes, charge.basis.params, once=once)
        else:
            tracker = FileTracker(context, standing, plan, changes, once=once)
        return FileLoop(context, standing, tracker, self._shared)
