"""From a config and the store to the loops, disposers and routes that serve it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from filecue.config.models import Settings
from filecue.handover.disposal import Disposer
from filecue.rules.selection import Selection
from filecue.rules.values import Fingerprint
from filecue.sources.local.source import LocalSource
from filecue.sources.local.watching import Notifications
from filecue.sources.protocol import Unreachable
from filecue.store import settling, statefile
from filecue.store.firings import Plan
from filecue.store.sources import HELD_REMOVED, HELD_RESTART, Declared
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
    await _follow_moved_trees(store, declared, since)
    records = await store.sources.reconcile(declared, since, resume=settings.resume_runs)
    for name, path, held, intents in await store.sources.set_aside({record.key for record in records.values()}):
        reason = HELD_RESTART if (name, path) in records else HELD_REMOVED
        logs.logger().warning("work_held", path=path, trigger=name, reason=reason, runs=held, disposals=intents)
    folder = statefile.work_folder(settings.state)
    notified = not once and any(trigger.detect == "auto" for trigger in settings.triggers.values())
    parts, passes = Parts(), Passes()
    with closing(Notifications(wanted=notified)) as notifications, settling.scratch(folder) as scratch:
        for name, trigger in settings.triggers.items():
            contexts = []
            for path in trigger.path:
                key, memory = records[name, path]
                selection = selections[name, path]
                # What was moved into a subfolder stays out of view when the target is edited.
                if selection.targets != set(memory.targets):
                    selection = Selection(selection.spec, selection.own, selection.targets.union(memory.targets))
                    memory = memory._replace(targets=sorted(selection.targets))
                    await store.sources.remember(key, memory)
                detect = "poll" if once else trigger.detect
                source = LocalSource(path, selection, detect, trigger.settle, notifications, folder)
                context = Context(name, trigger, selection, source, key, store, clock, logs.logger(trigger=name))
                batching = trigger.batching(settings.jobs)
                if batching and once:
                    batching = batching._replace(max_wait=0.0)
                plan, standing = Plan(key, path, trigger.job[0], batching), Standing(context, memory)
                tracker = FileTracker(
                    context, standing, plan, settling.Settling(scratch, key, trigger.order), once=once
                )
                parts.loops[key] = PollLoop(context, standing, tracker, passes, metrics, once=once)
                contexts.append(context)
            parts.disposers += [Disposer(context, contexts, store, clock, metrics) for context in contexts]
        yield parts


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
