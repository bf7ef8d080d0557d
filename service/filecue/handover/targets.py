"""What follows for a move from the triggers that look at its target."""

import os
from collections.abc import Sequence
from itertools import chain

from filecue.handover.route import Route
from filecue.rules import names, places
from filecue.rules.intents import Intent


async def mark(intents: list[Intent], route: Route, routes: Sequence[Route]) -> list[Intent]:
    """The intents of this route, each with what the others' triggers ask of it."""
    return [_mark_watched(intent, route, routes) for intent in await _mark_exact(intents, route, routes)]


async def _mark_exact(intents: list[Intent], route: Route, routes: Sequence[Route]) -> list[Intent]:
    """Under another name, a control file might not start the trigger that it is moved to."""
    controls = [each for each in routes if each.trigger.type == "control"]
    folders = list({intent.folder for intent in intents if intent.folder and not intent.claim})
    if not (controls and folders):
        return intents
    real = dict(zip(folders, await route.source.resolve(folders), strict=True))

    def marked(intent: Intent) -> Intent:
        if intent.claim or not intent.folder:
            return intent
        targets = [os.path.split(f"{each}/{intent.keeps}") for each in (intent.folder, real[intent.folder])]
        if all(each.looks_into(folder) is None for each in controls for folder, _ in targets):
            return intent
        is_freed = any(each.takes_away(*target) for each in chain(controls, routes) for target in targets)
        return intent._replace(exact=True, waits_in_vain=not is_freed)

    return list(map(marked, intents))


def _mark_watched(intent: Intent, route: Route, routes: Sequence[Route]) -> Intent:
    if not (intent.destination and places.url(intent.destination)):
        return intent
    folder = os.path.dirname(intent.destination)
    others = (each for each in routes if each.name != route.name and each.trigger.type != "condition")
    return intent._replace(watched=any(each.looks_into(folder) is not None for each in others))


def reservation(intent: Intent, destination: str, route: Route, routes: Sequence[Route]) -> tuple[int, str] | None:
    """The ledger row by which this trigger will know its own file, if it is to land where the trigger looks."""
    folder, name = (
        (destination, names.split(intent.file.relative)[1]) if intent.is_folder else os.path.split(destination)
    )
    for each in routes:
        if each.name == route.name and (below := each.looks_into(folder)) is not None:
            return each.key, names.join(below, name)
    return None
