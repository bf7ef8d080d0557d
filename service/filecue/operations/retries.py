"""Retrying runs. Their files are looked at first, since an operator may have mended or removed them."""

import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence

from filecue.handover.downloads import kept
from filecue.operations import runs
from filecue.operations.scene import Scene
from filecue.rules import dated, names, places
from filecue.rules.runs import RunFile
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint
from filecue.sources import kinds
from filecue.sources.protocol import Source, Unreachable
from filecue.store.commands import Progress
from filecue.store.filtering import Filter
from filecue.store.history import FileRecord, RunRecord
from filecue.store.redeliveries import Redelivery
from filecue.store.retrying import Retry
from filecue.store.sources import HELD_RESTART

_RUNS_AT_ONCE = 100
_KEYS_AT_ONCE = 10_000
_ALL_FILES = 10**9


class _NotNow(Exception):
    """The run's files can't be looked at. The message says why."""


async def retry_one(scene: Scene, actor: str, run_id: str, *, force: bool) -> str | None:
    """Retry a run. Returns the reason if it is refused."""
    progress = await _begin(scene)
    run = await runs.find(scene, run_id, _ALL_FILES)
    refusals, _ = await _retry(scene, actor, [run], progress, force=force)
    return refusals[run.id]


async def retry_matching(scene: Scene, actor: str, wanted: Filter) -> AsyncIterator[tuple[str, str | None]]:
    """Retry the runs that match now, the oldest first. Yields each one's id, with the reason if it is refused."""
    history = scene.store.history
    wanted = wanted._replace(states=wanted.states or ("failed", "held"))
    progress = await _begin(scene)
    keys, following = await history.keys(wanted, None, _KEYS_AT_ONCE)
    while following:
        more, following = await history.keys(wanted, following, _KEYS_AT_ONCE)
        keys += more
    keys.sort()
    for start in range(0, len(keys), _RUNS_AT_ONCE):
        found = await history.by_key(keys[start : start + _RUNS_AT_ONCE], _ALL_FILES)
        meant = [run for run in found if run.state in wanted.states and _is_meant(run)]
        refusals, progress = await _retry(scene, actor, meant, progress, force=False)
        for run in meant:
            yield run.id, refusals[run.id]


def _is_meant(run: RunRecord) -> bool:
    """A filter passes over a failure that has been handled, and a run that waits for its window or its source."""
    if run.state == "held":
        return run.reason == HELD_RESTART
    return not (run.dismissed or run.handled_by)


async def _begin(scene: Scene) -> Progress:
    commands = scene.store.commands
    progress = await commands.begin_retries()
    while await commands.check_old_failures(scene.settings.history):
        pass
    return progress


async def _retry(
    scene: Scene, actor: str, found: Sequence[RunRecord], progress: Progress, *, force: bool
) -> tuple[dict[str, str | None], Progress]:
    """Retry some runs in one transaction. Returns, by id, the reason why each is refused or None."""
    refusals: dict[str, str | None] = {}
    requests = []
    for run in found:
        try:
            downloaded = await _downloaded_files(scene, run)
            moved = await _moved_files(scene, run, downloaded)
            arrived = {} if force else await _arrived_again(scene, run, moved)
        except _NotNow as error:
            refusals[run.id] = str(error)
        else:
            requests.append(Retry(run, moved, arrived, force, downloaded))
    answers, progress = await scene.store.commands.retry(actor, requests, progress)
    await scene.act()
    refusals.update(zip((request.run.id for request in requests), answers, strict=True))
    return refusals, progress


async def _downloaded_files(scene: Scene, run: RunRecord) -> set[str]:
    """Return the paths of the run's files that have whole downloads."""
    if run.trigger not in scene.settings.triggers:
        raise _NotNow("its trigger is no longer in the config")
    if not places.url(dated.root_of(run.url)):
        return set()
    downloads = await kept.of_firing(scene.trigger(run.trigger).download_to, scene.store, run.firing)
    if not downloads:
        return set()
    try:
        return await downloads.secured([record.file for record in run.files])
    except OSError as error:
        raise _NotNow(f"its downloads in {downloads.download_to} can't be read: {error.strerror}") from None


async def _moved_files(scene: Scene, run: RunRecord, downloaded: Collection[str]) -> dict[str, RunFile | str]:
    """Return, by path, the run's files that have left their source: each as it is now, or why it is lost."""
    moved: dict[str, RunFile | str] = {}
    if run.state not in ("failed", "cancelled"):
        return moved
    for record in run.files:
        file = _where(record)
        if record.disposed == "deleted":
            moved[file.relative] = f"on_failure has deleted {file.shown}"
        elif file.root and not record.withdrawn:
            present = await _as_it_is_now(_folder(scene, run, file.root), file)
            # A mailbox may have removed it from the working folder as it was read.
            has_only_copy = isinstance(present, str) and file.relative in downloaded and not record.location
            moved[file.relative] = file if has_only_copy else present
    return moved


def _where(record: FileRecord) -> RunFile:
    if not record.location:
        return record.file
    root, name = os.path.split(record.location)
    return record.file._replace(root=root, claimed_as=names.join(name, "") if record.file.role == "folder" else name)


async def _as_it_is_now(folder: Source, file: RunFile) -> RunFile | str:
    place = f"{file.root}/{file.present}"
    try:
        (sight,) = await folder.inspect([(file.present, None, False)])
        if file.given.sha256 and sight.version and not sight.sha256:
            (sight,) = await folder.inspect([(file.present, sight.version, True)])
    except Unreachable as error:
        raise _NotNow(f"{file.root}: {error}") from None
    if sight.problem or sight.writing:
        raise _NotNow(f"{place}: {sight.problem or 'it is open for writing'}")
    if sight.version is None:
        return f"{place}: it is no longer there"
    return file._replace(given=Fingerprint(sight.version, sight.sha256))


async def _arrived_again(scene: Scene, run: RunRecord, moved: Mapping[str, RunFile | str]) -> dict[str, Redelivery]:
    """Find the moved files whose names are in the source again.

    The store knows nothing of such a file while it settles, while its trigger is paused, or while the service is down.
    """
    root = dated.root_of(run.url)
    arrived = {}
    for path, file in moved.items():
        if isinstance(file, str) or not file.is_lead or f"{file.root}/{file.present}" == f"{root}/{file.subject}":
            continue
        try:
            (sight,) = await _folder(scene, run, root).inspect([(file.subject, None, False)])
        except Unreachable as error:
            arrived[path] = Redelivery(f"{file.shown} may have been delivered again; {root} can't be read: {error}")
            continue
        if not sight.absent:
            arrived[path] = Redelivery(f"{file.shown} was delivered again, and lies in {root}")
    return arrived


def _folder(scene: Scene, run: RunRecord, root: str) -> Source:
    return kinds.unwatched(root, Selection(Spec()), scene.trigger(run.trigger))
