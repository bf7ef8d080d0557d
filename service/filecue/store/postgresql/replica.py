"""The database as a service has it: under a lease, with a fencing number that every write checks."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from filecue.store.committing import RETRY_SECONDS, Commit, Committer, Unavailable
from filecue.store.database import Lost, Transaction
from filecue.store.postgresql.database import PostgresDatabase
from filecue.store.postgresql.link import Connection, Refused
from filecue.system.clock import Clock
from filecue.system.wakeup import Wakeup

T = TypeVar("T")

# After an outage all leases have run out. Each replica gives the others this many renewals' time to come back.
_BEATS_OF_GRACE = 3
_POOLED_POLL_SECONDS = 0.1
# The server times out an idle transaction, but not one whose client is frozen halfway through a statement.
_END_FROZEN = """SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'format'::regclass AND mode = 'ExclusiveLock' AND granted AND datname = current_database()
    AND application_name = 'filecue' AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => $1)
"""


class Replica(PostgresDatabase):
    def __init__(self, url: str, instance: str, clock: Clock, lease: float, time_to_stop: float) -> None:
        """Jobs must be told to end `time_to_stop` before the lease does."""
        super().__init__(url, instance, clock, lease)
        self._lease = lease
        self._trusted = lease - time_to_stop
        self.beat = min(lease / 10, 1.0)
        self._heart = self._link(lease / 3)
        self._heart.on_connect = self._listen
        self._fence = self._commits = 0
        self._has_worked = False
        # What a COMMIT that got no answer would have brought.
        self._in_doubt: tuple[int, Commit] | None = None
        self._write_began: float | None = None
        self._in_touch_since: float | None = None
        self._renewed = asyncio.Event()
        # Monotonic: until then, jobs may run.
        self.sure_until = 0.0
        self.on_renewed: Callable[[], None] = lambda: None
        self.sees_expired = False
        # For the API, unless one is configured.
        self.token = ""
        # The key of the last news that has been read, and the sign that there may be more.
        self.heard = 0
        self.news = Wakeup()

    @property
    def is_sure(self) -> bool:
        return time.monotonic() < self.sure_until

    @property
    def is_lost(self) -> bool:
        return isinstance(self.refusal, Lost)

    @property
    def may_evict(self) -> bool:
        since = self._in_touch_since
        return since is not None and self.is_sure and time.monotonic() - since >= _BEATS_OF_GRACE * self.beat

    @property
    def poll_seconds(self) -> float:
        """How often to look for news unasked."""
        return _POOLED_POLL_SECONDS if self._heart.is_pooled else self.beat

    async def join(self, name: str, *, again: bool) -> None:
        async def insert(connection: "Connection[Any]") -> None:
            await self._begin_with(connection, f"DELETE FROM replicas WHERE owner = '{self.owner}'")
            began = time.monotonic()
            self.heard = await connection.fetchval(
                """INSERT INTO replicas VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4),
                    (SELECT coalesce(max(key), 0) FROM news)) RETURNING heard""",
                *(self.owner, name, self._clock.wall(), self._lease),
            )
            self._fence = await connection.fetchval(
                "INSERT INTO fences (owner) VALUES ($1) RETURNING fence", self.owner
            )
            await connection.execute("COMMIT")
            self.sure_until = began + self._trusted

        self._has_worked = again
        self.token = await self.migrate()
        await self._persist(lambda: self._writer.use(insert))
        self._has_worked = True
        self.report(None)

    async def leave(self) -> None:
        """So that the others need not wait for the lease to run out. If this fails, they do."""

        def goodbye(tx: Transaction) -> None:
            tx.execute("DELETE FROM replicas WHERE owner = ?", self.owner)
            tx.tell("roster")

        if self._fence and not self.refusal:
            self._in_doubt = None
            with suppress(Unavailable, Lost):
                await self._transact(lambda: [goodbye])

    async def renew_forever(self) -> None:
        """Raises Lost."""
        while True:
            began = time.monotonic()
            try:
                found = await self._heart.run(self._renew)
            except Unavailable as error:
                self._in_touch_since = None
                self.report(str(error))
                # They may be waiting on a network that has gone.
                self._writer.drop()
                self._reader.drop()
                await asyncio.sleep(min(RETRY_SECONDS, self.beat))
                continue
            if not found:
                self._lose()
            if self._in_touch_since is None or not self.is_sure:
                self._in_touch_since = time.monotonic()
            self.sure_until, self.sees_expired = began + self._trusted, found[0]
            self.on_renewed()
            self._renewed.set()
            await asyncio.sleep(self.beat)

    async def _renew(self, connection: "Connection[Any]") -> Any:
        if self._write_began and time.monotonic() - self._write_began > self._lease / 3:
            await connection.execute(_END_FROZEN, self._lease / 3)
        return await connection.fetchrow(
            """UPDATE replicas SET until = clock_timestamp() + make_interval(secs => $2), heard = $3 WHERE owner = $1
            RETURNING EXISTS (SELECT FROM replicas WHERE until < clock_timestamp() AND owner <> $1)""",
            *(self.owner, self._lease, self.heard),
        )

    async def _listen(self, connection: "Connection[Any]") -> None:
        def on_notice(_connection: object, _pid: int, _channel: str, sender: object) -> None:
            if sender != self.owner:
                self.news.set()

        await connection.add_listener(self.schema, on_notice)

    async def _bear(self, error: Unavailable) -> None:
        """A login that is refused at the start is a mistake in the config. Anything else is waited out."""
        is_mistake = isinstance(error, Refused) and not self._has_worked
        await (PostgresDatabase if is_mistake else Committer)._bear(self, error)

    async def _read(self, verb: Callable[[Transaction], T]) -> T:
        # A cancel would cost the connection.
        reading = asyncio.ensure_future(super()._read(verb))
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(reading)

    async def _commit(self) -> Commit:
        # Nothing is claimed that might not be started.
        while not self.is_sure:
            self._renewed.clear()
            await self._renewed.wait()
        self._write_began = time.monotonic()
        try:
            settled = await self._writer.use(self._settle) if self._in_doubt else None
            return settled or await super()._commit()
        finally:
            self._write_began = None

    async def _settle(self, connection: "Connection[Any]") -> Commit | None:
        """The commit that got no answer, if it has taken effect after all."""
        assert self._in_doubt
        commits, commit = self._in_doubt
        query = f"SELECT FROM fences WHERE fence = {self._fence} AND commits = {commits}"
        has_committed = await self._begin_with(connection, query)
        await connection.execute("ROLLBACK")
        self._in_doubt = None
        self._commits = commits if has_committed else self._commits
        return commit if has_committed else None

    async def _begin(self, connection: "Connection[Any]") -> int:
        # The count also differs after a failover that has lost commits, when nothing in memory can be trusted.
        replicas = await self._begin_with(
            connection,
            f"""WITH fenced AS (UPDATE fences SET commits = commits + 1
                WHERE fence = {self._fence} AND commits = {self._commits} RETURNING 1) SELECT FROM fenced, replicas""",
        )
        return replicas or self._lose()

    def _lose(self) -> NoReturn:
        self.sure_until = 0.0
        self.refuse_writes(Lost())
        raise Lost

    async def _end(self, connection: "Connection[Any]", script: str, commit: Commit) -> None:
        self._in_doubt = self._commits + 1, commit
        await connection.execute(script)
        self._commits, self._in_doubt = self._commits + 1, None
