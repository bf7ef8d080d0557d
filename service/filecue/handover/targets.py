"""What follows for a move from the triggers that look at its target."""

import os
from collections.abc import Sequence

from filecue.handover.route import Route
from filecue.rules import names, places
from filecue.rules.intents import Intent


async def mark(intents: list[Intent], route: Route, routes: Sequence[Route]) -> list[Intent]:
    """The intents of this route, each with what the others' triggers ask of it."""
    return [_mark_watched(intent, route, routes) for intent in await _mark_exact(intents, route, routes)]


def _present_name(route: Route, routes: Sequence[Route]) -> str:
    """Return the name of the route's trigger, which a reload may have changed since the move began."""
    return next((each.name for each in routes if each.key == route.key), route.name)


def _of_other_triggers(route: Route, routes: Sequence[Route]) -> list[Route]:
    own_name = _present_name(route, routes)
    return [each for each in routes if each.name != own_name and each.trigger.type != "condition"]


async def _mark_exact(intents: list[Intent], route: Route, routes: Sequence[Route]) -> list[Intent]:
    """Mark the moves that must wait for their names, since the next trigger wouldn't know a file with a time stamp."""
    others = _of_other_triggers(route, routes)
    folders = list({intent.folder for intent in intents if intent.folder and not intent.claim})
    if not (others and folders):
        return intents
    real = dict(zip(folders, await route.source.resolve(folders), strict=True))
    near = {folder: [each for each in others if _is_near(each, {folder, real[folder]})] for folder in folders}

    def marked(intent: Intent) -> Intent:
        if intent.claim or not intent.folder:
            return intent
        watchers = near[intent.folder]
        targets = [os.path.split(f"{each}/{intent.keeps}") for each in (intent.folder, real[intent.folder])]
        if not any(_needs_its_name(intent, each, *target) for each in watchers for target in targets):
            return intent
        is_freed = any(each.takes_away(*_watched_as(intent, *target)) for each in watchers for target in targets)
        return intent._replace(exact=True, waits_in_vain=not is_freed)

    return list(map(marked, intents))


def _is_near(watcher: Route, folders: set[str]) -> bool:
    """Say whether a trigger may look into one of these absolute folders, or into a folder below it."""
    url = watcher.source.url
    return any(watcher.looks_into(folder) is not None or names.within(url, folder) for folder in folders)


def _needs_its_name(intent: Intent, watcher: Route, folder: str, name: str) -> bool:
    """Say whether this trigger would miss or mistake the file if it came into this folder under another name."""
    if watcher.trigger.type == "control" and watcher.looks_into(folder) is not None:
        # The next stage must never take old data for new, whatever its patterns are.
        return True
    if not watcher.selects(*_watched_as(intent, folder, name)):
        return False
    if watcher.trigger.has_sets and not intent.is_folder:
        return True
    return not watcher.selects(*_watched_as(intent, folder, next(intent.stamped_names())))


def _watched_as(intent: Intent, folder: str, name: str) -> tuple[str, str]:
    """Return the folder and name of what a trigger would see of it: the file itself, or a folder's marker."""
    if intent.is_folder:
        return f"{folder}/{name}", names.split(intent.file.relative)[1]
    return folder, name


def _mark_watched(intent: Intent, route: Route, routes: Sequence[Route]) -> Intent:
    if not (intent.destination and places.url(intent.destination)):
        return intent
    folder = os.path.dirname(intent.destination)
    others = _of_other_triggers(route, routes)
    return intent._replace(watched=any(each.looks_into(folder) is not None for each in others))


def reservation(intent: Intent, destination: str, route: Route, routes: Sequence[Route]) -> tuple[int, str] | None:
    """The ledger row by which this trigger will know its own file, if it is to land where the trigger looks."""
    folder, name = (
        (destination, names.split(intent.file.relative)[1]) if intent.is_folder else os.path.split(destination)
    )
    own_name = _present_name(route, routes)
    for each in routes:
        if each.name == own_name and (below := each.looks_into(folder)) is not None:
            return each.key, names.join(below, name)
    return None
