"""The verbs of replicas: who is there, what each can watch, who watches what, and their news. Only for PostgreSQL."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from filecue.rules import shares
from filecue.store import silence
from filecue.store.database import Database, Transaction, Verbs, reads, writes

NEWS_AT_ONCE = 1000


class Offered(NamedTuple):
    jobs: Collection[str]
    unit: int
    basis: str


class Member(NamedTuple):
    owner: str
    name: str
    joined: float
    # When others may repeat its attempts, on the database's clock. Each renewal changes it.
    until: float
    # Whether its lease has run out, and whether its sources have been taken from it since.
    is_expired: bool
    is_silent: bool
    sources: list[int]
    running: int


class Judge(Protocol):
    """The replica that evicts others. It is asked at the last moment, since a write can wait for long."""

    @property
    def may_evict(self) -> bool: ...

    @property
    def jobs_ended_before(self) -> float: ...


def of_others(tx: Transaction, database: Database) -> set[int]:
    """The sources that another replica watches or could."""
    sql = "SELECT source FROM offers WHERE owner <> ?1 UNION SELECT source FROM leases WHERE owner <> ?1"
    return {source for (source,) in tx.rows(sql, database.owner)} if database.is_shared else set()


def set_able(tx: Transaction, database: Database, source: int, *, is_able: bool) -> None:
    """Whether this replica can reach the source, and so takes its runs."""
    if database.is_shared:
        tx.execute("UPDATE offers SET able = ? WHERE source = ? AND owner = ?", is_able, source, database.owner)


def is_any_able(tx: Transaction, source: int) -> bool:
    return tx.replicas > 1 and bool(tx.row("SELECT 1 FROM offers WHERE source = ? AND able = 1", source))


class Replicas(Verbs):
    @reads
    def members(self, tx: Transaction) -> list[Member]:
        """The one that joined first comes first. Empty on SQLite."""
        if not self.database.is_shared:
            return []
        found = tx.rows(
            """SELECT own.owner, own.name, own.joined, date_part('epoch', own.until),
                coalesce(lease.until < clock_timestamp(), TRUE), lease.owner IS NULL,
                ARRAY (SELECT source FROM leases WHERE leases.owner = own.owner),
                (SELECT count(*) FROM runs
                WHERE ended IS NULL AND instance = ?2 AND state = 'running' AND runs.owner = own.owner)
            FROM replicas AS own LEFT JOIN replicas AS lease ON lease.owner = ?1 || own.owner
            WHERE NOT starts_with(own.owner, ?1) ORDER BY own.joined""",
            *(silence.LEASE_PREFIX, self.database.instance),
        )
        return list(map(Member._make, found))

    @writes
    def offer(self, tx: Transaction, offered: Mapping[int, Offered]) -> None:
        """These sources, and no others."""
        owner = self.database.owner
        before = {key for (key,) in tx.rows("SELECT source FROM offers WHERE owner = ?", owner)}
        gone = [(key, owner) for key in before - offered.keys()]
        tx.execute_many("DELETE FROM offers WHERE source = ? AND owner = ?", gone)
        tx.execute_many(
            """INSERT INTO offers (source, owner, jobs, unit, basis, since)
            VALUES (?1, ?2, string_to_array(?3, ' '), ?4, ?5,
                coalesce((SELECT min(since) FROM offers WHERE source = ?1 AND basis = ?5), statement_timestamp()))
            ON CONFLICT (source, owner) DO UPDATE
            SET jobs = excluded.jobs, unit = excluded.unit, basis = excluded.basis, since = excluded.since, able = 1""",
            [(key, owner, " ".join(jobs), unit, basis) for key, (jobs, unit, basis) in offered.items()],
        )
        tx.tell("roster")

    @writes
    def balance(self, tx: Transaction, released: Collection[int]) -> tuple[set[int], set[int]]:
        """Give these up, and take what is due and free. Returns all that it holds, and which of them are another's."""
        owner = self.database.owner
        tx.execute_many("DELETE FROM leases WHERE source = ? AND owner = ?", [(key, owner) for key in released])
        leases = dict(tx.rows("SELECT source, owner FROM leases"))
        offers = tx.rows("SELECT source, owner, unit, basis, date_part('epoch', since), reaches = 1 FROM offers")
        due = shares.assign(map(shares.Offer._make, offers), leases)
        taken = [source for source, to in due.items() if to == owner and source not in leases]
        tx.execute_many("INSERT INTO leases (source, owner) VALUES (?, ?)", [(key, owner) for key in taken])
        if released or taken:
            tx.tell("leases")
        held = {source for source, holder in leases.items() if holder == owner}.union(taken)
        return held, {source for source in held if due.get(source, owner) != owner}

    @reads
    def reach(self, tx: Transaction) -> tuple[set[int], dict[int, bool]]:
        """The sources that some replica can't reach, and what this one has said of any."""
        found = tx.rows("SELECT source, owner, reaches = 1 FROM offers WHERE reaches IS NOT NULL")
        told = {source: reaches for source, owner, reaches in found if owner == self.database.owner}
        return {source for source, _, reaches in found if not reaches}, told

    @writes
    def set_reach(self, tx: Transaction, found: Mapping[int, bool | None]) -> None:
        sql = "UPDATE offers SET reaches = ? WHERE source = ? AND owner = ?"
        tx.execute_many(sql, [(reaches, source, self.database.owner) for source, reaches in found.items()])
        tx.tell("leases")

    @writes
    def evict(self, tx: Transaction, judge: Judge) -> silence.Evictions:
        """Take from the other replicas what they have stopped renewing."""
        if not judge.may_evict:
            return silence.Evictions([], {})
        return silence.evict(tx, self.database, judge.jobs_ended_before)

    @writes
    def remove(self, tx: Transaction, owner: str) -> None:
        """Free at once all that a replica had whose jobs are known to have ended."""
        if self.database.is_shared:
            silence.remove(tx, owner)

    @writes
    def end_silence(self, tx: Transaction) -> None:
        silence.end(tx, self.database)

    @reads
    def news(self, tx: Transaction, after: int) -> tuple[list[Sequence[Any]], int]:
        """Some of what the others have told since, and the key to go on from."""
        sql = "SELECT key, CASE WHEN sender <> ? THEN content END FROM news WHERE key > ? ORDER BY key LIMIT ?"
        found = tx.rows(sql, self.database.owner, after, NEWS_AT_ONCE)
        return [each for _, content in found for each in json.loads(content or "[]")], found[-1][0] if found else after

    @writes
    def tell(self, tx: Transaction, *news: object) -> None:
        tx.tell(*news)

    @writes
    def prune_news(self, tx: Transaction) -> None:
        tx.execute("DELETE FROM news WHERE key <= (SELECT min(heard) FROM replicas)")
