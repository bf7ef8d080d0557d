"""Reading a control file's overrides, once for its firing."""

from collections.abc import Mapping

from filecue.config.jobs import Job
from filecue.handover.downloads import fetching
from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.route import Route
from filecue.rules import overrides
from filecue.rules.runs import WHEREABOUTS, Run
from filecue.sources.protocol import Unreachable, Unreadable
from filecue.store.downloads import DOWNLOADED_TO
from filecue.store.store import Store
from filecue.system.threads import in_thread


async def with_overrides(
    route: Route, jobs: Mapping[str, Job], store: Store, run: Run, downloads: KeptDownloads | None
) -> Run:
    """The run with the file's `params` in its detail, or with why they are `refused`. Raises Unreadable."""
    trigger = route.trigger
    declared = {key for name in trigger.job for key in jobs[name].params} | trigger.params.keys()
    if not declared or run.detail.keys() - {WHEREABOUTS, DOWNLOADED_TO}:
        return run
    file = next(file for file in run.files if file.is_lead)
    try:
        if file.given.version.size > overrides.MAX_BYTES:
            raise ValueError(f"it has {file.given.version.size:,} bytes, and the limit is 1 MiB")
        if downloads:
            data = await fetching.read_small(route, downloads, file, overrides.MAX_BYTES + 1)
        else:
            holder = route.holder(file.root, await store.intents.target_mounts(route.key))
            data = await holder.read(file.present, file.given.version)
        if len(data) > overrides.MAX_BYTES:
            raise ValueError("it has more bytes than its server states, and the limit is 1 MiB")
        ignore_unknown = trigger.unknown_params == "ignore"
        # A large file takes a second or more, which the probes must not wait for.
        params = await in_thread(lambda: overrides.parse(data, declared, ignore_unknown=ignore_unknown))
    except Unreachable as error:
        # It is the working folder that is away, and not the source.
        raise Unreadable(str(error)) from None
    except ValueError as error:
        return run._replace(detail={"problem": f"bad control file: {error}", "refused": True})
    run = run._replace(detail={"params": params})
    if params:
        await store.runs.keep_detail(run)
    return run
