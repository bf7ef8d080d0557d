"""The look at kept folders after their jobs. Disposal would notice a change, but they have none."""

from contextlib import suppress

from filecue.handover.route import Route
from filecue.rules.runs import Run
from filecue.sources.protocol import Unreachable
from filecue.system import logs

_CHANGED = "by its job or by a late file; a new or touched marker starts another run"


async def report_changes(route: Route, run: Run) -> None:
    """It isn't run again unasked: the change may well be the job's own."""
    folders = [file for file in run.files if file.role == "folder" and not file.root]
    with suppress(Unreachable):
        for file, sight in zip(folders, await route.source.look([file.present for file in folders]), strict=True):
            if not (sight.absent or sight.problem or file.given.matches(sight)):
                log = logs.logger(trigger=route.name, run_id=run.id)
                log.warning("folder_changed", path=route.locate_file(file), reason=_CHANGED)
