"""`filecue check`: what a config would match now."""

import asyncio
import heapq
from dataclasses import dataclass, field

from filecue.actions.kinds import open_actions
from filecue.config.models import Settings
from filecue.operations.preflight import preflight
from filecue.rules import names
from filecue.rules.selection import Selection
from filecue.sources.local.source import LocalSource
from filecue.sources.protocol import Unreachable, walk
from filecue.store import statefile

_EXAMPLES = 10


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


async def check(settings: Settings) -> list[Preview]:
    """Raises ConfigError or StateError."""
    async with open_actions(settings.jobs, statefile.work_folder(settings.state)) as actions:
        selections = await preflight(settings, actions)
    statefile.vet(settings.state)
    previews = [Preview(name, path, settings.triggers[name].job) for name, path in selections]
    await asyncio.gather(*map(_fill, previews, selections.values()))
    return previews


async def _fill(preview: Preview, selection: Selection) -> None:
    source = LocalSource.unwatched(preview.path, selection)
    try:
        async for listings in walk(source):
            for listing in listings:
                preview.matches += listing.size
                if listing.problem:
                    preview.unreachable[f"{preview.path}/{listing.folder}"] = listing.problem
                for page in listing.pages:
                    first = [names.join(listing.folder, name) for name in heapq.nsmallest(_EXAMPLES, page.entries())]
                    preview.examples = sorted(preview.examples + first)[:_EXAMPLES]
    except Unreachable as error:
        preview.unreachable[preview.path] = str(error)
