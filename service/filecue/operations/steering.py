"""What operators do to triggers and runs. Each takes effect now or, if the service is down, at its next start."""

from collections.abc import Sequence

from filecue.operations import replies, retries, runs, status
from filecue.operations.filters import RunFilter, filter_of
from filecue.operations.scene import Refused, Scene
from filecue.rules import states
from filecue.store.commands import TriggerVerb, is_refused
from filecue.store.filtering import Filter

_MOST_REFUSALS = 100


async def steer(
    scene: Scene, actor: str, verb: TriggerVerb, name: str, *, cancel: bool = False
) -> replies.TriggerStatus:
    (before,) = (await status.status(scene, name))["triggers"]
    if not await status.sources_of(scene, name):
        raise Refused(409, f'trigger "{name}" has never run with the state in {states.shown(scene.settings.state)}')
    ended = Refused(409, f'trigger "{name}" has ended; `filecue start {name}` arms it again')
    # The store knows only of an operator's stop, and not of a trigger that has ended by itself.
    if before["state"] == "ended" and is_refused(verb, "stopped"):
        raise ended
    mode_in_the_way = await scene.store.commands.steer(actor, verb, name, cancel=cancel)
    if mode_in_the_way == "stopped":
        raise ended
    if mode_in_the_way == "paused":
        raise Refused(409, f'trigger "{name}" is paused; `filecue resume {name}` lets it go on')
    if cancel:
        await _finish_cancel(scene)
    else:
        await scene.act()
    return (await status.status(scene, name))["triggers"][0]


async def retry(scene: Scene, actor: str, run_id: str, *, force: bool) -> replies.RunDetail:
    return await _answer(scene, "retry", run_id, await retries.retry_one(scene, actor, run_id, force=force))


async def retry_matching(scene: Scene, actor: str, given: RunFilter) -> replies.Handled:
    handled = _handled(0)
    async for run_id, refusal in retries.retry_matching(scene, actor, await filter_of(scene, given)):
        _count(handled, run_id, refusal)
    return handled


async def cancel(scene: Scene, actor: str, run_id: str) -> replies.RunDetail:
    handled = await cancel_together(scene, actor, [run_id])
    return await _answer(scene, "cancel", run_id, handled["refusals"][0]["reason"] if handled["refused"] else None)


async def cancel_together(scene: Scene, actor: str, run_ids: Sequence[str]) -> replies.Handled:
    """Cancel these runs at once, so that none of them starts in the place that another has freed."""
    found = [await runs.find(scene, run_id, 0) for run_id in run_ids]
    refusals = await scene.store.commands.cancel_each(actor, found)
    await _finish_cancel(scene)
    handled = _handled(0)
    for run, refusal in zip(found, refusals, strict=True):
        _count(handled, run.id, refusal)
    return handled


async def cancel_matching(scene: Scene, actor: str, given: RunFilter) -> replies.Handled:
    count = await scene.store.commands.cancel(actor, await filter_of(scene, given))
    await _finish_cancel(scene)
    return _handled(count)


async def _finish_cancel(scene: Scene) -> None:
    """Have the running jobs stopped, and end the rest of the runs that have been marked as cancelled."""
    await scene.act()
    while await scene.store.commands.end_cancelled():
        pass


async def dismiss(scene: Scene, actor: str, run_id: str) -> replies.RunDetail:
    run = await runs.find(scene, run_id, 0)
    refusal = None
    if run.handled_by:
        refusal = f"it has been handled already, by run {run.handled_by}"
    elif not await scene.store.commands.dismiss(actor, Filter(ids=[run.id])):
        refusal = "only a failed, missed or cancelled run can be dismissed, and only once"
    return await _answer(scene, "dismiss", run_id, refusal)


async def dismiss_matching(scene: Scene, actor: str, given: RunFilter) -> replies.Handled:
    return _handled(await scene.store.commands.dismiss(actor, await filter_of(scene, given)))


async def _answer(scene: Scene, verb: str, run_id: str, refusal: str | None) -> replies.RunDetail:
    if refusal:
        raise Refused(409, f"can't {verb} run {run_id}: {refusal}")
    return await runs.detail(scene, await runs.find(scene, run_id))


def _handled(done: int) -> replies.Handled:
    return {"done": done, "refused": 0, "refusals": []}


def _count(handled: replies.Handled, run_id: str, refusal: str | None) -> None:
    if refusal is None:
        handled["done"] += 1
        return
    handled["refused"] += 1
    if len(handled["refusals"]) < _MOST_REFUSALS:
        handled["refusals"].append({"id": run_id, "reason": refusal})
