"""From a config and the store to the loops, disposers and routes that serve it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field

from filecue.config.models import Settings
from filecue.handover.disposal import Disposer
from filecue.rules.selection import Selection
from filecue.sources.local.source import LocalSource
from filecue.sources.local.watching import Notifications
from filecue.store import settling, statefile
from filecue.store.firings import Plan
from filecue.store.sources import Declared
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.triggers.context import Context
from filecue.triggers.files import FileTracker
from filecue.triggers.loop import Passes, PollLoop
from filecue.triggers.standing import Standing


@dataclass
class Parts:
    # By the source's key.
    loops: dict[int, PollLoop] = field(default_factory=dict)
    disposers: list[Disposer] = field(default_factory=list)

    @property
    def routes(self) -> dict[int, Context]:
        return {key: loop.context for key, loop in self.loops.items()}

    def are_quiet(self) -> bool:
        return all(loop.quiet for loop in self.loops.values()) and all(each.quiet for each in self.disposers)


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
    declared = {name: Declared(trigger.path, trigger.job, trigger.spec) for name, trigger in settings.triggers.items()}
    records = await store.sources.reconcile(declared, since, resume=settings.resume_runs)
    folder = statefile.work_folder(settings.state)
    notified = not once and any(trigger.detect == "auto" for trigger in settings.triggers.values())
    parts, passes = Parts(), Passes()
    with closing(Notifications(wanted=notified)) as notifications, settling.scratch(folder) as scratch:
        for name, trigger in settings.triggers.items():
            contexts = []
            for path in trigger.path:
                key, memory = records[name, path]
                selection = selections[name, path]
                detect = "poll" if once else trigger.detect
                source = LocalSource(path, selection, detect, trigger.settle, notifications, folder)
                context = Context(name, trigger, selection, source, key, store, clock, logs.logger(trigger=name))
                plan = Plan(key, path, trigger.job[0], trigger.batching(settings.jobs))
                tracker = FileTracker(context, plan, settling.Settling(scratch, key, trigger.order), once=once)
                parts.loops[key] = PollLoop(context, Standing(context, memory), tracker, passes, metrics, once=once)
                contexts.append(context)
            parts.disposers += [Disposer(context, contexts, store, clock, metrics) for context in contexts]
        yield parts
