"""Joining the replicas and leaving them; and visiting their state."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from filecue.store.postgresql.database import PostgresDatabase
from filecue.store.postgresql.replica import Limits, Replica
from filecue.system.clock import Clock

_VISITORS_LEASE = 10.0
_GOODBYE_SECONDS = 1.0


@asynccontextmanager
async def joined(url: str, instance: str, clock: Clock, limits: Limits, *, again: bool) -> AsyncIterator[Replica]:
    """Waits for as long as the server is away. Raises Lost, in a group, if the others end its lease."""
    replica = Replica(url, instance, clock, limits)
    try:
        await replica.join(f"{socket.gethostname()}:{os.getpid()}", again=again)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(replica.renew_forever)
            tasks.start_soon(replica.commit_forever)
            yield replica
            tasks.cancel_scope.cancel()
    finally:
        with anyio.move_on_after(_GOODBYE_SECONDS, shield=True):
            await replica.leave()
        with anyio.CancelScope(shield=True):
            await replica.close()


@asynccontextmanager
async def visited(url: str, instance: str, clock: Clock) -> AsyncIterator[PostgresDatabase]:
    """Nothing is waited out: each failure is a StateError."""
    database = PostgresDatabase(url, instance, clock, _VISITORS_LEASE)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        yield database
