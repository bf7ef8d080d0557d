"""Cron expressions: five fields as Unix has them, or six or seven as Quartz does."""

import math
import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from filecue.rules import localtime

_DayTest = Callable[[date], bool]

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    # The first stands for `low`.
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        if text in self.words:
            return self.low + self.words.index(text)
        if not (re.fullmatch("[0-9]{1,4}", text) and self.low <= int(text) <= self.high):
            words = f" or {self.words[0]} to {self.words[-1]}" if self.words else ""
            raise ValueError(f'"{text}" is no {self.name}; they go from {self.low} to {self.high}{words}')
        return int(text)

    def numbers(self, text: str) -> list[int]:
        return sorted({number for part in text.split(",") for number in self._range(part)})

    def _range(self, text: str) -> list[int]:
        span, slash, step = text.partition("/")
        start, dash, end = span.partition("-")
        first = self.low if span == "*" else self.number(start)
        last = self.number(end) if dash else self.high if span == "*" or slash else first
        if slash and not (re.fullmatch("[0-9]{1,4}", step) and 1 <= int(step) <= self.high - self.low + 1):
            raise ValueError(f'"{text}" has no step that fits the {self.name} field; for other intervals, use every')
        if first <= last:
            return list(range(first, last + 1, int(step or 1)))
        if slash or self.name == "year":
            raise ValueError(f'"{text}" runs backwards; write it as two ranges, or as a list')
        return [*range(first, self.high + 1), *range(self.low, last + 1)]


_SECOND, _MINUTE, _HOUR = _Field("second", 0, 59), _Field("minute", 0, 59), _Field("hour", 0, 23)
_DAY, _MONTH, _YEAR = _Field("day of the month", 1, 31), _Field("month", 1, 12, _MONTHS), _Field("year", 1970, 2199)
# Both count from Sunday. Unix has it twice.
_UNIX_WEEKDAY, _QUARTZ_WEEKDAY = _Field("Unix weekday", 0, 7, _WEEKDAYS), _Field("Quartz weekday", 1, 7, _WEEKDAYS)


def _last_day(day: date) -> int:
    return monthrange(day.year, day.month)[1]


def _nearest_weekday(day: date, wanted: int) -> int | None:
    """The day from Monday to Friday that is nearest to the `wanted` day of this month, within the month."""
    if wanted > _last_day(day):
        return None
    shift = {5: 2 if wanted == 1 else -1, 6: -2 if wanted == _last_day(day) else 1}
    return wanted + shift.get(day.replace(day=wanted).weekday(), 0)


def _day_of_month(text: str) -> _DayTest:
    if text == "LW":
        return lambda day: day.day == _nearest_weekday(day, _last_day(day))
    if last := re.fullmatch(r"L(?:-([0-9]|[12][0-9]|30))?", text):
        return lambda day: day.day == _last_day(day) - int(last[1] or 0)
    if near := re.fullmatch(r"([0-9]+)W", text):
        wanted = _DAY.number(near[1])
        return lambda day: day.day == _nearest_weekday(day, wanted)
    if "L" in text or "W" in text:
        raise ValueError(f'"{text}" is no day of the month; L and W are written like L, L-2, LW and 15W')
    numbers = _DAY.numbers(text)
    return lambda day: day.day in numbers


def _day_of_week(text: str, field: _Field) -> _DayTest:
    if text == "L" and field is _QUARTZ_WEEKDAY:
        text = "SAT"
    special = re.fullmatch(r"(\w+?)(?:L|#([1-5]))", text)
    if not special and ("#" in text or "L" in text):
        raise ValueError(f'"{text}" is no weekday; L and # are written like FRIL and FRI#3, up to #5')
    # As `date.weekday` counts.
    weekdays = {
        (number - field.low - 1) % 7 for number in ([field.number(special[1])] if special else field.numbers(text))
    }
    if special and special[2]:
        return lambda day: day.weekday() in weekdays and (day.day + 6) // 7 == int(special[2])
    if special:
        return lambda day: day.weekday() in weekdays and day.day + 7 > _last_day(day)
    return lambda day: day.weekday() in weekdays


def _day_tests(days: str, weekdays: str, *, quartz: bool) -> list[_DayTest]:
    """A day is taken if any of these says so, or if there are none."""
    by_day, by_weekday = days not in ("*", "?"), weekdays not in ("*", "?")
    if quartz and by_day and by_weekday:
        raise ValueError('Quartz takes a day of the month or a weekday, not both; write "?" for one of them')
    if quartz and by_weekday and days != "?" and re.search(r"(?<![#/0-9])[0-9]", weekdays):
        raise ValueError(
            'six-field forms differ in how they number weekdays; write names like MON-FRI, or "?" for the day '
            "of the month to count as Quartz does, with Sunday as 1"
        )
    if by_day and by_weekday and "*" in days + weekdays:
        raise ValueError('crons differ on what "*/n" means beside both a day and a weekday; list the days')
    field = _QUARTZ_WEEKDAY if quartz else _UNIX_WEEKDAY
    return [
        *(_day_of_month(part) for part in days.split(",") if by_day),
        *(_day_of_week(part, field) for part in weekdays.split(",") if by_weekday),
    ]


class Cron:
    def __init__(self, text: str) -> None:
        """Raises ValueError with the cause."""
        fields = _MACROS.get(text.strip().lower(), text).upper().split()
        if len(fields) not in (5, 6, 7):
            raise ValueError(
                'must have five fields (Unix: "30 8 * * mon-fri"), or six or seven (Quartz: "0 30 8 ? * MON-FRI")'
            )
        self._fields, quartz = fields, len(fields) > 5
        seconds, minutes, hours, days, months, weekdays, *years = fields if quartz else ["0", *fields]
        self._clock = _HOUR.numbers(hours), _MINUTE.numbers(minutes), _SECOND.numbers(seconds)
        self._months = _MONTH.numbers(months)
        self._years = _YEAR.numbers(years[0]) if years else range(_YEAR.low, _YEAR.high + 1)
        self._day_tests = _day_tests(days, weekdays, quartz=quartz)
        if not any(self._days_from(date(_YEAR.low, 1, 1))):
            raise ValueError("names no day that exists")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cron) and self._fields == other._fields

    @classmethod
    def daily(cls, seconds: int) -> "Cron":
        return cls(f"{seconds % 60} {seconds // 60 % 60} {seconds // 3600} * * ?")

    def after(self, when: float, zone: tzinfo) -> float:
        """The next tick, or infinity.

        A time that a clock change skips ticks when it has been skipped. One that it repeats ticks once, unless the
        expression names every hour, and so means an interval.
        """
        local = localtime.local_time(math.floor(when), zone)
        first, second = localtime.both_instants(local, zone)
        every_hour = len(self._clock[0]) == 24
        # Inside a repeated hour, earlier local times are still to come.
        start = local - timedelta(seconds=second - first) if every_hour else local
        best = math.inf
        for tick in self._ticks_after(start):
            instant = localtime.instant(tick, zone)
            again = max(localtime.both_instants(tick, zone)[1], instant) if every_hour else instant
            if instant > when:
                return min(best, instant)
            if again > when:
                best = min(best, again)
        return best

    def _ticks_after(self, local: datetime) -> Iterator[datetime]:
        hours, minutes, seconds = self._clock
        for day in self._days_from(local.date()):
            floor = (local.hour, local.minute, local.second + 1) if day == local.date() else (0, 0, 0)
            for hour in hours[bisect_left(hours, floor[0]) :]:
                for minute in minutes[bisect_left(minutes, floor[1]) if hour == floor[0] else 0 :]:
                    for second in seconds[bisect_left(seconds, floor[2]) if (hour, minute) == floor[:2] else 0 :]:
                        yield datetime.combine(day, time(hour, minute, second))

    def _days_from(self, first: date) -> Iterator[date]:
        for year in self._years[bisect_left(self._years, first.year) :]:
            for month in (month for month in self._months if (year, month) >= (first.year, first.month)):
                start = first.day if (year, month) == (first.year, first.month) else 1
                for number in range(start, monthrange(year, month)[1] + 1):
                    day = date(year, month, number)
                    if not self._day_tests or any(test(day) for test in self._day_tests):
                        yield day
