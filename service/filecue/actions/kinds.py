"""From the jobs' settings to their actions."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from filecue.actions.command import Command, Launcher
from filecue.actions.protocol import Action
from filecue.actions.python import Python
from filecue.config.models import Job


@asynccontextmanager
async def open_actions(jobs: Mapping[str, Job], spool_folder: str) -> AsyncIterator[dict[str, Action]]:
    launcher = Launcher()
    actions: dict[str, Action] = {
        name: Command(job, spool_folder, launcher) if job.command else Python(job, spool_folder)
        for name, job in jobs.items()
    }
    async with AsyncExitStack() as stack:
        stack.push_async_callback(launcher.close)
        for action in actions.values():
            stack.push_async_callback(action.close)
        yield actions
