"""The look at a run's files just before each attempt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from filecue.handover.alterations import Alterations, Fate
from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.looks import are_plainly_unchanged, inspect_files
from filecue.handover.route import Route
from filecue.rules import aside
from filecue.rules.runs import Run, RunFile
from filecue.rules.values import Sight
from filecue.sources.protocol import Source, Unreachable, Unreadable
from filecue.store.store import Store


@dataclass
class Findings:
    # By path: superseded or vanished.
    withdrawn: dict[str, str] = field(default_factory=dict)
    # Claimed files that an earlier attempt has changed, as they are now.
    altered: list[RunFile] = field(default_factory=list)
    # The absolute path of a file that can't be handed over just now, and why.
    obstacle: tuple[str, str] | None = None
    # Why the run can never be attempted.
    problem: str | None = None


async def last_look(
    route: Route, store: Store, alterations: Alterations, run: Run, downloads: KeptDownloads | None
) -> Findings:
    """Hold the run's files against the versions that it names. One that it has downloaded whole needs no look."""
    files = [file for file in run.files if file.is_handed_over]
    if not downloads:
        return await _look_at(route, store, alterations, run, files)
    if store.database.is_shared and any(file.role == "folder" for file in files):
        # Some of a folder's files may be only among what the trigger has downloaded, on any replica.
        await route.refresh_early_downloads()
    try:
        secured = await downloads.secured(files)
        findings = await _look_at(
            route, store, alterations, run, [each for each in files if each.relative not in secured]
        )
        if findings.withdrawn and await downloads.secured(files) != secured:
            # The trigger has handed over what it had downloaded, between those two looks.
            return await last_look(route, store, alterations, run, downloads)
    except OSError as error:
        return Findings(obstacle=(downloads.download_to, f"its downloads can't be read: {error.strerror}"))
    return findings


async def _look_at(
    route: Route, store: Store, alterations: Alterations, run: Run, files: Sequence[RunFile]
) -> Findings:
    findings = Findings()
    if are_plainly_unchanged(route.source, files):
        return findings
    sights: dict[RunFile, Sight] = {}
    for root in {file.root for file in files}:
        group = [file for file in files if file.root == root]
        try:
            holder = route.holder(root, await store.intents.target_mounts(route.key) if root else ())
            sights.update(zip(group, await _inspect_with_access(holder, group), strict=True))
        except Unreachable as error:
            if not root:
                raise
            return Findings(obstacle=(root, str(error)))

    moved_on = [file for file in files if not file.is_claimed and sights[file].version != file.given.version]
    redelivered = await _redelivered(route, store, moved_on)
    for file in files:
        sight = sights[file]
        has_changed = not sight.problem and (file.relative in redelivered or not file.given.matches(sight))
        if has_changed and file.is_claimed:
            await _judge_claimed(route, alterations, run, file, findings)
        elif has_changed:
            findings.withdrawn[file.relative] = "vanished" if sight.absent else "superseded"
        elif (sight.problem or sight.writing) and run.batch and not (run.has_begun or file.is_claimed):
            # It goes back to its trigger, so that it holds up neither its batch nor the follow-up.
            findings.withdrawn[file.relative] = "superseded"
        elif sight.problem or sight.writing:
            findings.obstacle = route.locate_file(file), sight.problem or "it is open for writing"
        elif route.download_to and sight.version and sight.version != file.given.version and file.role != "folder":
            # Only its metadata has changed, and a download asks for the version that is there now.
            findings.altered.append(file._replace(given=file.given._replace(version=sight.version)))
    return findings


async def _inspect_with_access(holder: Source, files: Sequence[RunFile]) -> Sequence[Sight]:
    """Look at the files, and once more if an earlier attempt has locked their hidden folder."""
    sights = await inspect_files(holder, files)
    troubled = {
        aside.hidden_folder_of(file.present) for file, sight in zip(files, sights, strict=True) if sight.problem
    }
    unlocked = [await holder.hidden.unlock(folder) for folder in troubled if folder and holder.hidden]
    return await inspect_files(holder, files) if any(unlocked) else sights


async def _redelivered(route: Route, store: Store, files: Sequence[RunFile]) -> Collection[str]:
    """Return the paths of those that have been absent or torn. Each is a new delivery, whatever it holds."""
    paths = [file.relative for file in files]
    rows = await store.ledger.rows(route.key, paths) if paths else []
    return {
        path
        for path, row in zip(paths, rows, strict=True)
        if (row and (row.gone or row.torn)) or path in route.source.hints.absent
    }


async def _judge_claimed(route: Route, alterations: Alterations, run: Run, file: RunFile, findings: Findings) -> None:
    try:
        fate, present = await alterations.follow(route, run.firing, run.id, file)
    except Unreadable as error:
        findings.obstacle = route.locate_file(file), str(error)
        return
    if fate is Fate.ADOPTED:
        findings.altered.append(present)
    elif fate is Fate.GONE and file.is_lead:
        findings.withdrawn[file.relative] = "vanished"
    elif fate is not Fate.GONE and file.is_aside:
        findings.withdrawn[file.relative] = "superseded"
    else:
        # No trigger will come back to it, so this must not end quietly.
        happened = "gone" if fate is Fate.GONE else "changed"
        findings.problem = f"{route.locate_file(file)} has {happened} since it was claimed"
