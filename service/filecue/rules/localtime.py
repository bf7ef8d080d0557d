"""Local times, also those that a clock change skips or repeats. An instant is seconds since the epoch."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

DAY = 86400
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def instant(local: datetime, zone: tzinfo) -> float:
    """When the clock first shows this naive time or, if it skips it, when it has."""
    first, second = both_instants(local, zone)
    if first <= second:
        return first
    before, after = int(second), int(first)
    while after - before > 1:
        middle = (before + after) // 2
        before, after = (before, middle) if local_time(middle, zone) > local else (middle, after)
    return float(after)


def both_instants(local: datetime, zone: tzinfo) -> tuple[float, float]:
    """Equal for most times, in order for one that is repeated, and the wrong way round for one that is skipped."""
    return local.replace(tzinfo=zone, fold=0).timestamp(), local.replace(tzinfo=zone, fold=1).timestamp()


def local_time(when: float, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(when, zone).replace(tzinfo=None, fold=0)


def day_of(when: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(when, zone).date()


def on_day(day: date, seconds: int, zone: tzinfo) -> float:
    """The instant at which the clock shows so many seconds past that day's midnight."""
    return instant(datetime.combine(day, time()) + timedelta(seconds=seconds), zone)


def show(when: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(when, zone).isoformat(timespec="seconds")


def parse_time(value: object, *, as_end: bool = False) -> int:
    """Seconds past midnight. An end lies after the whole minute, or second, that it names."""
    text = f"{value:%H:%M:%S}".removesuffix(":00") if isinstance(value, time) else value
    match = re.fullmatch(r"\s*([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?\s*", text) if isinstance(text, str) else None
    if as_end and text == "24:00":
        return DAY
    if not match:
        raise ValueError('not a time of day; write it like "09:00" or "17:30", on the 24-hour clock')
    hours, minutes, seconds = match.groups()
    length = (1 if seconds else 60) if as_end else 0
    return int(hours) * 3600 + int(minutes) * 60 + int(seconds or 0) + length


def parse_days(words: list[object]) -> frozenset[int]:
    """Weekdays, with Monday as 0, from the likes of `mon-fri` and `sat,sun`."""
    days: set[int] = set()
    for part in (part for word in words for part in str(word).split(",")):
        ends = [_weekday(name) for name in part.split("-", 1)]
        days.update((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    if not days:
        raise ValueError("can't be empty")
    return frozenset(days)


def _weekday(name: str) -> int:
    word = name.strip().lower()
    for number, full in enumerate(WEEKDAYS):
        if len(word) >= 3 and full.startswith(word):
            return number
    raise ValueError(f'"{name.strip()}" is no day; write days like "mon-fri" or "mon,wed,sat-sun"')
