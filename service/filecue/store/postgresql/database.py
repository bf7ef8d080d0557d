"""Reads and writes on PostgreSQL, for a command that visits the state. A replica adds its lease to this."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from filecue.rules import states
from filecue.store.committing import Agenda, Commit, Committer, Unavailable, Verb
from filecue.store.database import StateError, Transaction
from filecue.store.postgresql import schema
from filecue.store.postgresql.link import Connection, Link
from filecue.store.postgresql.transaction import PostgresTransaction
from filecue.system.clock import Clock

T = TypeVar("T")

# Every statement has an index that was made for it, and tables go from empty to full faster than their statistics.
_PLANNING = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_material": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
_STATEMENT_SECONDS = 600.0


class PostgresDatabase(Committer):
    is_shared = True

    def __init__(self, url: str, instance: str, clock: Clock, lease: float) -> None:
        super().__init__(states.shown(url), instance)
        self.schema = schema.name_of(instance)
        self._url = url
        self._clock = clock
        self._settings = _PLANNING | {
            "search_path": self.schema,
            "default_transaction_isolation": "'read committed'",
            # A process that is frozen inside a transaction lets go of the lock long before its lease ends.
            "idle_in_transaction_session_timeout": str(int(lease / 3 * 1000)),
        }
        self._links: list[Link] = []
        self._writer = self._link(_STATEMENT_SECONDS)
        # Which index suits a search of the history depends on what is sought.
        self._reader = self._link(_STATEMENT_SECONDS, plan_cache_mode="force_custom_plan")

    def _link(self, timeout: float, **settings: str) -> Link:
        self._links.append(Link(self._url, self._settings | settings, timeout))
        return self._links[-1]

    async def close(self) -> None:
        self.refuse_writes(self.refusal or StateError("the state has been closed; try again"))
        for link in self._links:
            await link.close()

    async def vet(self) -> int:
        """Its format, or 0 if it holds no state."""
        return await self._persist(lambda: self._reader.run(lambda each: schema.vet(each, self.schema, self.name)))

    async def migrate(self) -> str:
        """Returns the token that all replicas share."""
        return await self._persist(lambda: schema.migrate(self._writer, self.schema, self.name))

    async def _bear(self, error: Unavailable) -> None:
        raise StateError(f"state: can't use {self.name}: {error}")

    async def _read(self, verb: Callable[[Transaction], T]) -> T:
        return await self._reader.run(lambda connection: PostgresTransaction(connection, self._clock.wall()).run(verb))

    async def _commit(self) -> Commit:
        return await self._transact(self._gather) if self._waiting or self.trouble else Commit([], Agenda(0))

    async def _transact(self, gather: Callable[[], Sequence[Verb]]) -> Commit:
        """The verbs are gathered once it has the lock, so those that came during the wait share the commit."""

        def work(tx: PostgresTransaction) -> list[Any]:
            results = self._run_verbs(tx, gather())
            self._run_steps(tx)
            return results

        async def transact(connection: "Connection[Any]") -> Commit:
            replicas = await self._begin(connection)
            tx = PostgresTransaction(connection, self._clock.wall(), replicas)
            commit = Commit(await tx.run(work), tx)
            await self._end(connection, f"{self._telling(tx)} COMMIT" if tx.news else "COMMIT", commit)
            return commit

        return await self._writer.use(transact)

    def _telling(self, tx: PostgresTransaction) -> str:
        """In hex the news needs no parameter, and so can travel with the COMMIT."""
        news = f"[{', '.join(tx.news)}]"
        content = f"convert_from(decode('{news.encode().hex()}', 'hex'), 'UTF8')"
        return f"""INSERT INTO news (sender, content) VALUES ('{self.owner}', {content});
            NOTIFY {self.schema}, '{self.owner}';"""

    async def _begin(self, connection: "Connection[Any]") -> int:
        """Returns the number of replicas, with this process as one."""
        return await self._begin_with(connection, "SELECT FROM fences") + 1

    async def _begin_with(self, connection: "Connection[Any]", query: str) -> int:
        """Take the lock and count the query's rows, in one round trip."""
        return int((await connection.execute(f"{self._writer.begin} {schema.LOCK} {query}")).split()[-1])

    async def _end(self, connection: "Connection[Any]", script: str, commit: Commit) -> None:
        await connection.execute(script)
