"""What a source would select if the service started now, which its record has a say in."""

from contextlib import suppress

from filecue.config.triggers import Trigger
from filecue.operations.scene import Scene
from filecue.rules import dated
from filecue.rules.selection import Selection
from filecue.rules.templates import RenderError
from filecue.store.history import SourceRecord


async def selection_of(scene: Scene, trigger: Trigger, record: SourceRecord, fresh: Selection) -> Selection:
    """Without its earlier move targets, and with the dates that it has yet to catch up with."""
    selection = record.memory.narrow(fresh)
    if isinstance(selection, dated.DatedSelection) and trigger.type != "condition":
        since = await scene.store.timetable.marked(record.key, dated.mark(record.key, trigger.patterns))
        if since is not None:
            with suppress(RenderError):
                selection.turn_to(list(map(selection.dates.view, selection.dates.steps(since, scene.clock.wall()))))
    return selection
