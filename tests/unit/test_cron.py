import math
import random
from datetime import UTC, datetime, timedelta

import pytest
from croniter import croniter

from filecue.rules.cron import Cron

# A Friday.
START = datetime(2027, 1, 1, tzinfo=UTC)


def ticks(text, count, start=START):
    cron, when = Cron(text), start.timestamp()
    return [datetime.fromtimestamp(when := cron.after(when, UTC), UTC) for _ in range(count)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30 8 * * *", "01 08:30:00, 02 08:30:00"),
        ("*/20 * * * *", "01 00:20:00, 01 00:40:00, 01 01:00:00"),
        ("5,10-30/15 3 * * *", "01 03:05:00, 01 03:10:00, 01 03:25:00, 02 03:05:00"),
        ("0 23-1 * * *", "01 01:00:00, 01 23:00:00, 02 00:00:00"),
        ("  0\t8  * * * ", "01 08:00:00"),
        ("0 0 1 ? * *", "01 01:00:00, 02 01:00:00"),
        ("10/25 0 8 * * ?", "01 08:00:10, 01 08:00:35, 02 08:00:10"),
        ("@hourly", "01 01:00:00, 01 02:00:00"),
    ],
)
def test_times_of_day(text, expected):
    assert ", ".join(f"{tick:%d %H:%M:%S}" for tick in ticks(text, expected.count(",") + 1)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 8 * * 0", "27-01-03 27-01-10"),
        ("0 8 * * 7", "27-01-03 27-01-10"),
        ("0 8 * * 1", "27-01-04"),
        ("0 0 8 ? * 1", "27-01-03"),
        ("0 0 8 ? * 7", "27-01-02"),
        ("0 0 8 ? * 2-6", "27-01-01 27-01-04"),
        ("0 0 8 * * mon", "27-01-04"),
        ("0 8 * * sat-mon", "27-01-02 27-01-03 27-01-04 27-01-09"),
        ("0 0 8 ? * SAT-MON", "27-01-02 27-01-03 27-01-04 27-01-09"),
        ("0 8 5 * mon", "27-01-04 27-01-05 27-01-11"),
        ("0 8 ? * mon", "27-01-04 27-01-11"),
        ("0 8 31 * *", "27-01-31 27-03-31"),
        ("0 8 29 feb *", "28-02-29 32-02-29"),
        ("0 8 1 nov-jan *", "27-01-01 27-11-01 27-12-01"),
        ("0 0 8 L * ?", "27-01-31 27-02-28"),
        ("0 0 8 L-2 * ?", "27-01-29 27-02-26"),
        ("0 0 8 LW * ?", "27-01-29 27-02-26 27-03-31"),
        ("0 0 8 15W 5,8,9 ?", "27-05-14 27-08-16 27-09-15"),
        ("0 0 8 1W 5 ?", "27-05-03"),
        ("0 0 8 31W * ?", "27-01-29 27-03-31"),
        ("0 0 8 ? * L", "27-01-02 27-01-09"),
        ("0 0 8 ? * 6L", "27-01-29 27-02-26"),
        ("0 8 * * 5L", "27-01-29 27-02-26"),
        ("0 0 8 ? * 6#3", "27-01-15 27-02-19"),
        ("0 8 * * FRI#5", "27-01-29 27-04-30"),
        ("0 0 8 1 1 ? 2029/2", "29-01-01 31-01-01"),
        ("@daily", "27-01-02"),
        ("@midnight", "27-01-02"),
        ("@weekly", "27-01-03"),
        ("@monthly", "27-02-01"),
        ("@yearly", "28-01-01"),
        ("@annually", "28-01-01"),
    ],
)
def test_days(text, expected):
    assert " ".join(f"{tick:%y-%m-%d}" for tick in ticks(text, len(expected.split()))) == expected


def test_a_tick_lies_strictly_after_the_time_given():
    cron, tick = Cron("0 0 * * *"), START.timestamp()
    assert [cron.after(tick + shift, UTC) - tick for shift in (-0.001, 0, 0.001)] == [0, 86400, 86400]


def test_there_is_no_tick_after_the_last_year():
    assert Cron("0 0 8 * * ? 2026").after(START.timestamp(), UTC) == math.inf


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must have five fields"),
        ("* * * *", "must have five fields"),
        ("* * * * * * * *", "must have five fields"),
        ("@reboot", "must have five fields"),
        ("60 * * * *", "no minute"),
        ("H * * * *", "no minute"),
        ("1,,2 * * * *", "no minute"),
        ("0 24 * * *", "no hour"),
        ("0 0 0 * *", "no day of the month"),
        ("0 0 * 13 *", "no month"),
        ("0 8 * * ? *", "no month"),
        ("0 0 * * 8", "no Unix weekday"),
        ("0 0 0 ? * 0", "no Quartz weekday"),
        ("0 0 0 * * ? 1969", "no year"),
        ("*/0 * * * *", "no step that fits"),
        ("*/90 * * * *", "no step that fits"),
        ("0 22-2/2 * * *", "runs backwards"),
        ("0 0 0 * * ? 2030-2028", "runs backwards"),
        ("0 0 W * *", "L and W are written like"),
        ("0 0 1-5W * *", "L and W are written like"),
        ("0 0 L-31 * *", "L and W are written like"),
        ("0 0 * * FRI#6", "L and # are written like"),
        ("0 0 * * L", "L and # are written like"),
        ("0 0 8 1 * MON", "not both"),
        ("0 0 8 * * 1-5", "differ in how they number weekdays"),
        ("0 8 */2 * MON", "crons differ"),
        ("0 8 1 * */2", "crons differ"),
        ("0 0 30 2 *", "no day that exists"),
    ],
)
def test_a_form_that_cannot_be_honoured_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        Cron(text)


def random_field(chance, low, high):
    """croniter has its own reading of ranges that wrap or hold one value, and of `n/step`, so none is made."""

    def part():
        first, last = sorted(chance.sample(range(low, high + 1), 2))
        return chance.choice([f"{first}", f"{last}", f"{first}-{last}", f"{first}-{last}/{chance.randint(2, 4)}"])

    return chance.choice(["*", f"*/{chance.randint(2, 6)}", part(), f"{part()},{part()}"])


@pytest.mark.parametrize("quartz", [False, True])
def test_random_expressions_agree_with_croniter(quartz):
    chance = random.Random(1)
    for _ in range(300):
        second, minute, hour, day, month, weekday = (
            random_field(chance, *bounds) for bounds in ((0, 59), (0, 59), (0, 23), (1, 28), (1, 12), (0, 6))
        )
        day, weekday = chance.choice([(day, "*"), ("*", weekday), ("L", "*"), ("*", f"{chance.randint(1, 6)}#2")])
        theirs = ours = f"{minute} {hour} {day} {month} {weekday}"
        if quartz:
            span, sign, nth = weekday.partition("#")
            renumbered = "".join(
                str(int(char) + 1) if char.isdigit() and span[place - 1 : place] != "/" else char
                for place, char in enumerate(span)
            )
            days = f"{day} {month} ?" if weekday == "*" else f"? {month} {renumbered}{sign}{nth}"
            ours, theirs = f"{second} {minute} {hour} {days}", f"{theirs} {second}"
        start = START + timedelta(seconds=chance.randrange(3 * 365 * 86400))
        peer = croniter(theirs, start)
        assert ticks(ours, 5, start) == [peer.get_next(datetime) for _ in range(5)], (ours, start)
