"""`filecue check`: what a config would match now."""

import asyncio
import heapq
import posixpath
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import islice

from filecue.actions.kinds import open_actions
from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.operations import recalling, status
from filecue.operations.preflight import preflight
from filecue.operations.replies import Safety
from filecue.operations.safety import safety_of
from filecue.operations.scene import visit
from filecue.rules import dated, localtime, names
from filecue.rules.schedules import Situation
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.sources.protocol import Source, Unreachable, Unreadable, walk
from filecue.sources.remote.source import RemoteSource
from filecue.store import store
from filecue.system.clock import Clock

_EXAMPLES = 10
_TIMES = 5


@dataclass
class Preview:
    trigger: str
    path: str
    jobs: tuple[str, ...]
    safety: Safety
    # As they are now, if they hold the date.
    dated_patterns: list[str] = field(default_factory=list)
    matches: int = 0
    # The first few by name, from `path`.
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
    # What a remote source's server can do, and which checks follow. Each goes on from "the server".
    server: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def check(settings: Settings) -> list[Preview]:
    """Raises ConfigError or StateError."""
    async with open_actions(settings.state) as maker:
        selections = await preflight(settings, maker.make(settings.jobs))
    own: dict[tuple[str, str], dict[str, set[str]]] = {}
    if store.can_visit_as_it_is(settings.state, await store.vet(settings.state, settings.instance)):
        async with visit(settings) as scene:
            for at, record in (await status.records_of(scene)).items():
                if at in selections:
                    trigger = settings.triggers[record.trigger]
                    selections[at] = await recalling.selection_of(scene, trigger, record, selections[at])
                    own[at] = await scene.store.ledger.own_files(record.key)
    previews = await asyncio.gather(
        *(
            _preview(settings, name, path, selection, own.get((name, path), {}))
            for (name, path), selection in selections.items()
        )
    )
    await kinds.disconnect()
    return previews


async def _preview(
    settings: Settings, name: str, path: str, selection: Selection, own: Mapping[str, Set[str]]
) -> Preview:
    trigger = settings.triggers[name]
    schedule, wall = trigger.schedule, Clock().wall()
    passes = schedule.passes(wall, Situation(notified=trigger.detection != "poll" and not trigger.urls))
    deadlines = trigger.expectation.deadlines(wall) if trigger.expect else iter(())
    preview = Preview(
        name,
        dated.render(path, wall, schedule.zone),
        trigger.job,
        safety_of(settings, trigger),
        timezone=str(schedule.zone),
        next_times=[localtime.show(each, schedule.zone) for each in islice(passes, _TIMES)],
        next_deadlines=[localtime.show(each, schedule.zone) for each in islice(deadlines, _TIMES)],
        is_scheduled=bool(schedule.cron or schedule.windows),
        condition=trigger.summary if trigger.type == "condition" else None,
    )
    source = kinds.unwatched(dated.root_of(path), selection, trigger)
    try:
        await _fill(preview, source, trigger, own)
        if isinstance(source, RemoteSource):
            await _ask_server(preview, source)
    except Unreachable as error:
        # A dated folder that is missing is merely empty.
        preview.path, preview.unreachable[source.url] = source.url, str(error)
        return preview
    if isinstance(selection, dated.DatedSelection):
        under, patterns, _ = selection.views[-1]
        preview.dated_patterns = list(patterns) if patterns != trigger.patterns else []
        preview.examples = [posixpath.relpath(f"/{each}", f"/{under}") for each in preview.examples]
    return preview


async def _ask_server(preview: Preview, source: RemoteSource) -> None:
    """Raises Unreachable."""
    try:
        preview.server = await source.abilities()
        doubts = await source.doubts()
    except Unreadable as error:
        doubts = [f"what its server can do is unknown: {error}"]
    preview.warnings = [f"triggers.{preview.trigger}.path: {doubt}" for doubt in doubts]


async def _fill(preview: Preview, source: Source, trigger: Trigger, own: Mapping[str, Set[str]]) -> None:
    """`own` has the names, by folder, that the trigger has itself given. Raises Unreachable."""
    await source.survey()
    if trigger.check == "free_space":
        preview.free = trigger.condition.when.of_space(*await source.space())
        return
    async for listings in walk(source):
        for listing in listings:
            if listing.problem:
                preview.unreachable[f"{source.url}/{listing.folder}"] = listing.problem
            for page in listing.pages:
                found = page.entries().keys() - own.get(listing.folder, ())
                preview.matches += len(found)
                first = [names.join(listing.folder, name) for name in heapq.nsmallest(_EXAMPLES, found)]
                preview.examples = sorted(preview.examples + first)[:_EXAMPLES]
