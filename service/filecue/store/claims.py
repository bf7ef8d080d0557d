"""Which waiting runs this service takes: a step at the end of each commit that may have made one possible."""

from collections.abc import Iterable
from functools import partial
from itertools import groupby
from math import ceil
from operator import itemgetter

from filecue.rules.crashes import Crashes
from filecue.rules.runs import Run
from filecue.store import holdings, pausing
from filecue.store.database import Database, Transaction, among
from filecue.store.details import parse_detail
from filecue.store.news import Listeners

# `<=` and this order make the index by state the only plan that needs no sorting.
_NEXT = "instance = ?1 AND state = 'waiting' AND job = ?2 AND blocked <= 0 {} ORDER BY blocked, key LIMIT {}"
_RUNNING = "FROM runs WHERE ended IS NULL AND instance = ?1 AND state = 'running'"
_ALONE = _NEXT.format("", f"max(0, ?3 - (SELECT count(*) {_RUNNING} AND job = ?2))")
# A run is left to the replicas that have its source and job, and among them to those with the newest config, which
# alone know its next job. If none has, any may set it aside or pass it on.
FOR_US = """coalesce((SELECT {} AS is_ours FROM offers WHERE offers.source = runs.source AND runs.job = ANY (jobs)
    ORDER BY since DESC, is_ours DESC LIMIT 1), TRUE)"""
_AMONG_OTHERS = _NEXT.format("AND " + FOR_US.format("owner = ?4 AND (able = 1 OR runs.exempt = 1)"), "?3")
_IN_TURN = object()


class Claims:
    def __init__(self, database: Database, listeners: Listeners) -> None:
        self._database = database
        self._listeners = listeners
        # Under `max_running`: the jobs that may have runs for us, the one that has waited longest first.
        self._wanting: dict[str, None] = {}

    def offer(self, tx: Transaction, job: str) -> None:
        """Something has changed for this job."""
        self.seek(tx, [job])
        if tx.replicas > 1:
            tx.start_last(("leftover", job), partial(self._tell_of_leftover, job))

    def seek(self, tx: Transaction, jobs: Iterable[str], *, greedy: bool = False) -> None:
        """`greedy` takes more than this replica's share, for runs that the others have left waiting."""
        if self._listeners.max_running:
            self._wanting = self._wanting | dict.fromkeys(jobs)
            return tx.start_work(_IN_TURN, self._claim_in_turn)
        for job in jobs:
            tx.start_work(job, partial(self._claim, job, greedy=greedy))
        return None

    def _claim_in_turn(self, tx: Transaction) -> None:
        """A cap spreads the work by itself, so shares don't apply."""
        (mine,) = tx.row(f"SELECT count(*) {_RUNNING} AND owner = ?2", self._database.instance, self._database.owner)
        free, turns = (self._listeners.max_running or 2**31) - mine, list(self._wanting)
        while free > 0 and turns:
            most = ceil(free / len(turns))
            job = turns.pop(0)
            claimed = self._claim(job, tx, most, greedy=True)
            free -= claimed
            turns += [job] * (claimed == most)
        tx.then(setattr, self, "_wanting", dict.fromkeys(turns))

    def _claim(self, job: str, tx: Transaction, most: int = 2**31, *, greedy: bool) -> int:
        limit, instance, owner = self._listeners.jobs.get(job, 0), self._database.instance, self._database.owner
        if tx.replicas == 1 and most >= limit:
            runs = load(tx, _ALONE, instance, job, limit)
        else:
            concurrency = self._listeners.concurrency.get(job, limit)
            running, mine = self._running(tx, job)
            takers = max(tx.replicas - self._listeners.silent_replicas, 1)
            share = limit if greedy else min(limit, ceil(concurrency / takers))
            room = min(concurrency - running, share - mine, most)
            among_others = (_AMONG_OTHERS, instance, job, room, owner)
            alone = (_NEXT.format("", "?3"), instance, job, room)
            runs = load(tx, *(among_others if tx.replicas > 1 else alone)) if room > 0 else []
            if running + len(runs) >= concurrency:
                tx.call_off(("leftover", job))
        if runs:
            claimed = tx.execute(
                f"""UPDATE runs SET state = 'running', room = 0, owner = ?, started = ?
                WHERE key IN ({among(runs)}) AND NOT {pausing.IS_PAUSED}""",
                *(owner, tx.now, *(run.key for run in runs)),
            )
            if claimed < len(runs):
                runs = pausing.hold_paused(tx, instance, job, runs)
                # Other triggers' runs may take the places that these have left.
                self.seek(tx, [job], greedy=greedy)
        for run in runs:
            tx.then(self._listeners.claimed, run)
        return len(runs)

    def _running(self, tx: Transaction, job: str) -> tuple[int, int]:
        """On all replicas, and on this one."""
        sql = f"SELECT count(*), count(*) FILTER (WHERE owner = ?3) {_RUNNING} AND job = ?2"
        running, mine = tx.row(sql, self._database.instance, job, self._database.owner)
        return running, mine

    def _tell_of_leftover(self, job: str, tx: Transaction) -> None:
        sql = f"""SELECT (SELECT count(*) {_RUNNING} AND job = ?2)
            FROM runs WHERE ended IS NULL AND {_NEXT.format("", 1)}"""
        found = tx.row(sql, self._database.instance, job)
        if found and found[0] < self._listeners.concurrency.get(job, 2**31):
            tx.tell("waiting", job)


def load(tx: Transaction, condition: str, *values: object) -> list[Run]:
    """The open runs that meet a condition."""
    found = tx.rows(
        f"""SELECT key, id, runs.firing, runs.source, job, attempts + 1, failures, interrupted, batch, reason,
            obstructed, cancelling, done, detail, crashes, position, {holdings.COLUMNS}
        FROM (SELECT * FROM runs WHERE ended IS NULL AND {condition}) AS runs
        LEFT JOIN files ON files.firing = runs.firing AND withdrawn IS NULL""",
        *values,
    )
    file = -holdings.WIDTH
    found.sort(key=itemgetter(0, file - 1, file))
    return [
        Run._make(
            (
                *(*run, tuple(done.split()), parse_detail(detail)),
                tuple(holdings.parse(*row[file:]) for row in files if row[file]),
                Crashes.parse(crashes) if crashes else None,
            )
        )
        for (*run, done, detail, crashes), files in groupby(found, key=itemgetter(slice(file - 1)))
    ]
