"""`explain`: finding the sources that a path belongs to, however it is spelled and wherever it has been moved."""

import os
import re
from collections.abc import Mapping

from filecue.handover.route import Route
from filecue.operations import replies, status
from filecue.operations.findings import Case
from filecue.operations.preflight import preflight
from filecue.operations.scene import Scene
from filecue.rules import names, places
from filecue.store.history import SourceRecord
from filecue.store.sources import Memory
from filecue.system.threads import in_thread

_STAMP = re.compile(r"\.\d{8}T\d{6}Z(?:-\d+)?(?=\.|/|$)")


async def explain(scene: Scene, path: str) -> replies.Explanation:
    """A path that isn't absolute is tried in every source."""
    records, path = await status.records_of(scene), places.resolve("", path)
    routes = await _routes(scene, records)
    found = await _cases(scene, records, routes, path)
    if not found and path.startswith("/"):
        folder, name = os.path.split(path)
        real = await in_thread(lambda: os.path.realpath(folder))
        found = await _cases(scene, records, routes, os.path.join(real, name))
    if not places.is_absolute(path):
        found = [each for each in found if each["runs"] or each["findings"][0]["code"] != "absent"] or found
    found.sort(key=lambda each: (not each["runs"], not each["selected"]))
    return {"path": path, "triggers": found, "watched": list(dict.fromkeys(url for url, _ in routes))}


async def _cases(
    scene: Scene, records: Mapping[tuple[str, str], SourceRecord], routes: list[tuple[str, Route]], path: str
) -> list[replies.TriggerExplanation]:
    found = []
    for url, route in routes:
        for relative, is_in_source in _relatives(route, path):
            record, mode = records.get((route.name, url)), status.mode_of(route.name, records, route.trigger)
            explained = await Case(scene, route, relative, record, mode).explain(None if is_in_source else path)
            if is_in_source or explained["runs"]:
                found.append(explained)
    return found


async def _routes(scene: Scene, records: Mapping[tuple[str, str], SourceRecord]) -> list[tuple[str, Route]]:
    urls = {record.key: record.url for record in records.values()}
    routes: list[tuple[str, Route]] = [(urls[key], loop.context) for key, loop in scene.loops.items()]
    if len(routes) == sum(len(trigger.path) for trigger in scene.settings.triggers.values()):
        return routes
    for (name, url), selection in (await preflight(scene.settings, {})).items():
        record = records.get((name, url))
        key, memory = (record.key, record.memory) if record else (0, Memory())
        if key not in scene.loops:
            routes.append((url, Route.unwatched(name, scene.settings.triggers[name], url, selection, key, memory)))
    return routes


def _relatives(route: Route, path: str) -> list[tuple[str, bool]]:
    """The path within the source, and whether it lies there rather than where the trigger moves files."""
    if not places.is_absolute(path):
        return [] if path.split("/")[0] in (".", "..") else [(path, True)]
    moved = [below for target in route.trigger.targets if (below := names.relative_to(path, target))]
    inside = names.relative_to(path, route.source.url) or route.source.relative(path)
    # A move's target may have dated folders of its own, and a name that was taken there has a time stamp.
    moved += [_STAMP.sub("", below) for below in moved]
    tails = dict.fromkeys(each for below in moved for each in (below, names.split(below)[1]))
    return [(each, False) for each in tails] + ([(inside, True)] if inside else [])
