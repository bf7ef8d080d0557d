"""`expect`: a last pass at each deadline, and a missed run if too few files have come."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from filecue.rules import localtime
from filecue.rules.schedules import CORRECTION, Period
from filecue.store.timetable import Verdict
from filecue.triggers.loop import PollLoop, Shared


class Deadlines:
    def __init__(self, loops: Sequence[PollLoop], shared: Shared) -> None:
        self._loops = loops
        self._context = context = loops[0].context
        self._expectation = expectation = context.trigger.expectation
        self._counter = shared.metrics.runs.labels(context.trigger.job[0], "missed")
        self._by_trigger = shared.metrics.missed.labels(context.name)
        # After an edit of its times, it starts afresh rather than judge the past by them.
        edges = [expectation.by] if expectation.by is not None else [each.end for each in expectation.schedule.windows]
        self.mark = f"deadline {edges} {sorted(expectation.days)} {expectation.schedule.zone}"
        # This mark is no time, but the number of files that the last deadline lacked.
        self.lack_mark = f"lacked {self.mark}"
        self._lacked = 0
        self._started = context.clock.wall()
        # The deadlines up to this time have been dealt with.
        self._since = self._next = math.inf
        self._tickets: list[int] = []
        # The deadlines whose last pass is under way.
        self.pending: list[float] = []
        self.missed = 0
        self._forgotten = False

    @property
    def upcoming(self) -> float:
        return math.inf if self.pending else self._next

    def resume(self, since: float, lacked: float = 0) -> None:
        self._since, self._next, self._lacked = since, self._expectation.deadline_after(since), int(lacked)

    def go_on(self, *, forget: bool) -> None:
        """After a pause, whose deadlines are judged like those of downtime; or after a stop, which had none."""
        self._started = self._context.clock.wall()
        self._forgotten = self._forgotten or forget

    async def step(self, wall: float, *, may_begin: bool) -> None:
        if self._forgotten:
            self._forgotten, self.pending = False, []
            self.resume(wall)
            for mark in ((self.lack_mark, 0), (self.mark, wall)):
                await self._context.store.timetable.mark([loop.context.key for loop in self._loops], *mark)
        if self._since > wall + CORRECTION and not self.pending:
            self.resume(wall)
        if may_begin and not self.pending and wall >= self._next:
            self.pending = self._expectation.passed(self._since, wall)
            self._tickets = [loop.request_pass("a deadline has come", even_if_closed=True) for loop in self._loops]
        if self.pending and all(map(PollLoop.has_answered, self._loops, self._tickets)):
            await self._judge()

    async def _judge(self) -> None:
        context, last = self._context, self.pending[-1]
        # What the last pass of a running service finds is in time; after downtime, a file's own times have to tell.
        cutoff = last if self._started > last else max(last, context.clock.wall())
        expect = context.trigger.expect
        (marks, report), run_id = await context.store.timetable.meet_deadlines(
            self._loops[0].plan,
            {loop.context.key: await loop.arriving() for loop in self._loops},
            cutoff,
            partial(self._verdict, list(self.pending), cutoff, self._troubles()),
            expect.on_missed[0] if expect and expect.on_missed else None,
            lambda run_id, report: context.notices("missed", last, run_id=run_id, path=context.source.url, **report),
        )
        self.pending = []
        self.resume(last, marks[self.lack_mark])
        if report:
            self.missed += 1
            self._counter.inc()
            self._by_trigger.inc()
            about = {"path": context.source.url, "job": context.trigger.job[0], "run_id": run_id}
            context.log.error("run_missed", **about, deadline=report["deadline"], reason=report["reason"])

    def _troubles(self) -> list[str]:
        return [
            f"{loop.context.locate(folder).rstrip('/')} is unreachable: {problem}"
            for loop in self._loops
            for folder, problem in ([("", loop.problem)] if loop.problem else list(loop.unread.items())[:3])
        ]

    def _verdict(
        self, deadlines: Sequence[float], cutoff: float, troubles: Sequence[str], arrivals: list[float]
    ) -> Verdict:
        periods = self._expectation.periods([*deadlines[:-1], cutoff], self._since, self._lacked, arrivals)
        marks = {self.mark: deadlines[-1], self.lack_mark: periods[-1].lacked}
        return Verdict(marks, self._report(deadlines, periods, troubles))

    def _report(
        self, deadlines: Sequence[float], periods: Sequence[Period], troubles: Sequence[str]
    ) -> Mapping[str, Any] | None:
        expected = self._expectation.files
        short = [(number, period) for number, period in enumerate(periods) if period.found < expected]
        if not short:
            return None
        times = [localtime.show(deadlines[number], self._expectation.schedule.zone) for number, _ in short]
        number, (found, late, _) = short[-1]
        reasons = [f"{found} of {expected} expected {'file' if expected == 1 else 'files'} had come by {times[-1]}"]
        if late:
            reasons.append(f"{late} came late for the deadline before")
        if len(short) > 1:
            reasons.append(f"{len(short)} deadlines were missed in all, from {times[0]}")
        if self._started > deadlines[number]:
            reasons.append("the service was down, or the trigger paused, at the time")
        return {
            "deadline": times[-1],
            "deadlines": times,
            "expected": expected,
            "found": found,
            "unreachable": bool(troubles),
            "reason": "; ".join([*reasons, *troubles]),
        }
