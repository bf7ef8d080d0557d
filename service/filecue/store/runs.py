"""The verbs of runs: what the dispatcher records. A write about a run takes effect only for its owner."""

import json
import math
from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.crashes import Crashes
from filecue.rules.notices import Notice
from filecue.rules.runs import Outcome, Result, Run
from filecue.store import activity, notices, orphans, parting, redeliveries, releasing, replicas
from filecue.store.claims import load
from filecue.store.database import Transaction, among, distinct, reads, writes
from filecue.store.firings import READY, FiringVerbs
from filecue.store.releasing import Dispose

_OPEN = "ended IS NULL AND instance = ?"
_HELD = f"{_OPEN} AND state = 'held'"
_OWNED = "key = ? AND owner = ? AND state = 'running'"
_END_AT_ONCE = 64


class _Ending(NamedTuple):
    run: Run
    outcome: Outcome
    result: Result | str
    then: str | Dispose | None
    told: Sequence[Notice]
    hold_next: str | None


def hold(tx: Transaction, instance: str, source: int, reason: str, *, over_others: bool = False) -> None:
    """`over_others` takes the runs that are already held too, and those that report on the source."""
    tx.execute(
        f"""UPDATE runs SET state = 'held', room = 0, reason = ?
        WHERE {_OPEN} AND state IN ('gathering', 'delayed', 'waiting', ?) AND source = ? AND exempt <= ?""",
        *(reason, instance, "held" if over_others else None, source, over_others),
    )


def release(tx: Transaction, instance: str, condition: str, *values: object) -> None:
    """Let the held runs that meet the condition go on."""
    tx.execute(f"UPDATE runs SET state = {READY}, reason = NULL WHERE {_HELD} AND {condition}", instance, *values)


def _add_attempts(tx: Transaction, attempts: Sequence[tuple[Run, Result]]) -> None:
    """Once their runs have counted them."""
    tx.for_rows(
        """INSERT INTO attempts (run, number, started, ended, outcome, detail, output)
        SELECT key, attempts, started, column2, column3, column4, column5
        FROM (VALUES {rows}) AS given CROSS JOIN runs WHERE key = column1""",
        [(run.key, tx.now, result.outcome, names.printable(result.detail), result.output) for run, result in attempts],
    )


class Runs(FiringVerbs):
    # When delays were last looked at. Before the start, the clock may have shown anything.
    _last_woken = math.inf

    @writes
    def adopt_orphans(self, tx: Transaction) -> list[tuple[Run, float]]:
        """Take over the attempts that a dead owner had begun. Returns each with the time at which it began.

        They keep their places in their jobs' concurrency.
        """
        return orphans.adopt(tx, self.database)

    @writes
    def leave_attempts(self, tx: Transaction) -> None:
        """At a clean shutdown: the attempts that this service still has are not cut off by a crash."""
        orphans.disown(tx, self.database.instance, self.database.owner)

    @writes
    def excuse(self, tx: Transaction, owner: str) -> None:
        """Record that this owner has not crashed, but only lost its lease."""
        orphans.disown(tx, self.database.instance, owner)
        orphans.uncount(tx, self.database.instance, owner)

    @writes
    def reload(self, tx: Transaction, run: Run) -> Run | None:
        """Return the stored run, if this service still has it. This is a write so that it follows all earlier ones."""
        return next(iter(load(tx, _OWNED, run.key, self.database.owner)), None)

    @reads
    def open_counts(self, tx: Transaction) -> dict[tuple[str, str], int]:
        """By job and state."""
        found = tx.rows(
            f"SELECT state, job, count(*) FROM runs WHERE {_OPEN} GROUP BY state, job", self.database.instance
        )
        return {(job, state): count for state, job, count in found}

    @writes
    def claim(self, tx: Transaction, jobs: Collection[str] | None = None, *, greedy: bool = False) -> None:
        """For these, or for all in `listeners.jobs`. From then on, each commit claims what it has made possible."""
        self.claims.seek(tx, self.listeners.jobs if jobs is None else jobs, greedy=greedy)

    @reads
    def waiting_jobs(self, tx: Transaction) -> list[str]:
        sql = f"SELECT min(job) FROM runs WHERE {_OPEN} AND state = 'waiting' AND job > ?"
        return list(distinct(tx, sql, self.database.instance))

    @writes
    def wake_due(self, tx: Transaction) -> float | None:
        """End the delays that are over. Returns the next not-before time."""
        delayed = "state = 'delayed' AND instance = ?"
        instance = self.database.instance
        if tx.now < self._last_woken:
            self._end_waits_from_the_future(tx)
        tx.then(setattr, self, "_last_woken", tx.now)
        for run, job in tx.rows(f"SELECT key, job FROM runs WHERE {delayed} AND not_before <= ?", instance, tx.now):
            tx.execute("UPDATE runs SET state = 'waiting', not_before = 0 WHERE key = ?", run)
            self.firings.offer(tx, job)
        upcoming: float | None = tx.row(f"SELECT min(not_before) FROM runs WHERE {delayed}", instance)[0]
        return upcoming

    def _end_waits_from_the_future(self, tx: Transaction) -> None:
        """A wait would otherwise grow by as much as the clock has been set back."""
        tx.execute(
            """UPDATE runs SET not_before = ?2 WHERE ended IS NULL AND instance = ?1
            AND state IN ('gathering', 'delayed', 'held') AND not_before > ?2 AND (
                coalesce(started, (SELECT created FROM firings WHERE firings.key = runs.firing)) > ?2
                OR (SELECT ended FROM attempts WHERE run = runs.key AND number = runs.attempts) > ?2
            )""",
            *(self.database.instance, tx.now),
        )

    @writes
    def withdraw(self, tx: Transaction, run: Run, outcomes: Mapping[str, str]) -> None:
        """Take out the files that are superseded or have vanished. With the last of them the run ends."""
        if self._owns(tx, run):
            for path, outcome in outcomes.items():
                releasing.withdraw(tx, self.firings, run.firing, run.source, names.to_bytes(path), outcome)

    @writes
    def keep_detail(self, tx: Transaction, run: Run) -> None:
        tx.execute(f"UPDATE runs SET detail = ? WHERE {_OWNED}", json.dumps(run.detail), run.key, self.database.owner)

    @writes
    def keep_crashes(self, tx: Transaction, run: Run, crashes: Crashes) -> None:
        tx.execute(f"UPDATE runs SET crashes = ? WHERE {_OWNED}", crashes.dump(), run.key, self.database.owner)

    @writes
    def explain(self, tx: Transaction, run: Run, reason: str | None) -> None:
        """What is in the way of an attempt that has begun."""
        shown = reason and names.printable(reason)
        tx.execute(f"UPDATE runs SET reason = ? WHERE {_OWNED}", shown, run.key, self.database.owner)

    @reads
    def has_ended(self, tx: Transaction, run_id: str, attempt: int) -> bool:
        """The attempt is on record, or the run has ended while it was on that attempt."""
        found = tx.row("SELECT attempts, ended FROM runs WHERE id = ? AND instance = ?", run_id, self.database.instance)
        return bool(found and attempt <= found[0] + (found[1] is not None))

    @writes
    def postpone(
        self, tx: Transaction, run: Run, delay: float, reason: str | None, held_for: str | None = None
    ) -> None:
        """Give back a run whose attempt never began."""
        self._requeue(
            tx, run, delay, reason, obstructed=(run.obstructed or tx.now) if reason else None, held_for=held_for
        )

    @writes
    def give_way(self, tx: Transaction, run: Run, delay: float, reason: str) -> None:
        """Give back a run whose attempt never began, although nothing is in its way."""
        self._requeue(tx, run, delay, reason)

    @writes
    def part(self, tx: Transaction, run: Run, paths: Sequence[str], delay: float, reason: str) -> str | None:
        """Give some files of a batch a run of their own, which is put off. Returns its id."""
        if not self._owns(tx, run):
            return None
        new_id = parting.part_with(tx, self.firings, run, list(map(names.to_bytes, paths)), delay, reason)
        tx.then(self.listeners.delayed)
        return new_id

    @writes
    def hold_source(self, tx: Transaction, run: Run, reason: str) -> None:
        """Give back a run, and set aside all of its source's runs so that they stand in nobody's way."""
        self._hold_source(tx, run, reason)

    @writes
    def pass_up(self, tx: Transaction, run: Run, reason: str) -> None:
        """As `hold_source`, when the reason may be this replica's alone: while another is able, it has the runs."""
        replicas.set_able(tx, self.database, run.source, is_able=False)
        if replicas.is_any_able(tx, run.source):
            return self._requeue(tx, run, 0, None)
        return self._hold_source(tx, run, reason)

    def _hold_source(self, tx: Transaction, run: Run, reason: str) -> None:
        self._requeue(tx, run, 0, None, held_for=reason)
        hold(tx, self.database.instance, run.source, reason)

    @writes
    def hold_unbegun(self, tx: Transaction, run: Run, reason: str) -> None:
        """Give back a run, and set it aside with its source's other runs that have yet to begin."""
        self._requeue(tx, run, 0, None)
        tx.execute(
            f"""UPDATE runs SET state = 'held', room = 0, reason = ? WHERE {_OPEN} AND state IN ('delayed', 'waiting')
            AND source = ? AND attempts = 0 AND exempt = 0""",
            *(reason, self.database.instance, run.source),
        )

    @writes
    def release_source(self, tx: Transaction, source: int, reason: str) -> None:
        replicas.set_able(tx, self.database, source, is_able=True)
        self._release(tx, "source = ? AND reason = ?", source, reason)

    @writes
    def release_all(self, tx: Transaction, reasons: Collection[str]) -> None:
        self._release(tx, f"reason IN ({among(reasons)})", *reasons)

    def _release(self, tx: Transaction, condition: str, *values: object) -> None:
        instance = self.database.instance
        for (job,) in tx.rows(f"SELECT DISTINCT job FROM runs WHERE {_HELD} AND {condition}", instance, *values):
            self.firings.offer(tx, job)
        release(tx, instance, condition, *values)
        tx.then(self.listeners.delayed)

    @writes
    def try_again(self, tx: Transaction, run: Run, result: Result, delay: float, held_for: str | None = None) -> None:
        """Record an attempt after which the run goes on."""
        if not self._record(tx, [run.key], result.outcome):
            return
        _add_attempts(tx, [(run, result)])
        if result.outcome != "interrupted":
            # An attempt that has outlived a crash and come to its own end is not to blame for it.
            tx.execute("UPDATE runs SET crashes = NULL WHERE key = ?", run.key)
        self._requeue(tx, run, delay, None, held_for=held_for)
        for file in run.files:
            if not (file.root or file.role == "matched"):
                self.listeners.on_look_again(tx, run.source, file.relative, "worked")

    def end(
        self,
        run: Run,
        outcome: Outcome,
        result: Result | str,
        then: str | Dispose | None,
        told: Sequence[Notice] = (),
        hold_next: str | None = None,
    ) -> Awaitable[None]:
        """End a run with its last attempt, or with the reason for which it had none.

        `then` is the firing's next job; after the last, it is what happens to the files. With `hold_next`, the next
        job's run is held for that reason.
        """
        return self.database.write_each(self._end_all, _Ending(run, outcome, result, then, told, hold_next))

    def _end_all(self, tx: Transaction, endings: Sequence[_Ending]) -> None:
        """The runs of one commit share their statements, which cost far more than their rows."""
        alike: dict[tuple[Outcome, str | None, str], list[_Ending]] = {}
        for ending in endings:
            result = ending.result
            ended_as, reason = (result.outcome, result.detail) if isinstance(result, Result) else (None, result)
            alike.setdefault((ending.outcome, ended_as, reason), []).append(ending)
        ours: list[_Ending] = []
        for how, group in alike.items():
            for start in range(0, len(group), _END_AT_ONCE):
                ours += self._mark_ended(tx, group[start : start + _END_AT_ONCE], *how)
        _add_attempts(tx, [(each.run, each.result) for each in ours if isinstance(each.result, Result)])
        releasing.hand_back(
            tx, self.firings, [(each.run, each.then) for each in ours if not isinstance(each.then, str)]
        )
        for job in {each.run.job for each in ours}:
            self.firings.offer(tx, job)
        for run, outcome, _, then, told, hold_next in ours:
            if told:
                notices.post(tx, self.firings, run.source, told)
            if outcome == "failed":
                activity.count(tx, run.source, failures=1)
            if isinstance(then, str):
                done = (*run.done, run.job) if outcome == "succeeded" else run.done
                self.firings.add_runs(tx, [run.firing], run.source, then, done, run.batch, run.detail)
                if hold_next:
                    sql = "UPDATE runs SET state = 'held', reason = ? WHERE firing = ? AND ended IS NULL"
                    tx.execute(sql, hold_next, run.firing)
        redeliveries.note_endings(tx, [(each.run, each.outcome) for each in ours])
        # Only now are the next jobs' runs there, which a follow-up waits for.
        for source in {each.run.source for each in ours if each.run.batch and not isinstance(each.then, str)}:
            self.firings.offer_batch(tx, source)

    def _mark_ended(
        self, tx: Transaction, endings: list[_Ending], outcome: Outcome, ended_as: str | None, reason: str
    ) -> list[_Ending]:
        """Returns those whose runs were ours."""
        keys = [each.run.key for each in endings]
        if self._record(tx, keys, ended_as, outcome, reason) == len(keys):
            return endings
        ours = tx.rows(
            f"SELECT key FROM runs WHERE key IN ({among(keys)}) AND owner = ? AND state = ? AND ended = ?",
            *(*keys, self.database.owner, outcome, tx.now),
        )
        return [each for each in endings if (each.run.key,) in ours]

    @writes
    def are_idle(self, tx: Transaction, but_of_jobs: Collection[str], *, but_reports: bool = False) -> bool:
        """Whether all open runs are held, obstructed or blocked. A write, so that it follows all earlier writes."""
        active = "(state = 'running' OR (state <> 'held' AND obstructed IS NULL AND blocked = 0))"
        active += f" AND (state = 'running' OR job NOT IN ({among(but_of_jobs)})) AND exempt <= ?"
        return not tx.row(
            f"SELECT 1 FROM runs WHERE {_OPEN} AND {active}", self.database.instance, *but_of_jobs, not but_reports
        )

    def _owns(self, tx: Transaction, run: Run) -> bool:
        return bool(tx.row(f"SELECT 1 FROM runs WHERE {_OWNED}", run.key, self.database.owner))

    def _record(
        self, tx: Transaction, keys: Sequence[int], ended_as: str | None, outcome: str | None = None, reason: str = ""
    ) -> int:
        """Count each run's attempt, if there was one, and record its outcome, if it has one. Says how many are ours."""
        return tx.execute(
            f"""UPDATE runs SET attempts = attempts + ?, failures = failures + ?, interrupted = ?,
            state = coalesce(?, state), ended = ?, reason = ?
            WHERE key IN ({among(keys)}) AND owner = ? AND state = 'running'""",
            *(int(ended_as is not None), int(ended_as == "failed"), int(ended_as == "interrupted")),
            *(outcome, outcome and tx.now, names.printable(reason) or None, *keys, self.database.owner),
        )

    def _requeue(
        self,
        tx: Transaction,
        run: Run,
        delay: float,
        reason: str | None,
        obstructed: float | None = None,
        held_for: str | None = None,
    ) -> None:
        state, reason = ("held", held_for) if held_for else ("delayed" if delay else "waiting", reason)
        tx.execute(
            f"UPDATE runs SET state = ?, not_before = ?, reason = ?, obstructed = ? WHERE {_OWNED}",
            *(state, delay and tx.now + delay, reason and names.printable(reason)),
            *(obstructed, run.key, self.database.owner),
        )
        tx.then(self.listeners.delayed)
        self.firings.offer(tx, run.job)
