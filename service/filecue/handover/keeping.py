"""The look at kept folders after their jobs. Disposal would notice a change, but they have none."""

from filecue.handover.route import Route
from filecue.rules.runs import Run
from filecue.rules.values import Sight
from filecue.sources.protocol import Unreachable
from filecue.store.firings import Dispose
from filecue.store.store import Store
from filecue.system import logs


async def plan(route: Route, store: Store, run: Run) -> Dispose | None:
    """Has each folder that changed during the run go back to its trigger, once for each delivery of its marker."""
    folders = [file for file in run.files if file.role == "folder" and not file.root]
    if not folders:
        return None
    try:
        sights = await route.source.look([file.present for file in folders])
    except Unreachable as error:
        sights = [Sight(problem=str(error))] * len(folders)
    log, changed = logs.logger(trigger=route.name, run_id=run.id), set()
    for file, sight in zip(folders, sights, strict=True):
        if sight.absent or file.given.matches(sight):
            continue
        path = route.locate_file(file)
        if sight.problem:
            log.warning(
                "folder_unchecked", path=path, reason=f"a change during its run would go unseen: {sight.problem}"
            )
        elif await store.ledger.is_repeat(run.firing, run.source, file.relative):
            # A job that writes into its folder would otherwise run for ever.
            reason = "it has changed during its second run too; only a new marker starts another"
            log.warning("folder_changed", path=path, reason=reason)
        else:
            changed.add(file.relative)
    return Dispose(None, {}, changed=changed)
