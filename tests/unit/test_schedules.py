import math
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest

from filecue.rules import localtime
from filecue.rules.calendars import Calendar, holidays_of
from filecue.rules.cron import Cron
from filecue.rules.schedules import Expectation, Schedule, Situation, Stance, Window

POLLED, NOTIFIED = Situation(notified=False), Situation(notified=True)
BERLIN = ZoneInfo("Europe/Berlin")
WEEKDAYS = frozenset(range(5))
YEAR = [date(2027, 1, 1) + timedelta(days=number) for number in range(365)]
# Between them, these lie before, inside and at both ends of each zone's gap and repeated time.
TIMES = ["00:00", "01:00", "01:30", "01:45", "02:00", "02:15", "02:30", "03:00", "23:59"]

in_each_zone = pytest.mark.parametrize(
    "zone", [BERLIN, ZoneInfo("America/New_York"), ZoneInfo("Australia/Lord_Howe")], ids=str
)


def at(text, zone=UTC):
    """In 2027, in which 4 January is a Monday."""
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=zone).timestamp()


def window(start="00:00", to="23:59", **keys):
    return Window(start=localtime.parse_time(start), end=localtime.parse_time(to, as_end=True), **keys)


def first(count, times, zone=UTC):
    return [f"{datetime.fromtimestamp(each, zone):%m-%d %H:%M}" for each in islice(times, count)]


def over_the_year(times_after, zone):
    end = at("12-31 23:59:59", zone)
    return list(takewhile(lambda each: each <= end, times_after(at("01-01", zone) - 1)))


def first_shown(day, text, zone):
    """The first minute at which that day's clock shows this time or a later one, found by watching it."""
    wanted = datetime.fromisoformat(f"{day} {text}")
    when = wanted.replace(tzinfo=zone).timestamp()
    if zone.utcoffset(wanted - timedelta(hours=3)) != zone.utcoffset(wanted + timedelta(hours=3)):
        when -= 3 * 3600
        while datetime.fromtimestamp(when, zone).replace(tzinfo=None) < wanted:
            when += 60
    return when


@in_each_zone
@pytest.mark.parametrize("text", TIMES)
def test_a_fixed_time_comes_once_on_each_day_of_the_year(zone, text):
    seconds, expected = localtime.parse_time(text), [first_shown(day, text, zone) for day in YEAR]
    ticking, opening = Schedule(zone, cron=Cron.daily(seconds)), Schedule(zone, [window(text, text)])
    assert over_the_year(lambda when: ticking.passes(when, POLLED), zone) == expected
    assert over_the_year(lambda when: opening.passes(when, POLLED), zone) == expected
    assert over_the_year(Expectation(Schedule(zone), by=seconds).deadlines, zone) == expected
    assert all(map(opening.is_open, expected))


@in_each_zone
@pytest.mark.parametrize("text", TIMES[1:-1])
def test_a_fixed_time_is_due_once_on_the_day_of_a_change_whenever_it_is_asked(zone, text):
    schedule = Schedule(zone, cron=Cron.daily(localtime.parse_time(text)))
    midnights = [at(f"{day:%m-%d}", zone) for day in YEAR]
    changes = [(start, end) for start, end in pairwise(midnights) if end - start != 86400]
    assert len(changes) == 2
    for start, end in changes:
        looks = pairwise(range(int(start), int(end), 420))
        assert sum(schedule.stance(since, when, POLLED).is_due for since, when in looks) == 1


@in_each_zone
@pytest.mark.parametrize("keys", [{"cron": Cron("*/30 * * * *")}, {"windows": [window(every=1800)]}], ids=list)
def test_an_interval_keeps_its_length_through_the_year(zone, keys):
    times = over_the_year(lambda when: Schedule(zone, **keys).passes(when, POLLED), zone)
    assert {later - earlier for earlier, later in pairwise(times)} == {1800}


@in_each_zone
def test_an_all_day_window_is_open_for_a_file_at_23_59_30_and_leaves_no_gap(zone):
    schedule = Schedule(zone, [window()])
    assert all(schedule.is_open(at(f"{day:%m-%d} 23:59:30", zone)) for day in YEAR)
    assert all(one.closes == two.opens for (one,), (two,) in pairwise(map(schedule.on_day, YEAR)))


@pytest.mark.parametrize(
    ("to", "last", "closed"), [("17:00", "17:00:59.999", "17:01"), ("17:00:30", "17:00:30.999", "17:00:31")]
)
def test_a_window_includes_the_whole_minute_or_second_of_its_end(to, last, closed):
    schedule = Schedule(UTC, [window("08:00", to)])
    is_open = [schedule.is_open(at(f"01-04 {text}")) for text in ("07:59:59.999", "08:00", last, closed)]
    assert is_open == [False, True, True, False]


def test_a_window_past_midnight_belongs_to_the_day_on_which_it_opens():
    schedule = Schedule(UTC, [window("20:00", "04:00", days=WEEKDAYS)])
    assert not schedule.is_open(at("01-04 02:00"))
    assert schedule.is_open(at("01-09 02:00"))
    assert first(3, schedule.passes(at("01-08 12:00"), POLLED)) == ["01-08 20:00", "01-09 00:00", "01-11 20:00"]


def test_any_open_window_is_enough_and_each_has_its_edges():
    schedule = Schedule(UTC, [window("10:00", "13:59"), window("08:00", "11:59")])
    assert schedule.is_open(at("01-04 13:00"))
    edges = [schedule.next_edge(at(f"01-04 {hour:02}:00")) for hour in (7, 8, 10, 12, 14)]
    assert first(5, edges) == ["01-04 08:00", "01-04 10:00", "01-04 12:00", "01-04 14:00", "01-05 08:00"]


@pytest.mark.parametrize(
    ("always", "situation", "following", "polls"),
    [
        (False, POLLED, "01-04 08:15", False),
        (False, NOTIFIED, "01-05 08:00", True),
        (True, NOTIFIED, "01-04 08:15", False),
    ],
)
def test_notifications_put_every_out_of_force_unless_always(always, situation, following, polls):
    schedule, when = Schedule(UTC, [window("08:00", "17:00", every=900, always=always)]), at("01-04 08:00")
    assert first(1, schedule.passes(when, situation)) == [following]
    assert schedule.stance(when, when, situation) == Stance(is_open=True, polls=polls)


@pytest.mark.parametrize(
    ("always", "notified", "succeeded", "polls"),
    [
        (False, False, "01-04 08:30", False),
        (False, False, "01-03 08:30", True),
        (False, True, "01-04 08:30", True),
        (True, True, "01-04 08:30", False),
    ],
)
def test_a_success_spends_only_its_own_window(always, notified, succeeded, polls):
    schedule = Schedule(UTC, [window("08:00", "17:00", until_first_success=True, always=always)])
    when = at("01-04 09:00")
    assert schedule.stance(when, when, Situation(notified, at(succeeded))) == Stance(is_open=True, polls=polls)


def test_only_the_ticks_inside_a_window_count():
    schedule = Schedule(UTC, [window("08:00", "09:00", days=WEEKDAYS)], Cron("0 * * * *"))
    assert first(3, schedule.passes(at("01-08 00:00"), POLLED)) == ["01-08 08:00", "01-08 09:00", "01-11 08:00"]


def test_a_schedule_whose_ticks_never_meet_a_window_has_no_pass():
    assert Schedule(UTC, [window(days={0})], Cron("0 8 * * sun")).pass_after(at("01-01"), POLLED) == math.inf


@pytest.mark.parametrize(
    ("code", "day", "counts"),
    [
        ("DE", date(2027, 1, 6), True),
        ("de-by", date(2027, 1, 6), False),
        ("XECB", date(2027, 3, 26), False),
        ("XECB", date(2027, 5, 6), True),
        ("XNYS", date(2027, 11, 25), False),
        ("XNYS", date(2027, 1, 9), True),
    ],
)
def test_holidays_are_those_of_a_country_a_part_or_a_market_and_no_weekends(code, day, counts):
    assert Calendar([holidays_of(code)]).counts(day) is counts


def test_skip_takes_a_day_away_and_add_overrides_holidays_and_weekdays():
    calendar = Calendar([holidays_of("XECB")], skip={date(2027, 3, 25)}, add={date(2027, 3, 27), date(2027, 3, 29)})
    passes = Schedule(UTC, [window(days=WEEKDAYS, calendar=calendar)]).passes(at("03-23 12:00"), POLLED)
    assert first(4, passes) == ["03-24 00:00", "03-27 00:00", "03-29 00:00", "03-30 00:00"]


def test_deadlines_fall_on_business_days():
    expectation = Expectation(Schedule(BERLIN), by=9 * 3600, days=WEEKDAYS, calendar=Calendar([holidays_of("XECB")]))
    passed = expectation.passed(at("03-24 09:00", BERLIN), at("03-31 09:00", BERLIN))
    assert first(9, passed, BERLIN) == ["03-25 09:00", "03-30 09:00", "03-31 09:00"]


def test_without_a_time_each_close_is_one_deadline_in_order():
    windows = [window("20:00", "03:59"), window("01:00", "01:59"), window("01:30", "01:59")]
    deadlines = Expectation(Schedule(UTC, windows)).deadlines(at("01-04 00:00"))
    assert first(4, deadlines) == ["01-04 02:00", "01-04 04:00", "01-05 02:00", "01-05 04:00"]


def test_an_arrival_counts_for_the_first_deadline_that_it_does_not_miss():
    periods = Expectation(Schedule(), files=2, by=0).periods([10, 20, 30], 0, 0, [5, 10, 10.5, 31])
    assert [period.found for period in periods] == [2, 1, 0]
