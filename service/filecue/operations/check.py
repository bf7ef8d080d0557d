"""`filecue check`: what a config would match now."""

import asyncio
import heapq
from dataclasses import dataclass, field
from itertools import islice

from filecue.actions.kinds import open_actions
from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.operations.preflight import preflight
from filecue.rules import dated, localtime, names
from filecue.rules.schedules import Situation
from filecue.sources import kinds
from filecue.sources.protocol import Source, Unreachable, walk
from filecue.store import store
from filecue.system.clock import Clock

_EXAMPLES = 10
_TIMES = 5


@dataclass
class Preview:
    trigger: str
    path: str
    jobs: tuple[str, ...]
    matches: int = 0
    # The first few by name.
    examples: list[str] = field(default_factory=list)
    # What can't be read, with the reason.
    unreachable: dict[str, str] = field(default_factory=dict)
    # The trigger's next scheduled passes and deadlines, in its own zone.
    timezone: str = "UTC"
    next_times: list[str] = field(default_factory=list)
    next_deadlines: list[str] = field(default_factory=list)
    is_scheduled: bool = False
    # What a condition waits for and, if that is about free space, how much there is in the unit of its `when`.
    condition: str | None = None
    free: float | None = None


async def check(settings: Settings) -> list[Preview]:
    """Raises ConfigError or StateError."""
    async with open_actions(settings.state) as maker:
        selections = await preflight(settings, maker.make(settings.jobs))
    await store.vet(settings.state, settings.instance)
    wall = Clock().wall()
    previews = [_preview(name, settings.triggers[name], path, wall) for name, path in selections]
    sources = [
        kinds.unwatched(dated.root_of(path), selection, settings.triggers[name])
        for (name, path), selection in selections.items()
    ]
    await asyncio.gather(*map(_fill, previews, sources, (settings.triggers[name] for name, _ in selections)))
    await kinds.disconnect()
    return previews


def _preview(name: str, trigger: Trigger, path: str, wall: float) -> Preview:
    schedule = trigger.schedule
    passes = schedule.passes(wall, Situation(notified=trigger.detection != "poll" and not trigger.urls))
    deadlines = trigger.expectation.deadlines(wall) if trigger.expect else iter(())
    return Preview(
        name,
        dated.render(path, wall, schedule.zone),
        trigger.job,
        timezone=str(schedule.zone),
        next_times=[localtime.show(each, schedule.zone) for each in islice(passes, _TIMES)],
        next_deadlines=[localtime.show(each, schedule.zone) for each in islice(deadlines, _TIMES)],
        is_scheduled=bool(schedule.cron or schedule.windows),
        condition=trigger.summary if trigger.type == "condition" else None,
    )


async def _fill(preview: Preview, source: Source, trigger: Trigger) -> None:
    try:
        await source.survey()
        if trigger.check == "free_space":
            preview.free = trigger.condition.when.of_space(*await source.space())
            return
        async for listings in walk(source):
            for listing in listings:
                preview.matches += listing.size
                if listing.problem:
                    preview.unreachable[f"{source.url}/{listing.folder}"] = listing.problem
                for page in listing.pages:
                    first = [names.join(listing.folder, name) for name in heapq.nsmallest(_EXAMPLES, page.entries())]
                    preview.examples = sorted(preview.examples + first)[:_EXAMPLES]
    except Unreachable as error:
        preview.unreachable[preview.path] = str(error)
