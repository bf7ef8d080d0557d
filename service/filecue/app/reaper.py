"""The process that outlives a replica to clear away its work folder.

It ends the jobs that still run, since other replicas will start them again. The outcomes of those that have finished
go to the state, so that they are not started again. Then it signs the replica off, so that the others needn't wait.
"""

import asyncio
import os
import shutil
import signal
import sys
import time
from collections.abc import Mapping

from filecue.actions import lease
from filecue.actions.groups import KILL_AFTER, STOP_SIGNALS
from filecue.actions.reaper import end_attempts, finished_attempts
from filecue.rules.runs import Result

# The state's URL may hold a password, so it is no argument.
STATE_VARIABLE = "FILECUE_STATE"
# The least time for which it tries to store outcomes, whose jobs would otherwise be repeated.
_OUTCOME_PATIENCE = 60.0
_TRY_SECONDS = 5.0
_RETRY_SECONDS = 0.5


async def clear_away(folder: str, state: str, patience: float = 0.0) -> None:
    """Clear away a dead replica's folder. It stays for a successor if the state is away for longer than `patience`."""
    ending = asyncio.ensure_future(end_attempts(folder, KILL_AFTER))
    # Ending the others can take seconds, in which this process may be killed too.
    early = finished_attempts(folder)
    is_stored = await _store(folder, state, early, patience)
    have_ended = await ending
    late = {attempt: result for attempt, result in finished_attempts(folder).items() if attempt not in early}
    dead_owner = lease.noted_owner(folder) if have_ended else ""
    if is_stored and await _store(folder, state, late, patience, dead_owner) and have_ended:
        shutil.rmtree(folder, ignore_errors=True)


async def _store(
    folder: str, state: str, results: Mapping[tuple[str, int], Result], patience: float, dead_owner: str = ""
) -> bool:
    """Store the results with their runs, and then free what `dead_owner` had. Return whether that has worked."""
    if not (results or dead_owner):
        return True
    # Most reapers never need these, and each replica has one.
    from filecue.store.database import StateError
    from filecue.store.kept_results import KeptResults
    from filecue.store.store import visit_store
    from filecue.system import presence
    from filecue.system.clock import Clock

    instance = presence.last_announced(folder).get("instance")
    if instance is None:
        return True
    kept = {attempt: _without_secrets(result) for attempt, result in results.items()}
    deadline = time.monotonic() + patience
    while True:
        is_stored = False
        try:
            async with asyncio.timeout(_TRY_SECONDS), visit_store(state, instance, Clock()) as store:
                await KeptResults(store.database).keep(kept)
                if dead_owner:
                    await store.replicas.remove(dead_owner)
                is_stored = True
        except* (StateError, TimeoutError):
            pass
        if is_stored or time.monotonic() >= deadline:
            return is_stored
        await asyncio.sleep(_RETRY_SECONDS)


def _without_secrets(result: Result) -> Result:
    """Only the dead replica knew its secrets, so an exception's message is left out, as the output is."""
    return result._replace(detail=result.detail.partition(": ")[0])


def main(channel: str, folder: str, attempt_seconds: str) -> None:
    """`attempt_seconds` is how long the other replicas would wait before they take over."""
    # A supervisor may signal all of the service's processes.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    os.read(int(channel), 1)
    patience = float(attempt_seconds)
    if finished_attempts(folder):
        patience = max(patience, _OUTCOME_PATIENCE)
    asyncio.run(clear_away(folder, os.environ[STATE_VARIABLE], patience))


if __name__ == "__main__":
    main(*sys.argv[1:])
