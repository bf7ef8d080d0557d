"""Opening the state."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from filecue.store import sqlite, statefile
from filecue.store.claims import Claims
from filecue.store.commands import Commands
from filecue.store.conditions import Conditions
from filecue.store.database import Database
from filecue.store.history import History
from filecue.store.intents import Intents
from filecue.store.ledger import Ledger
from filecue.store.news import Listeners
from filecue.store.notices import Notices
from filecue.store.runs import Runs
from filecue.store.sources import Sources
from filecue.store.timetable import Timetable
from filecue.system.clock import Clock


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.listeners = Listeners()
        claims = Claims(database, self.listeners)
        self.sources = Sources(database)
        self.ledger = Ledger(database, self.listeners, claims)
        self.runs = Runs(database, self.listeners, claims)
        self.conditions = Conditions(database, self.listeners, claims)
        self.timetable = Timetable(database, self.listeners, claims)
        self.history = History(database)
        self.commands = Commands(database, self.listeners, claims)
        self.notices = Notices(database, self.listeners, claims)
        self.intents = Intents(database, self.listeners, claims)


@asynccontextmanager
async def open_store(path: str, instance: str, clock: Clock) -> AsyncIterator[Store]:
    """As its only owner."""
    with statefile.owned(path):
        async with visit_store(path, instance, clock) as store:
            yield store


@asynccontextmanager
async def visit_store(path: str, instance: str, clock: Clock) -> AsyncIterator[Store]:
    """Beside its owner, if it has one: for an operator's command. The file must have passed `statefile.vet`."""
    async with sqlite.connect(path, instance, clock) as database, anyio.create_task_group() as tasks:
        tasks.start_soon(database.commit_forever)
        yield Store(database)
        tasks.cancel_scope.cancel()
