"""What the dispatcher needs of an action."""

from typing import ClassVar, Protocol

from filecue.config.jobs import Job
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template


class Execution(Protocol):
    """An attempt that is under way."""

    # It runs elsewhere and keeps its outcome, so a service that stops leaves it to the next.
    outlives_service: bool

    async def wait(self) -> Result:
        """How it ended. One that was recovered and whose end can't be known is `interrupted`."""

    def cancel(self, *, force: bool) -> None:
        """Ask it to end or, with `force`, make it. `wait` returns when it has."""


class Action(Protocol):
    # All its runs go to one destination, so while that can't be reached, one probes it and the others wait.
    gated: ClassVar[bool]

    async def start(self, context: Context) -> Execution | Result:
        """Begin an attempt that has been committed. A result says why it couldn't begin."""

    def recover(self, run_id: str, attempt: int) -> Execution | None:
        """An attempt that an earlier service began elsewhere. None if it would be a process on this machine."""
        return None

    def as_named(self, name: str) -> "Action | None":
        """For finding the attempts from before a job was renamed. None if it has no `recover`."""
        return None

    def release(self, run_id: str, attempt: int) -> None:
        """The attempt's outcome is on record."""
        return

    async def check(self) -> str | None:
        """What would keep every attempt from beginning, as `key: cause; way out`."""

    async def close(self) -> None: ...


def environment_of(job: Job, context: Context) -> dict[str, str]:
    """The variables of one attempt. Raises RenderError."""
    run = context.run
    return {
        **{name: template(text).render(context) for name, text in job.env.items()},
        "FileName": context.file_name,
        "TRIGGER_NAME": run["trigger"],
        "TRIGGER_EVENT": "\n".join(dict.fromkeys(file["event"] for file in run["files"]))
        or run.get("event", "matched"),
        "TRIGGER_RUN_ID": run["id"],
        "TRIGGER_ATTEMPT": str(run["attempt"]),
    }
