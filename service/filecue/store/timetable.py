"""The verbs of schedules: how far each has got, runs with no files, and missed deadlines."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from filecue.rules import names
from filecue.rules.notices import Notice
from filecue.rules.runs import Run
from filecue.store import activity, arrivals, notices
from filecue.store.arrivals import Arrival
from filecue.store.database import Transaction, among, reads, writes
from filecue.store.firings import FiringVerbs, Plan

SUCCEEDED = "succeeded"

_MARK = """INSERT INTO marks (source, name, time) VALUES (?, ?, ?)
    ON CONFLICT (source, name) DO UPDATE SET time = excluded.time"""


class Verdict(NamedTuple):
    marks: Mapping[str, float]
    # The report, if too few files had come.
    missed: Mapping[str, Any] | None


class Timetable(FiringVerbs):
    @writes
    def resume(self, tx: Transaction, sources: Collection[int], wanted: Mapping[str, float]) -> dict[str, float]:
        """The latest of each of these marks over the sources; a new one starts as given. Other marks are dropped."""
        of_sources = f"source IN ({among(sources)})"
        tx.execute(f"DELETE FROM marks WHERE {of_sources} AND name NOT IN ({among(wanted)})", *sources, *wanted)
        found = dict(tx.rows(f"SELECT name, max(time) FROM marks WHERE {of_sources} GROUP BY name", *sources))
        tx.execute_many(_MARK, [(source, name, wanted[name]) for source in sources for name in wanted.keys() - found])
        return {**wanted, **found}

    @writes
    def forget(self, tx: Transaction, sources: Collection[int]) -> None:
        """These keep no times now, so if they come to again, they owe nothing for the days between."""
        for table in ("marks", "arrivals"):
            tx.execute_many(f"DELETE FROM {table} WHERE source = ?", [(source,) for source in sources])

    @writes
    def mark(self, tx: Transaction, sources: Collection[int], name: str, time: float) -> None:
        tx.execute_many(_MARK, [(source, name, time) for source in sources])

    @reads
    def marked(self, tx: Transaction, source: int, name: str) -> float | None:
        found = tx.row("SELECT time FROM marks WHERE source = ? AND name = ?", source, name)
        return found[0] if found else None

    @writes
    def recall_arrivals(self, tx: Transaction, sources: Collection[int], since: float, most: int) -> None:
        for source in sources:
            arrivals.recall(tx, source, since, most)

    @writes
    def succeeded(self, tx: Transaction, run: Run) -> None:
        (created,) = tx.row("SELECT created FROM firings WHERE key = ?", run.firing)
        tx.execute(f"{_MARK} WHERE excluded.time > marks.time", run.source, SUCCEEDED, created)
        self.listeners.on_success(tx, run.source, created)

    @writes
    def run_empty(self, tx: Transaction, plan: Plan) -> None:
        """Unless the last such run is still waiting to begin."""
        if not tx.row(
            """SELECT 1 FROM runs WHERE ended IS NULL AND instance = ? AND state IN ('waiting', 'held') AND job = ?
            AND source = ? AND attempts = 0 AND NOT EXISTS (SELECT 1 FROM files WHERE firing = runs.firing)""",
            *(self.database.instance, plan.job, plan.source),
        ):
            self.firings.announce(tx, plan, {"event": "scheduled"})

    @writes
    def meet_deadlines(
        self,
        tx: Transaction,
        plan: Plan,
        settling: Mapping[int, Sequence[Arrival]],
        cutoff: float,
        judge: Callable[[list[float]], Verdict],
        on_missed: str | None,
        tell: Callable[[str, Mapping[str, Any]], Sequence[Notice]],
    ) -> tuple[Verdict, str | None]:
        """Have each source's arrivals up to `cutoff` judged. If they are too few, also returns the missed run."""
        times = [time for source, some in settling.items() for time in arrivals.take(tx, source, cutoff, some)]
        marks, missed = verdict = judge(times)
        tx.execute_many(_MARK, [(source, *mark) for source in settling for mark in marks.items()])
        if missed is None:
            return verdict, None
        detail = {"event": "missed", "missed": missed}
        firing = self.firings.announce(tx, plan, detail)
        (run_id,) = tx.row("SELECT id FROM runs WHERE firing = ?", firing)
        sql = "UPDATE runs SET state = 'missed', reason = ?, ended = ? WHERE firing = ?"
        tx.execute(sql, names.printable(missed["reason"]), tx.now, firing)
        activity.count(tx, plan.source, failures=1)
        notices.post(tx, self.firings, plan.source, tell(run_id, missed))
        if on_missed:
            self.firings.add_runs(tx, [firing], plan.source, on_missed, (), None, detail)
        return verdict, run_id

    @reads
    def held_paths(self, tx: Transaction, source: int) -> list[str]:
        """The files that are in the hands of open firings, and may yet come back to their trigger."""
        found = tx.rows(
            """SELECT path FROM runs CROSS JOIN files USING (firing) WHERE ended IS NULL AND instance = ?1
            AND runs.source = ?2 AND root IS NULL UNION SELECT path FROM intents WHERE source = ?2""",
            *(self.database.instance, source),
        )
        return [names.from_bytes(path) for (path,) in found]
