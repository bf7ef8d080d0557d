"""Having the state: its work folder for the life of the process, and its store for one term."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from filecue.actions import lease
from filecue.actions.groups import KILL_AFTER
from filecue.actions.processes import Child
from filecue.app.reaper import STATE_VARIABLE, clear_away
from filecue.config.models import Settings
from filecue.rules import states
from filecue.store import statefile
from filecue.store.database import StateError
from filecue.store.store import Store, connect
from filecue.system import presence
from filecue.system.clock import Clock

if TYPE_CHECKING:
    from filecue.store.postgresql.replica import Limits, Replica

# From TERM until a job is certain to have gone.
_TIME_TO_STOP = KILL_AFTER + 1


@asynccontextmanager
async def work_folder(settings: Settings) -> AsyncIterator[None]:
    state = settings.state
    if not states.is_url(state):
        with statefile.owned(state):
            yield
        return
    await _clear_abandoned_folders(state)
    folder = presence.work_folder(state)
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        raise StateError(f"state: can't make {folder}: {error.strerror}; set TMPDIR to a writable folder") from None
    # The URL may name files by paths from this process's folder.
    environment, patience = {**os.environ, STATE_VARIABLE: state}, str(_limits(settings).attempts)
    reaper = await Child.start("filecue.app.reaper", folder, patience, cwd=".", environment=environment)
    try:
        yield
    finally:
        if lease.noted_owner(folder):
            # The database is away. The reaper stays, to store the last outcomes when it is back.
            reaper.channel.close()
        else:
            await reaper.stop()


async def _clear_abandoned_folders(state: str) -> None:
    """Do the work of the reapers that were killed with their replicas."""
    await asyncio.gather(*(clear_away(each, state) for each in presence.abandoned(state)))


def _limits(settings: Settings) -> "Limits":
    from filecue.store.postgresql.replica import Limits

    return Limits(settings.lease, settings.outage_grace, _TIME_TO_STOP)


@asynccontextmanager
async def store_for(
    settings: Settings, clock: Clock, *, again: bool = False
) -> AsyncIterator[tuple[Store, "Replica | None"]]:
    if not states.is_url(settings.state):
        async with connect(settings.state, settings.instance, clock) as store:
            yield store, None
        return
    from filecue.store.postgresql.opening import joined

    folder, replica = presence.work_folder(settings.state), None
    try:
        async with joined(settings.state, settings.instance, clock, _limits(settings), again=again) as replica:
            lease.note_owner(folder, replica.owner)
            if not again:
                # The database may have been away at the first try.
                await _clear_abandoned_folders(settings.state)
            yield Store(replica), replica
    finally:
        if replica and replica.has_left:
            lease.forget_owner(folder)
