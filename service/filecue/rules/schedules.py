"""When a trigger works, and when it makes scheduled passes. Times are wall times."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, date, timedelta, tzinfo
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from filecue.rules import localtime
from filecue.rules.calendars import EVERY_DAY, Calendar
from filecue.rules.cron import Cron
from filecue.rules.localtime import DAY

# How far ahead to look for a day that counts.
_HORIZON_DAYS = 3 * 366
# A clock that is set back by more than this was wrong, so what was done by it says nothing about what is due.
CORRECTION = 3 * 3600.0


class Window(NamedTuple):
    days: frozenset[int] = EVERY_DAY
    # Seconds past midnight. It closes at `end`, which is on the next day unless it is after `start`.
    start: int = 0
    end: int = DAY
    calendar: Calendar = Calendar()
    every: float | None = None
    always: bool = False
    until_first_success: bool = False
    run_empty: bool = False


class Situation(NamedTuple):
    # All of the trigger's sources have notifications.
    notified: bool
    # When the latest firing that has succeeded was made.
    succeeded: float = -math.inf


class Opening(NamedTuple):
    """A window on one day."""

    opens: float
    closes: float
    day: date
    midnight: float
    window: Window

    def keeps_its_pace(self, situation: Situation) -> bool:
        return self.window.always or not situation.notified

    def is_spent(self, situation: Situation) -> bool:
        is_done = self.window.until_first_success and situation.succeeded >= self.opens
        return is_done and self.keeps_its_pace(situation)

    def every(self, situation: Situation) -> float | None:
        return self.window.every if self.keeps_its_pace(situation) else None

    def pass_after(self, when: float, situation: Situation) -> float:
        times = [self.opens, self.midnight]
        if (every := self.every(situation)) and when >= self.opens:
            count = (when - self.opens) // every
            times += [self.opens + (count + more) * every for more in (1, 2)]
        later = min((each for each in times if when < each < self.closes), default=math.inf)
        return math.inf if self.is_spent(situation) else later


class Stance(NamedTuple):
    """What a schedule asks for at one moment."""

    is_open: bool
    # Passes come by `poll`.
    polls: bool
    # A scheduled pass is due, and whether it starts the job even with no files.
    is_due: bool = False
    run_empty: bool = False
    # The interval, if only `every` asks for that pass.
    pace: float | None = None


def days_from(when: float, zone: tzinfo) -> Iterator[date]:
    """From the day before, whose window may not have closed."""
    today = localtime.day_of(when, zone)
    return (today + timedelta(days=number) for number in range(-1, _HORIZON_DAYS))


class Schedule(NamedTuple):
    zone: tzinfo = UTC
    # With none, it is always open.
    windows: Sequence[Window] = ()
    cron: Cron | None = None

    def is_open(self, when: float) -> bool:
        return not self.windows or bool(self.open_at(when))

    def open_at(self, when: float) -> list[Opening]:
        today = localtime.day_of(when, self.zone)
        openings = (*self.on_day(today - timedelta(days=1)), *self.on_day(today))
        return [each for each in openings if each.opens <= when < each.closes]

    def next_opening(self, when: float) -> float:
        return next((each.opens for each in self.openings(when) if each.opens > when), math.inf)

    def openings(self, when: float) -> Iterator[Opening]:
        """Those that have not closed by then, in the order in which they open."""
        for day in days_from(when, self.zone) if self.windows else ():
            yield from (each for each in self.on_day(day) if each.closes > when)

    def on_day(self, day: date) -> list[Opening]:
        found = []
        for window in (window for window in self.windows if window.calendar.counts(day, window.days)):
            end = window.end if window.end > window.start else window.end + DAY
            opens, closes, midnight = (localtime.on_day(day, each, self.zone) for each in (window.start, end, DAY))
            # One that a clock change skips opens after it, for as long as ever.
            found.append(
                Opening(opens, closes if closes > opens else opens + end - window.start, day, midnight, window)
            )
        return sorted(found, key=lambda opening: opening.opens)

    def stance(self, since: float, when: float, situation: Situation) -> Stance:
        """All scheduled passes up to `since` have been made. Those from then to `when` become one."""
        openings = self.open_at(when)
        if self.windows and not openings:
            return Stance(is_open=False, polls=False)
        active = [each for each in openings if not each.is_spent(situation)]
        if self.cron:
            is_due = (bool(active) or not openings) and self.pass_after(since, situation) <= when
            return Stance(True, False, is_due, is_due and any(each.window.run_empty for each in active))
        due = [each for each in active if each.pass_after(since, situation) <= when]
        polls = not openings or any(not each.every(situation) for each in active)
        pace = min((each.every(situation) or 0 if each.opens <= since else 0 for each in due), default=0)
        return Stance(True, polls, bool(due), any(each.window.run_empty for each in due), pace or None)

    def pass_after(self, when: float, situation: Situation) -> float:
        """The next scheduled pass, or infinity."""
        if self.cron:
            return self._tick_after(when, self.cron, situation)
        best = math.inf
        for opening in self.openings(when):
            if opening.opens >= best:
                break
            best = min(best, opening.pass_after(when, situation))
        return best

    def _tick_after(self, when: float, cron: Cron, situation: Situation) -> float:
        horizon = when + 30 * 366 * DAY
        while (tick := cron.after(when, self.zone)) < math.inf:
            if not self.windows or any(not each.is_spent(situation) for each in self.open_at(tick)):
                return tick
            when = self.next_opening(tick) - 0.5
            if when > horizon:
                break
        return math.inf

    def next_edge(self, when: float) -> float:
        """When a window next opens or closes."""
        return min([self.next_opening(when), *(each.closes for each in self.open_at(when))])

    def passes(self, when: float, situation: Situation) -> Iterator[float]:
        while (when := self.pass_after(when, situation)) < math.inf:
            yield when


class Period(NamedTuple):
    """The files that came between two deadlines."""

    found: int
    # Those that made up for the deadline before, and so aren't among the found.
    late: int
    # How many may come late in the next.
    lacked: int


class Expectation(NamedTuple):
    """So many files by each deadline."""

    schedule: Schedule
    files: int = 1
    # Seconds past midnight; None is each window's close.
    by: int | None = None
    days: frozenset[int] = EVERY_DAY
    calendar: Calendar = Calendar()

    def deadlines(self, when: float) -> Iterator[float]:
        """Those after `when`, in order."""
        return (each for each, _ in groupby(self._deadlines(when)) if each > when)

    def deadline_after(self, when: float) -> float:
        return next(self.deadlines(when), math.inf)

    def deadline_before(self, when: float) -> float:
        """0 if there was none for a year."""
        return next((passed[-1] for days in (8, 400) if (passed := self.passed(when - days * 86400, when))), 0.0)

    def passed(self, since: float, when: float) -> list[float]:
        return list(takewhile(lambda deadline: deadline <= when, self.deadlines(since)))

    def late_until(self, deadline: float) -> float:
        """Up to then, a file is rather late for this deadline than early for the next."""
        halfway = (deadline + self.deadline_after(deadline)) / 2
        return halfway if self.by is not None else min(halfway, self.schedule.next_opening(deadline - 0.5))

    def periods(self, cutoffs: Sequence[float], since: float, lacked: int, arrivals: Sequence[float]) -> list[Period]:
        """They end at `cutoffs`. The one before them ended at `since`, and lacked so many files."""
        times, periods, first = sorted(arrivals), [], 0
        for begin, end in pairwise([since, *cutoffs]):
            last = bisect_right(times, end)
            late = min(lacked, bisect_right(times, self.late_until(begin), first, last) - first) if lacked else 0
            # Late files count here, or a sender that is always very early would never be in time again.
            lacked = max(self.files - (last - first), 0)
            periods.append(Period(last - first - late, late, lacked))
            first = last
        return periods

    def _deadlines(self, when: float) -> Iterator[float]:
        zone, closes = self.schedule.zone, list[float]()
        for day in days_from(when, zone):
            # A window that opens later may close sooner.
            while closes and closes[0] <= localtime.on_day(day, 0, zone):
                yield heapq.heappop(closes)
            if not self.calendar.counts(day, self.days):
                continue
            if self.by is not None:
                yield localtime.on_day(day, self.by, zone)
                continue
            for opening in self.schedule.on_day(day):
                heapq.heappush(closes, opening.closes)
