"""Opening the state."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from filecue.rules import states
from filecue.store import retirement, sqlite, statefile
from filecue.store.aside import Aside
from filecue.store.claims import Claims
from filecue.store.commands import Commands
from filecue.store.committing import Committer
from filecue.store.conditions import Conditions
from filecue.store.database import Database, migrations
from filecue.store.downloads import Downloads
from filecue.store.hindrances import Hindrances
from filecue.store.history import History
from filecue.store.intents import Intents
from filecue.store.ledger import Ledger
from filecue.store.lingering import Lingerings
from filecue.store.news import Listeners
from filecue.store.notices import Notices
from filecue.store.pruning import Pruning
from filecue.store.relocation import Relocation
from filecue.store.replicas import Replicas
from filecue.store.runs import Runs
from filecue.store.sessions import Sessions
from filecue.store.sources import Sources
from filecue.store.timetable import Timetable
from filecue.store.unread import UnreadDeliveries
from filecue.system.clock import Clock


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.listeners = Listeners()
        claims = Claims(database, self.listeners)
        self.sources = Sources(database, self.listeners)
        self.relocation = Relocation(database, self.listeners)
        self.replicas = Replicas(database)
        self.ledger = Ledger(database, self.listeners, claims)
        self.runs = Runs(database, self.listeners, claims)
        self.conditions = Conditions(database, self.listeners, claims)
        self.timetable = Timetable(database, self.listeners, claims)
        self.history = History(database)
        self.sessions = Sessions(database)
        self.pruning = Pruning(database)
        self.commands = Commands(database, self.listeners, claims)
        self.notices = Notices(database, self.listeners, claims)
        self.hindrances = Hindrances(database, self.listeners, claims)
        self.unread = UnreadDeliveries(database, self.listeners, claims)
        self.intents = Intents(database, self.listeners, claims)
        self.aside = Aside(database, self.listeners, claims)
        self.lingering = Lingerings(database)
        self.downloads = Downloads(database)


@asynccontextmanager
async def open_store(path: str, instance: str, clock: Clock) -> AsyncIterator[Store]:
    """A SQLite file, as its only owner."""
    with statefile.owned(path):
        async with connect(path, instance, clock) as store:
            yield store


@asynccontextmanager
async def connect(path: str, instance: str, clock: Clock) -> AsyncIterator[Store]:
    """A SQLite file that has passed `statefile.vet`."""
    retirement.refuse_if_retired(path)
    async with sqlite.connect(path, instance, clock) as database, _committing(database):
        yield Store(database)


@asynccontextmanager
async def visit_store(state: str, instance: str, clock: Clock) -> AsyncIterator[Store]:
    """Beside the services that have it, if any: for an operator's command. It makes no state where there is none."""
    async with AsyncExitStack() as stack:
        if states.is_url(state):
            from filecue.store.postgresql.opening import visited

            database = await stack.enter_async_context(visited(state, instance, clock))
            if version := await database.vet():
                if version < _latest_format(state):
                    await database.migrate()
                await stack.enter_async_context(_committing(database))
                yield Store(database)
                return
        elif version := statefile.vet(state, thorough=False):
            opener = connect if version == _latest_format(state) else open_store
            yield await stack.enter_async_context(opener(state, instance, clock))
            return
        # Nothing has happened yet, which an empty state says as well as any.
        empty = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "empty.db")
        yield await stack.enter_async_context(open_store(empty, instance, clock))


def _latest_format(state: str) -> int:
    return len(migrations(f"{__package__}.postgresql") if states.is_url(state) else statefile.migrations())


async def vet(state: str, instance: str) -> int:
    """Refuse what can't hold the state, without changing it. Returns its format, or 0 if it holds none."""
    if not states.is_url(state):
        version = statefile.vet(state)
        retirement.refuse_if_retired(state)
        return version
    from filecue.store.postgresql.opening import visited

    async with visited(state, instance, Clock()) as database:
        return await database.vet()


def can_visit_as_it_is(state: str, version: int) -> bool:
    """Whether a state of this format needs neither making nor migrating, nor rights that this user lacks."""
    if version != _latest_format(state):
        return False
    if states.is_url(state):
        return True
    paths = state, os.path.dirname(os.path.realpath(state))
    return all(os.access(each, os.W_OK) for each in paths)


@asynccontextmanager
async def _committing(database: Committer) -> AsyncIterator[None]:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(database.commit_forever)
        yield
        tasks.cancel_scope.cancel()
