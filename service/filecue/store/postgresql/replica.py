"""The database as a service has it: under a lease, with a fencing number that every write checks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, TypeVar

from filecue.store import silence
from filecue.store.committing import RETRY_SECONDS, Commit, Committer, Unavailable, Verb
from filecue.store.database import Lost, Transaction
from filecue.store.postgresql.contact import Contact
from filecue.store.postgresql.database import PostgresDatabase
from filecue.store.postgresql.link import Connection, Refused
from filecue.system.clock import Clock
from filecue.system.wakeup import Wakeup

T = TypeVar("T")

_POOLED_POLL_SECONDS = 0.1
# The server times out an idle transaction, but not one whose client is frozen halfway through a statement.
_END_FROZEN = """SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'format'::regclass AND mode = 'ExclusiveLock' AND granted AND datname = current_database()
    AND application_name = 'filecue' AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => $1)
"""
# The rows are those that `store.silence` describes: $1 is the replica's own, and $2 that of its lease.
_RENEW = f"""WITH renewed AS (
        UPDATE replicas SET heard = $5,
        until = clock_timestamp() + make_interval(secs => CASE owner WHEN $1 THEN $3::float8 ELSE $4::float8 END)
        WHERE owner IN ($1, $2) RETURNING owner
    )
    SELECT EXISTS (SELECT FROM renewed WHERE owner = $1), EXISTS (SELECT FROM renewed WHERE owner = $2),
    date_part('epoch', clock_timestamp()),
    EXISTS (SELECT FROM replicas WHERE until < clock_timestamp() AND owner NOT IN ($1, $2)),
    (SELECT count(*) FROM fences WHERE '{silence.LEASE_PREFIX}' || owner NOT IN (SELECT owner FROM replicas))
"""
_ADD_LEASE = """INSERT INTO replicas
    SELECT $2, name, joined, clock_timestamp() + make_interval(secs => $3), heard FROM replicas WHERE owner = $1
    ON CONFLICT DO NOTHING
"""


class Limits(NamedTuple):
    """A replica's times, in seconds from its last renewal."""

    # Until its sources move.
    lease: float
    # Until its running jobs are told to end, unless the lease covers them for longer.
    outage_grace: float
    # What a job needs, after it has been told, to be certain to have gone.
    time_to_stop: float

    @property
    def attempts(self) -> float:
        """The seconds until other replicas may repeat its attempts."""
        return max(self.lease, self.outage_grace + self.time_to_stop)

    @property
    def jobs(self) -> float:
        """The seconds until its running jobs are told to end."""
        return self.attempts - self.time_to_stop


class _Renewal(NamedTuple):
    is_member: bool
    has_lease: bool
    database_time: float
    sees_expired: bool
    silent_replicas: int


class Replica(PostgresDatabase):
    def __init__(self, url: str, instance: str, clock: Clock, limits: Limits) -> None:
        lease = limits.lease
        super().__init__(url, instance, clock, lease)
        self.limits = limits
        self._lease = lease
        self._lease_row = silence.LEASE_PREFIX + self.owner
        self.beat = min(lease / 10, 1.0)
        self._heart = self._link(lease / 3)
        self._heart.on_connect = self._listen
        self._fence = self._commits = 0
        self._has_worked = False
        # What a COMMIT that got no answer would have brought.
        self._in_doubt: tuple[int, Commit] | None = None
        self._write_began: float | None = None
        self._contact = Contact(self.beat, limits.outage_grace + limits.time_to_stop)
        self._renewed = asyncio.Event()
        # These are monotonic. Until the first it reads, writes and starts jobs; until the second, jobs may run.
        self.sure_until = self.jobs_until = 0.0
        self.on_renewed: Callable[[], None] = lambda: None
        # Cancels all work on sources, which others have taken over. Without it, the replica is lost when they have.
        self.on_sources_lost: Callable[[], Awaitable[None]] | None = None
        self._has_stale_writes = False
        # As of the last renewal: whether a row of another replica has run out, and how many replicas are silent.
        self.sees_expired = False
        self.silent_replicas = 0
        # Whether it has signed off.
        self.has_left = False
        # For the API, unless one is configured.
        self.token = ""
        # The key of the last news that has been read, and the sign that there may be more.
        self.heard = 0
        self.news = Wakeup()

    @property
    def is_sure(self) -> bool:
        return time.monotonic() < self.sure_until

    @property
    def may_run_jobs(self) -> bool:
        return time.monotonic() < self.jobs_until

    @property
    def is_lost(self) -> bool:
        return isinstance(self.refusal, Lost)

    @property
    def may_evict(self) -> bool:
        return self.is_sure and self._contact.may_take_sources

    @property
    def jobs_ended_before(self) -> float:
        return self._contact.jobs_ended_before

    @property
    def poll_seconds(self) -> float:
        """How often to look for news unasked."""
        return _POOLED_POLL_SECONDS if self._heart.is_pooled else self.beat

    async def join(self, name: str, *, again: bool) -> None:
        async def insert(connection: "Connection[Any]") -> None:
            await self._begin_with(
                connection, f"DELETE FROM replicas WHERE owner IN ('{self.owner}', '{self._lease_row}')"
            )
            began = time.monotonic()
            self.heard = await connection.fetchval(
                """INSERT INTO replicas VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4),
                    (SELECT coalesce(max(key), 0) FROM news)) RETURNING heard""",
                *(self.owner, name, self._clock.wall(), self.limits.attempts),
            )
            await self._add_lease(connection)
            self._fence = await connection.fetchval(
                "INSERT INTO fences (owner) VALUES ($1) RETURNING fence", self.owner
            )
            await connection.execute("COMMIT")
            self._trust_from(began)

        self._has_worked = again
        self.token = await self.migrate()
        await self._persist(lambda: self._writer.use(insert))
        self._has_worked = True
        self.report(None)

    async def leave(self) -> None:
        """So that the others need not wait for the lease to run out. If this fails, they do."""
        if self._fence and not self.refusal:
            self._in_doubt = None
            with suppress(Unavailable, Lost):
                await self._transact(lambda: [lambda tx: silence.remove(tx, self.owner)])
                self.has_left = True

    async def renew_forever(self) -> None:
        """Raises Lost."""
        while True:
            try:
                await self._renew()
            except Unavailable as error:
                self._contact.note_break()
                self.report(str(error))
                # They may be waiting on a network that has gone.
                self._writer.drop()
                self._reader.drop()
                await asyncio.sleep(min(RETRY_SECONDS, self.beat))
            else:
                await asyncio.sleep(self.beat)

    async def _renew(self) -> None:
        began = time.monotonic()
        renewal = await self._heart.run(self._send_renewal)
        if not renewal.is_member:
            self._lose()
        if not renewal.has_lease:
            self.sure_until, self.jobs_until = 0.0, began + self.limits.jobs
            self.on_renewed()
            await self._begin_new_lease()
            return
        if not self.is_sure:
            self._contact.note_break()
        self._contact.note_renewal(began, renewal.database_time)
        self.sees_expired, self.silent_replicas = renewal.sees_expired, renewal.silent_replicas
        self._trust_from(began)
        self.on_renewed()
        self._renewed.set()

    async def _send_renewal(self, connection: "Connection[Any]") -> _Renewal:
        if self._write_began and time.monotonic() - self._write_began > self._lease / 3:
            await connection.execute(_END_FROZEN, self._lease / 3)
        seconds = self.limits.attempts, self._lease
        (row,) = await connection.fetch(_RENEW, self.owner, self._lease_row, *seconds, self.heard)
        return _Renewal._make(row)

    def _trust_from(self, began: float) -> None:
        self.sure_until = began + self._lease - self.limits.time_to_stop
        self.jobs_until = began + self.limits.jobs

    async def _begin_new_lease(self) -> None:
        """Come back with the attempts that are under way, and with nothing that was begun for a source."""
        if not self.on_sources_lost:
            self._lose()
        await self.on_sources_lost()
        self._has_stale_writes = True
        await self._heart.run(self._add_lease)

    async def _add_lease(self, connection: "Connection[Any]") -> None:
        await connection.execute(_ADD_LEASE, self.owner, self._lease_row, self._lease)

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
        # What it reads of a source that may have moved could lead to a file's deletion.
        await self._until_sure()
        # A cancel would cost the connection.
        reading = asyncio.ensure_future(super()._read(verb))
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(reading)

    async def _commit(self) -> Commit:
        # Nothing is claimed that might not be started.
        await self._until_sure()
        self._write_began = time.monotonic()
        try:
            settled = await self._writer.use(self._settle) if self._in_doubt else None
            return settled or await super()._commit()
        finally:
            self._write_began = None

    async def _until_sure(self) -> None:
        while not (self.is_sure or self.is_lost):
            self._renewed.clear()
            await self._renewed.wait()

    def _gather(self) -> list[Verb]:
        if self._has_stale_writes:
            self._has_stale_writes = False
            self._drop_cancelled_writes()
        return super()._gather()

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
                WHERE fence = {self._fence} AND commits = {self._commits} RETURNING 1)
            SELECT FROM fenced, fences, replicas WHERE replicas.owner = '{self._lease_row}'""",
        )
        if replicas:
            return replicas
        if await connection.fetchval("SELECT commits FROM fences WHERE fence = $1", self._fence) != self._commits + 1:
            self._lose()
        self.sure_until = 0.0
        raise Unavailable("this replica's lease has run out")

    def _lose(self) -> NoReturn:
        self.sure_until = 0.0
        self.refuse_writes(Lost())
        self._renewed.set()
        raise Lost

    async def _end(self, connection: "Connection[Any]", script: str, commit: Commit) -> None:
        self._in_doubt = self._commits + 1, commit
        await connection.execute(script)
        self._commits, self._in_doubt = self._commits + 1, None
