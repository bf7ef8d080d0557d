"""Ending the attempts in a replica's work folder, which other replicas will start again."""

import asyncio
from contextlib import suppress

from filecue.actions import spools
from filecue.actions.orphans import Orphan, result_of
from filecue.actions.statuses import SERVICE_ENDED
from filecue.rules.runs import Result

_DEATH_SECONDS = 1.0


async def end_attempts(folder: str, grace: float) -> bool:
    """Send TERM to the attempts that still run, and KILL after `grace`. Return whether all were seen to end."""
    try:
        attempts = spools.attempts(folder)
    except OSError:
        return False
    orphans = [Orphan(folder, run_id, 0, status.attempt if status else 0) for run_id, status in attempts]
    waits = [asyncio.ensure_future(orphan.wait()) for orphan in orphans]
    for force, patience in ((False, grace), (True, _DEATH_SECONDS)):
        for orphan in orphans:
            orphan.impose(Result("interrupted", SERVICE_ENDED))
            orphan.cancel(force=force)
        if waits:
            await asyncio.wait(waits, timeout=patience)
    have_ended = all(wait.done() and not wait.exception() for wait in waits)
    for wait in waits:
        wait.cancel()
    return have_ended


def finished_attempts(folder: str) -> dict[tuple[str, int], Result]:
    """Return the results, without output, of the attempts that have an outcome which may not be on record."""
    finished = {}
    with suppress(OSError):
        for run_id, status in spools.attempts(folder):
            if status and (ending := status.ending()) and result_of(ending, b"").final:
                finished[run_id, status.attempt] = result_of(ending, b"")
    return finished
