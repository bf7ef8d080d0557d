"""The look after an attempt at the files that stayed in their places, where a sender can reach them."""

from contextlib import suppress

from filecue.handover import stuck
from filecue.handover.looks import inspect_files, plainly_have_their_versions
from filecue.handover.route import Route
from filecue.rules.runs import Run, RunFile
from filecue.rules.stuck import Cause
from filecue.sources.protocol import Unreachable
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.metrics import Metrics

_FILE_CHANGED = (
    "it changed while its job ran, so the job may have read other bytes than its run names; the new version gets a "
    "run of its own"
)
_FOLDER_CHANGED = "by its job or by a late file; a new or touched marker starts another run"


async def report_changes(route: Route, store: Store, metrics: Metrics, run: Run) -> None:
    """Tell of each file that has changed under its job. One that is gone has been taken by the job, which it may."""
    source = route.source
    files = [file for file in run.files if file.is_handed_over and not file.is_claimed]
    if not files or route.download_to or plainly_have_their_versions(source, files):
        return
    with suppress(Unreachable):
        for file, sight in zip(files, await inspect_files(source, files), strict=True):
            if sight.version and not file.given.matches(sight):
                path, reason = route.locate_file(file), _reason(route, run, file)
                await stuck.tell(store, metrics, route, Cause.CHANGED, path, reason, job=run.job, run_id=run.id)


def _reason(route: Route, run: Run, file: RunFile) -> str:
    if file.role != "folder" or route.trigger.on_success.kind:
        return _FILE_CHANGED
    # A kept folder isn't run again unasked: the change may well be the job's own.
    log = logs.logger(trigger=route.name, run_id=run.id)
    log.warning("folder_changed", path=route.locate_file(file), reason=_FOLDER_CHANGED)
    return f"it changed while its job ran, {_FOLDER_CHANGED}"
