"""From a job's settings to its action."""

from filecue.actions.command import Command
from filecue.actions.protocol import Action
from filecue.actions.python import Python
from filecue.config.models import Job


def action_for(job: Job, spool_folder: str) -> Action:
    return Command(job, spool_folder) if job.command else Python(job, spool_folder)
