"""What becomes of a replica that stops renewing its lease. These are steps for the transactions of `Replicas`.

A replica has two rows in `replicas`, and renews both at once. Its own row holds its attempts and its fencing number,
and lasts through an outage. The row of its lease is shorter, and lets it watch sources and write. A replica that has
only the first is silent: its sources have moved, but its jobs may still be running.
"""

from typing import NamedTuple

from filecue.rules.runs import KEPT_RESULT, Run, kept_whereabouts, take_kept_result
from filecue.store.claims import load
from filecue.store.database import Database, Transaction

# The row of a replica's lease has its owner token behind this.
LEASE_PREFIX = "lease:"
# How the reason of an attempt begins while its replica is silent.
WAITS_FOR_REPLICA = "its replica is silent"
_RUNNING_ON = "instance = ? AND state = 'running' AND owner = ?"


class Evictions(NamedTuple):
    # The names of the replicas that have lost all that they had.
    evicted: list[str]
    # By name, those that have lost only their sources, each with the number of attempts that wait for it.
    silent: dict[str, int]


def evict(tx: Transaction, database: Database, jobs_ended_before: float) -> Evictions:
    """Take the sources of the replicas whose leases have run out, and the attempts of those whose jobs have ended."""
    # A row that is locked is being renewed.
    expired = tx.rows(
        """SELECT owner, name, date_part('epoch', until) FROM replicas
        WHERE until < clock_timestamp() AND owner NOT IN (?, ?) FOR UPDATE SKIP LOCKED""",
        *(database.owner, LEASE_PREFIX + database.owner),
    )
    ends = {owner: until for owner, _, until in expired}
    evictions = Evictions([], {})
    for owner, name in {owner.removeprefix(LEASE_PREFIX): name for owner, name, _ in expired}.items():
        if owner in ends and ends[owner] < jobs_ended_before:
            waiting = []
        elif LEASE_PREFIX + owner in ends:
            waiting = _attempts_that_may_run(tx, database.instance, owner)
        else:
            continue
        if waiting:
            _silence(tx, owner, name, waiting)
            evictions.silent[name] = len(waiting)
        else:
            remove(tx, owner)
            evictions.evicted.append(name)
    return evictions


def remove(tx: Transaction, owner: str) -> None:
    """Free all that a replica has. None of its jobs may be running any more."""
    tx.execute("DELETE FROM replicas WHERE owner IN (?, ?)", owner, LEASE_PREFIX + owner)
    tx.tell("roster")


def end(tx: Transaction, database: Database) -> None:
    """Record that this replica's attempts no longer wait for it."""
    tx.execute(
        f"UPDATE runs SET reason = NULL WHERE ended IS NULL AND {_RUNNING_ON} AND starts_with(reason, ?)",
        *(database.instance, database.owner, WAITS_FOR_REPLICA),
    )


def _silence(tx: Transaction, owner: str, name: str, waiting: list[Run]) -> None:
    tx.execute("DELETE FROM replicas WHERE owner = ?", LEASE_PREFIX + owner)
    tx.execute("DELETE FROM leases WHERE owner = ?", owner)
    tx.execute("DELETE FROM offers WHERE owner = ?", owner)
    reason = f"{WAITS_FOR_REPLICA}; the job may still be running on {name}, so the run waits for up to outage_grace"
    tx.execute_many("UPDATE runs SET reason = ? WHERE key = ?", [(reason, run.key) for run in waiting])
    tx.tell("roster")


def _attempts_that_may_run(tx: Transaction, instance: str, owner: str) -> list[Run]:
    """Return a replica's runs, apart from those that another can go on with at once."""
    return [run for run in load(tx, _RUNNING_ON, instance, owner) if not _can_be_adopted(run)]


def _can_be_adopted(run: Run) -> bool:
    """Say whether the run's attempt is a Kubernetes Job, or has an outcome on record."""
    has_outcome = KEPT_RESULT in run.detail and take_kept_result(run)[1] is not None
    return has_outcome or kept_whereabouts(run.detail, run.id, run.attempt) is not None
