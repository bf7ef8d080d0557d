"""Which days count: weekdays, less holidays and skipped dates, plus added ones."""

from collections.abc import Collection, Container, Sequence
from datetime import date
from functools import cache
from typing import NamedTuple

from filecue.rules.spelling import nearest

EVERY_DAY = frozenset(range(7))


@cache
def holidays_of(code: str) -> Container[date]:
    """For a country (`DE`), a part of one (`DE-BY`) or a market (`XECB`). Raises ValueError."""
    import holidays
    from holidays.registry import EntityLoader

    entity, _, part = code.strip().partition("-")
    countries, markets = list(EntityLoader.get_country_codes()), list(EntityLoader.get_financial_codes())
    entity = entity.upper()
    if entity not in countries + markets:
        near = nearest(entity, map(str.lower, countries + markets))
        raise ValueError(
            f'no holiday calendar "{code}"; '
            + (f'did you mean "{near.upper()}"? ' if near else "")
            + 'Name a country like "DE" or "DE-BY", or a market like "XECB" or "XNYS"'
        )
    load = holidays.financial_holidays if entity in markets else holidays.country_holidays
    parts = {each.upper(): each for each in load(entity).subdivisions}
    if part and part.upper() not in parts:
        raise ValueError(f'{entity} has no part "{part}"; it has {", ".join(parts.values()) or "none"}')
    return load(entity, subdiv=parts.get(part.upper()))


class Calendar(NamedTuple):
    holidays: Sequence[Container[date]] = ()
    skip: Collection[date] = ()
    add: Collection[date] = ()

    def counts(self, day: date, weekdays: Container[int] = EVERY_DAY) -> bool:
        if day in self.add:
            return True
        return day.weekday() in weekdays and day not in self.skip and not any(day in each for each in self.holidays)
