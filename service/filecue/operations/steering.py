"""What operators do to triggers and runs. Each takes effect now or, if the service is down, at its next start."""

import os
from collections.abc import Sequence
from typing import Literal

from filecue.operations import replies, runs, status
from filecue.operations.filters import RunFilter, filter_of
from filecue.operations.scene import Refused, Scene
from filecue.rules import names, states
from filecue.rules.runs import OPEN_STATES, RunFile
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint
from filecue.sources import kinds
from filecue.sources.protocol import Unreachable
from filecue.store.commands import TriggerVerb
from filecue.store.history import FileRecord, Filter, RunRecord
from filecue.store.sources import HELD_RESTART

RunVerb = Literal["retry", "cancel", "dismiss"]

_AT_ONCE = 100
_KEYS_AT_ONCE = 10_000
_ALL_FILES = 10**9
_MOST_REFUSALS = 100
_STATES: dict[RunVerb, Sequence[str]] = {
    "retry": ("failed", "held"),
    "cancel": OPEN_STATES,
    "dismiss": ("failed", "missed"),
}


async def steer(
    scene: Scene, actor: str, verb: TriggerVerb, name: str, *, cancel: bool = False
) -> replies.TriggerStatus:
    (before,) = (await status.status(scene, name))["triggers"]
    sources, state = await status.sources_of(scene, name), before["state"]
    if not sources:
        raise Refused(409, f'trigger "{name}" has never run with the state in {states.shown(scene.settings.state)}')
    if verb in ("pause", "resume", "scan") and state == "ended":
        raise Refused(409, f'trigger "{name}" has ended; `filecue start {name}` arms it again')
    if verb in ("scan", "start") and state == "paused":
        raise Refused(409, f'trigger "{name}" is paused; `filecue resume {name}` lets it go on')
    await scene.store.commands.steer(actor, verb, name)
    await scene.act()
    if cancel:
        # A run that ends meanwhile may make one for its trigger's next job.
        for _ in scene.trigger(name).job:
            await _handle_all(scene, actor, "cancel", Filter(sources, states=OPEN_STATES))
    return (await status.status(scene, name))["triggers"][0]


async def handle_one(scene: Scene, actor: str, verb: RunVerb, run_id: str) -> replies.RunDetail:
    run = await runs.find(scene, run_id, _ALL_FILES if verb == "retry" else 0)
    (refusal,) = await _handle(scene, actor, verb, [run])
    if refusal:
        raise Refused(409, f"can't {verb} run {run_id}: {refusal}")
    return await runs.detail(scene, await runs.find(scene, run_id))


async def handle_matching(scene: Scene, actor: str, verb: RunVerb, given: RunFilter) -> replies.Handled:
    wanted = await filter_of(scene, given)
    return await _handle_all(scene, actor, verb, wanted._replace(states=wanted.states or _STATES[verb]))


async def _handle_all(scene: Scene, actor: str, verb: RunVerb, wanted: Filter) -> replies.Handled:
    """Those that match now. Retries begin with the oldest, to keep their order; a cancel at the back of the queue."""
    history = scene.store.history
    keys, following = await history.keys(wanted, None, _KEYS_AT_ONCE)
    while following:
        more, following = await history.keys(wanted, following, _KEYS_AT_ONCE)
        keys += more
    keys.sort(reverse=verb != "retry")
    handled: replies.Handled = {"done": 0, "refused": 0, "refusals": []}
    for start in range(0, len(keys), _AT_ONCE):
        found = await history.by_key(keys[start : start + _AT_ONCE], _ALL_FILES if verb == "retry" else 0)
        found = [run for run in found if run.state in wanted.states and not _is_not_meant(verb, run)]
        for run, refusal in zip(found, await _handle(scene, actor, verb, found), strict=True):
            handled["refused" if refusal else "done"] += 1
            if refusal and len(handled["refusals"]) < _MOST_REFUSALS:
                handled["refusals"].append({"id": run.id, "reason": refusal})
    return handled


def _is_not_meant(verb: RunVerb, run: RunRecord) -> bool:
    """A filter doesn't reach a failure that has been dismissed, or a run that waits for its window or its source."""
    if verb == "cancel":
        return bool(run.cancelling) and run.state == "running"
    return bool(run.dismissed) or (verb == "retry" and run.state == "held" and run.reason != HELD_RESTART)


async def _handle(scene: Scene, actor: str, verb: RunVerb, found: Sequence[RunRecord]) -> list[str | None]:
    commands = scene.store.commands
    if verb != "retry":
        refusals = await (commands.cancel if verb == "cancel" else commands.dismiss)(actor, found)
    else:
        located = [await _locate(scene, run) for run in found]
        ready = [(run, moved) for run, moved in zip(found, located, strict=True) if isinstance(moved, dict)]
        answers = iter(await commands.retry(actor, ready))
        refusals = [next(answers) if isinstance(moved, dict) else moved for moved in located]
    await scene.act()
    return refusals


async def _locate(scene: Scene, run: RunRecord) -> dict[str, RunFile | str] | str:
    """The run's files that have left their source, or a refusal.

    Each is as it is now, since an operator may have mended it; or it is the reason why it is lost.
    """
    if run.trigger not in scene.settings.triggers:
        return "its trigger is no longer in the config"
    moved: dict[str, RunFile | str] = {}
    for record in run.files if run.state in ("failed", "cancelled") else ():
        file = _where(record)
        if record.disposed == "deleted":
            moved[file.relative] = f"on_failure has deleted {file.shown}"
        if record.disposed == "deleted" or record.withdrawn or not file.root:
            continue
        place, source = (
            f"{file.root}/{file.present}",
            kinds.unwatched(file.root, Selection(Spec()), scene.trigger(run.trigger)),
        )
        try:
            (sight,) = await source.inspect([(file.present, None, False)])
            if file.given.sha256 and sight.version and not sight.sha256:
                (sight,) = await source.inspect([(file.present, sight.version, True)])
        except Unreachable as error:
            return f"{file.root}: {error}"
        if sight.problem or sight.writing:
            return f"{place}: {sight.problem or 'it is open for writing'}"
        moved[file.relative] = (
            file._replace(given=Fingerprint(sight.version, sight.sha256))
            if sight.version
            else f"{place}: it is no longer there"
        )
    return moved


def _where(record: FileRecord) -> RunFile:
    if not record.location:
        return record.file
    root, name = os.path.split(record.location)
    return record.file._replace(root=root, claimed_as=names.join(name, "") if record.file.role == "folder" else name)
