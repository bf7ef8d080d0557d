"""Why a Job's pods have not begun to run."""

from collections.abc import Sequence

from filecue.actions.kubernetes.api import Api, Trouble
from filecue.rules import manifests
from filecue.rules.manifests import Manifest

_FIRST_LOOK = 2.0
_LONGEST_PAUSE = 60.0
_LONGEST_MESSAGE = 1000


def next_look(elapsed: float) -> float:
    """Return how long to wait before looking at the pods of a Job that has been followed for `elapsed` seconds."""
    return min(max(elapsed / 2, _FIRST_LOOK), _LONGEST_PAUSE)


async def obstacle(api: Api, job: str) -> str | None:
    """Say what keeps the Job of this name from working, or return None if nothing does. Raises Trouble."""
    pods = await api.pods(job)
    if manifests.live_pods(pods):
        return _why_pending(pods)
    try:
        refusals = await api.refusals(job)
    except Trouble:
        # The right to list events is optional.
        refusals = []
    if refusal := _latest_refusal(refusals, pods):
        return f"its pod is refused: {refusal}"
    return None if pods else "it has no pod yet; see the Job's events"


def _latest_refusal(events: Sequence[Manifest], pods: Sequence[Manifest]) -> str | None:
    """Return the words of the latest event, unless a pod has been made since."""
    latest = max(events, key=_time_of, default=None)
    if not latest or any(pod["metadata"]["creationTimestamp"] > _time_of(latest) for pod in pods):
        return None
    # Before this, an event that stands for several says so.
    message: str = latest.get("message", "").split("Error creating: ", 1)[-1]
    return message[:_LONGEST_MESSAGE]


def _time_of(event: Manifest) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _why_pending(pods: Sequence[Manifest]) -> str | None:
    """Say what keeps the first pending pod from running, or return None if nothing does."""
    for pod in pods:
        status = pod.get("status") or {}
        if status.get("phase") != "Pending":
            continue
        containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        states = [container.get("state", {}) for container in containers]
        if any("running" in state for state in states):
            continue
        causes = [state["waiting"] for state in states if "waiting" in state]
        causes += [
            each for each in status.get("conditions", ()) if (each["type"], each["status"]) == ("PodScheduled", "False")
        ]
        words = [causes[0].get("reason"), causes[0].get("message")] if causes else []
        return ": ".join([f"its pod {pod['metadata']['name']} is pending", *filter(None, words)])
    return None
