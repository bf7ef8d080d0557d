"""Finding the runs that are held up, and the attempts that don't end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from filecue.actions.groups import KILL_AFTER
from filecue.app.stuck.floods import Sample
from filecue.app.stuck.pacing import Pace
from filecue.app.stuck.reporting import Owner, Reporting
from filecue.config.jobs import Job
from filecue.dispatch.waits import HELD_CLOSED
from filecue.rules.stuck import Cause, Hindrance, Kind
from filecue.store.downloads import DOWNLOADING
from filecue.store.pausing import HELD_PAUSED
from filecue.store.queues import OpenRun, Queue, Queues, RunSubject
from filecue.store.silence import WAITS_FOR_REPLICA
from filecue.store.store import Store
from filecue.system.clock import Clock

_PAGE = 1000
# For the pace, counting a run weighs this share of looking at it. It is far quicker, but is one long read.
_COUNTING_COST = 1 / 4
# After a restart, it can take so long until a run has met its obstacle again.
_GRACE = 30.0


class _Group(NamedTuple):
    """The runs that are held up alike."""

    source: int
    job: str
    cause: Cause
    # The job's timeout, for attempts that are running.
    time_limit: float | None


@dataclass
class _Findings:
    """What the last look at one queue has found."""

    pace: Pace = field(default_factory=Pace)
    groups: dict[_Group, Sample[OpenRun]] = field(default_factory=dict)


def _cause_of(run: OpenRun, job: Job | None, *, is_cut_off: bool) -> Cause | None:
    """Return why a run is held up, or None if it only waits for a window, a pause or its turn."""
    if run.state == "held":
        return None if run.reason in (HELD_PAUSED, HELD_CLOSED) else Cause.HELD
    if is_cut_off and (run.obstructed or run.state == "waiting"):
        return Cause.DESTINATION
    if run.state == "running":
        # Only a Kubernetes attempt keeps its run's reason up to date.
        if job and job.kubernetes and run.reason and not run.reason.startswith(DOWNLOADING):
            return Cause.OBSTRUCTED
        if run.reason and run.reason.startswith(WAITS_FOR_REPLICA):
            return Cause.OBSTRUCTED
        return Cause.RUNNING
    if run.obstructed:
        return Cause.OBSTRUCTED
    return Cause.RETRYING if run.failures else None


class RunSurvey:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._queues = Queues(store.database)
        self._clock = clock
        self._pace = Pace()
        self._sizes: dict[Queue, int] = {}
        self._findings: dict[Queue, _Findings] = {}
        # By source, what the last `look` has found.
        self.found: dict[int, dict[_Group, Sample[OpenRun]]] = {}
        # By source and run id: since when a recorded run has not been seen to be held up.
        self._missing: dict[int, dict[str, float]] = {}

    async def look(self, jobs: Mapping[str, Job], cut_off: Collection[str]) -> None:
        """Go through the open runs. Those that wait for their turn, which can be millions, are only counted."""
        cost = round(sum(self._sizes.values()) * _COUNTING_COST)
        if self._pace.is_due(self._clock.monotonic(), cost):
            self._sizes = await self._queues.sizes()
            cost = round(sum(self._sizes.values()) * _COUNTING_COST)
            self._pace.note_look(self._clock.monotonic(), cost, has_pending=True)
        queues = [each for each in self._sizes if each.state in ("held", "delayed", "running") or each.job in cut_off]
        self._findings = {queue: self._findings.get(queue) or _Findings() for queue in queues}
        self.found = {}
        for queue, findings in self._findings.items():
            if findings.pace.is_due(self._clock.monotonic(), self._sizes[queue]):
                findings.groups = await self._read(queue, jobs.get(queue.job), is_cut_off=queue.job in cut_off)
                findings.pace.note_look(self._clock.monotonic(), self._sizes[queue])
            for group, sample in findings.groups.items():
                self.found.setdefault(group.source, {}).setdefault(group, Sample()).merge(sample)

    async def _read(self, queue: Queue, job: Job | None, *, is_cut_off: bool) -> dict[_Group, Sample[OpenRun]]:
        groups: dict[_Group, Sample[OpenRun]] = {}
        after = 0
        while True:
            runs = await self._queues.runs(queue, after, _PAGE)
            for run in runs:
                cause = _cause_of(run, job, is_cut_off=is_cut_off)
                if cause:
                    time_limit = job.time_limit if job and cause is Cause.RUNNING else None
                    groups.setdefault(_Group(run.source, run.job, cause, time_limit), Sample()).add(run)
            if len(runs) < _PAGE:
                return groups
            after = runs[-1].key

    async def report(self, reporting: Reporting, least_age: float, recorded_kinds: Collection[Kind]) -> None:
        """Hold what `look` has found of one source against the record."""
        seen = await self._hindrances(reporting.owner, least_age)
        for kind in (Kind.RUN, Kind.ATTEMPT):
            of_kind = [each for each in seen if (each.cause is Cause.RUNNING) == (kind is Kind.ATTEMPT)]
            if of_kind or kind in recorded_kinds:
                recorded = await self._store.hindrances.of_kind(reporting.owner.key, kind)
                subjects = {each.subject for each in of_kind}
                unseen = [each for each in recorded.values() if each.subject not in subjects]
                unknown = await self._may_go_on(reporting.owner.key, kind, unseen)
                await reporting.update(kind, recorded, of_kind, unknown)

    async def _hindrances(self, owner: Owner, least_age: float) -> list[Hindrance]:
        now, found = self._clock.wall(), []
        for group, sample in self.found.get(owner.key, {}).items():
            # An attempt's age is on record anyway, so it needs no row until it is overdue.
            age = owner.stuck_after if group.cause is Cause.RUNNING else least_age
            runs = [(run, amount) for run, amount in sample.items() if now - (_since(run, group) or 0) >= age]
            subjects = await self._queues.subjects([run.key for run, _ in runs]) if runs else {}
            for run, amount in runs:
                if run.key in subjects:
                    found.append(_hindrance(owner, run, subjects[run.key], group, now).standing_for(amount))
        return found

    async def _may_go_on(self, source: int, kind: Kind, unseen: list[Hindrance]) -> set[str]:
        """Return the subjects whose waits may not be over: a run can be between two tries, or just restarted."""
        runs = await self._queues.still_open([each.run_id or "" for each in unseen]) if unseen else {}
        if kind is Kind.ATTEMPT:
            return {_attempt_subject(run_id, run) for run_id, run in runs.items()}
        now, before = self._clock.monotonic(), self._missing.pop(source, {})
        if runs:
            self._missing[source] = {run_id: before.get(run_id, now) for run_id in runs}
        return {
            run_id
            for run_id, run in runs.items()
            if run.failures or (run.obstructed and run.state != "running") or now - before.get(run_id, now) < _GRACE
        }


def _attempt_subject(run_id: str, run: OpenRun) -> str:
    """An attempt that a restart cuts off counts as one with the next."""
    return f"{run_id}/{run.failures}"


def _since(run: OpenRun, group: _Group) -> float | None:
    """Return when the wait began, if the run's own row says so. Under a timeout, that is when it should have ended."""
    if group.time_limit:
        return (run.started or 0.0) + group.time_limit + KILL_AFTER
    if group.cause is Cause.RUNNING:
        return (run.started or 0.0) - run.interrupted_for
    return None if group.cause is Cause.HELD else run.obstructed


def _hindrance(owner: Owner, run: OpenRun, subject: RunSubject, group: _Group, now: float) -> Hindrance:
    cause = group.cause
    name, since, why = subject.id, _since(run, group) or now, run.reason
    if cause is Cause.RUNNING and why and why.startswith(DOWNLOADING):
        name = _attempt_subject(subject.id, run)
        reason = f"its run is still {why}"
    elif group.time_limit:
        name = _attempt_subject(subject.id, run)
        reason = f"job {run.job} has outlasted its timeout; look for a process that is stopped or can't be signalled"
    elif cause is Cause.RUNNING:
        name = _attempt_subject(subject.id, run)
        reason = f"job {run.job} is still running, and has no timeout; `filecue runs cancel {subject.id}` ends it"
    elif cause is Cause.HELD:
        reason = f"its run is held, because {why}"
    elif cause is Cause.DESTINATION:
        reason = f"job {run.job} can't reach its destination" + (f": {why}" if why else "")
    elif cause is Cause.RETRYING:
        since, why = subject.last_attempt or (now, "")
        reason = f"job {run.job} has failed, and waits for another attempt" + (f": {why}" if why else "")
    else:
        reason = f"its run can't go on: {why}"
    if subject.is_notice:
        reason = f"a notice can't be delivered: {reason}"
    path = owner.locate(subject.path)
    return Hindrance(name, cause, path, reason, since, run.job, subject.id, is_notice=subject.is_notice)
