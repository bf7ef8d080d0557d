"""What can be configured of a trigger's times."""

from contextlib import suppress
from datetime import date, datetime
from functools import cache
from typing import Annotated, TypeGuard
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from filecue.config import fields
from filecue.config.fields import Many, Model, PositiveDuration, Table, Text
from filecue.rules import calendars, localtime, schedules
from filecue.rules.cron import Cron
from filecue.rules.spelling import nearest


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(name: str) -> str:
    # A file system that is blind to case would find what Linux then doesn't.
    if known := _zones().get(name.strip().lower()):
        return known
    by_city = {key.rpartition("/")[2]: zone for key, zone in _zones().items() if not key.startswith("etc/")}
    near = _zones().get(nearest(name, _zones()) or "") if "/" in name else by_city.get(name.lower().replace(" ", "_"))
    way_out = f'did you mean "{near}"?' if near else 'name one like "Europe/Berlin", which knows its summer time'
    raise ValueError(f'no time zone "{name}"; {way_out}')


def _date(value: object) -> date:
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    with suppress(ValueError):
        return date.fromisoformat(str(value).strip())
    raise ValueError("not a date; write it like 2027-12-24")


def _split(value: object) -> object:
    """Variables often hold lists like `DE,XECB`, and neither a code nor a date has a comma of its own."""
    items = fields.as_list(value)
    return value.split(",") if isinstance(value, str) and items == [value] else items


def _holidays(code: str) -> str:
    calendars.holidays_of(code)
    return code


def is_numbered(value: object) -> TypeGuard[dict[str, object]]:
    """Variables give a list's items by number."""
    return isinstance(value, dict) and bool(value) and all(key.isdecimal() for key in value)


def as_windows(value: object) -> object:
    if isinstance(value, str):
        value = fields.from_json(value, '[{"days": "mon-fri", "from": "08:00", "to": "17:00"}]')
    if is_numbered(value):
        return [value[key] for key in sorted(value, key=int)]
    return [value] if isinstance(value, dict) else value


def _cron(value: object) -> Cron:
    return Cron(str(value))


Zone = Annotated[Text, AfterValidator(_zone)]
CronText = Annotated[Cron, PlainValidator(_cron)]
TimeOfDay = Annotated[int, PlainValidator(lambda value: localtime.parse_time(value))]
_End = Annotated[int, PlainValidator(lambda value: localtime.parse_time(value, as_end=True))]
_Days = Annotated[frozenset[int], PlainValidator(localtime.parse_days), BeforeValidator(fields.as_list)]
_Dates = Annotated[tuple[Annotated[date, PlainValidator(_date)], ...], BeforeValidator(_split)]


class Calendar(Model):
    holidays: Annotated[tuple[Annotated[Text, AfterValidator(_holidays)], ...], BeforeValidator(_split)] = Field(
        (),
        description="Days off: of a country (`DE`), a part of one (`DE-BY`) or a market (`XECB`, `XNYS`), as the "
        "[holidays](https://pypi.org/project/holidays/) package has them. Weekends are not among them: "
        "use `days`",
    )
    skip: _Dates = Field((), description="More days off")
    add: _Dates = Field((), description="Days that count, whatever `holidays` and `days` say")

    @property
    def rule(self) -> calendars.Calendar:
        return calendars.Calendar(list(map(calendars.holidays_of, self.holidays)), set(self.skip), set(self.add))


class Window(Model):
    days: _Days = Field(calendars.EVERY_DAY, description='`"mon-fri"`, `"mon,wed,sat-sun"`, or a list')
    start: TimeOfDay = Field(
        0, alias="from", description="When it opens. A window past midnight belongs to the day on which it opens"
    )
    to: _End = Field(
        localtime.DAY, description='When it closes: after that whole minute, or with `"17:00:30"` that second'
    )
    calendar: Table[Calendar] | None = Field(None, description="Replaces the trigger's, for this window")
    every: PositiveDuration | None = Field(
        None,
        description="Passes at this interval from the opening, in place of `poll`. After a longer pass comes the "
        "[adaptive delay](configuration.md#detection), and then one for all that were due",
    )
    always: bool = Field(
        False, description="Keeps `every` and `until_first_success` in force although there are notifications"
    )
    until_first_success: bool = Field(
        False,
        description="No more passes in this window once the jobs have succeeded for something that it found, or for "
        "an empty run. That survives a restart",
    )
    run_empty: bool = Field(
        False,
        description="A scheduled pass that finds nothing to run starts the job all the same: that at the opening, "
        "at start-up and at midnight, and those of `every` and `cron`. The run has no `files`, and its "
        "`event` is `scheduled`. While one waits to begin, no more are added",
    )

    def rule(self, calendar: Calendar | None) -> schedules.Window:
        """`calendar` is the trigger's."""
        return schedules.Window(
            days=self.days,
            start=self.start,
            end=self.to,
            calendar=(self.calendar or calendar or Calendar()).rule,
            every=self.every,
            always=self.always,
            until_first_success=self.until_first_success,
            run_empty=self.run_empty,
        )


class Expect(Model):
    files: int = Field(1, ge=1, description="How many must have come, over all of the trigger's paths")
    by: TimeOfDay | None = Field(None, description="The time of the deadline. Without it, each window's close")
    days: _Days = Field(
        calendars.EVERY_DAY, description="The days that have one. With `by`, the windows' `days` don't limit them"
    )
    calendar: Table[Calendar] | None = Field(None, description="Replaces the trigger's, for the deadline alone")
    on_missed: Many[Text] = Field((), description="A job, or several in order. They start outside the windows too")

    def rule(self, schedule: schedules.Schedule, calendar: Calendar | None) -> schedules.Expectation:
        # A window's close already follows that window's calendar.
        calendar = self.calendar or (calendar if self.by is not None else None) or Calendar()
        return schedules.Expectation(schedule, self.files, self.by, self.days, calendar.rule)


Windows = Annotated[tuple[Table[Window], ...], BeforeValidator(as_windows)]
