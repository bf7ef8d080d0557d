"""Windows and deadlines on the real clock."""

import json
import math
import shutil
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.support.service import HOLD, Filecue, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "bank-statement"


@pytest.fixture
def zone():
    """One in which it is about noon, so that the day doesn't change under a test."""
    return ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 12:+}")


def clock(when, zone):
    return f"{datetime.fromtimestamp(when, zone):%H:%M:%S}"


@pytest.fixture
def before_an_edge(tmp_path):
    """Has `prepare(filecue, edge)` done before the wall time `edge`, and returns the two.

    If the machine is too slow for that, it begins again with a later edge.
    """

    def arrange(prepare):
        for lead in (2, 8, 40):
            (home := tmp_path / f"lead{lead}").mkdir()
            filecue, edge = Filecue(home), math.ceil(time.time()) + lead
            stack.callback(filecue.close)
            prepare(filecue, edge)
            if time.time() < edge:
                return filecue, edge
            filecue.kill()
        pytest.fail("the service takes too long to start")

    with ExitStack() as stack:
        yield arrange


def expecting(filecue, edge, zone):
    jobs = {"j": filecue.recorder(), "alarm": filecue.recorder()}
    filecue.configure(top={"jobs": jobs}, timezone=zone.key, expect={"by": clock(edge, zone), "on_missed": "alarm"})
    filecue.start().wait_log("pass_ended")


def test_at_the_close_a_run_that_has_begun_finishes_and_a_queued_one_waits_for_the_next_window(before_an_edge, zone):
    def prepare(filecue, edge):
        windows = [{"from": "06:00", "to": clock(edge - 1, zone)}, {"from": clock(edge + 2, zone), "to": "18:00"}]
        job = filecue.recorder(HOLD, args=["{{ now.timestamp() }}"])
        filecue.configure(job, timezone=zone.key, windows=windows, order="name").deliver("a", "b")
        filecue.start()
        wait_for(lambda: filecue.attempts() or time.time() > edge)

    filecue, edge = before_an_edge(prepare)
    wait_for(lambda: time.time() > edge, 60)
    filecue.deliver("c")
    filecue.release()
    filecue.wait_log("run_succeeded", 3)
    began = [(each["files"][0]["relative"], float(each["argv"][0])) for each in filecue.attempts()]
    assert [name for name, _ in began] == ["a", "b", "c"]
    assert began[0][1] < edge
    assert began[1][1] >= edge + 2


def test_a_missed_deadline_starts_on_missed_and_shows_in_the_metrics_and_a_late_file_runs(before_an_edge, zone):
    filecue, edge = before_an_edge(lambda filecue, edge: expecting(filecue, edge, zone))
    (alarm,) = filecue.wait_attempts(1, timeout=60)
    assert (alarm["job"], alarm["event"], alarm["files"]) == ("alarm", "missed", [])
    assert datetime.fromisoformat(alarm["missed"]["deadline"]).timestamp() == edge
    filecue.deliver("late")
    wait_for(lambda: filecue.seen() == [("created", "late", "late")])
    assert len(filecue.log("run_missed")) == 1
    assert filecue.metric("deadlines_missed_total", trigger="t") == 1
    assert filecue.metric("runs_total", job="j", outcome="missed") == 1


def test_a_deadline_during_downtime_is_reported_once_and_fails_that_run_of_once(before_an_edge, zone):
    def prepare(filecue, edge):
        expecting(filecue, edge, zone)
        filecue.kill()

    filecue, edge = before_an_edge(prepare)
    wait_for(lambda: time.time() > edge + 0.1, 60)
    filecue.deliver("late")
    assert [filecue.once(), filecue.once()] == [1, 0]
    assert sorted(each["job"] for each in filecue.attempts()) == ["alarm", "j"]
    (missed,) = filecue.log("run_missed")
    assert "the service was down" in missed["reason"]


def test_check_prints_five_times_in_the_triggers_zone(filecue):
    filecue.configure(timezone="Asia/Kathmandu", cron="30 8 * * mon", expect={"by": "09:00", "days": "fri"})
    lines = [line.strip() for line in filecue.cli("check", "--config", filecue.config).stdout.splitlines()]
    for title, day, ending in (("passes", "Mon", " 08:30:00+05:45"), ("deadlines", "Fri", " 09:00:00+05:45")):
        *times, following = lines[lines.index(f"next {title} (Asia/Kathmandu):") + 1 :][:6]
        assert all(line.startswith(day) and line.endswith(ending) for line in times)
        assert not following.startswith(day)
        first, *later = (datetime.fromisoformat(line[4:]) for line in times)
        assert later == [first + timedelta(weeks=number) for number in range(1, 5)]
        assert -120 < first.timestamp() - time.time() <= 7 * 86400


def test_once_keeps_to_windows_and_not_to_cron(filecue, zone):
    filecue.configure(timezone=zone.key, windows={"from": "20:00", "to": "21:00"}).deliver("a")
    assert (filecue.once(), filecue.seen()) == (0, [])
    filecue.configure(timezone=zone.key, windows={"from": "06:00", "to": "21:00"}, cron="0 20 * * *")
    assert (filecue.once(), filecue.seen()) == (0, [("created", "a", "a")])


def as_the_example(filecue, zone):
    shutil.copy(EXAMPLE / "filecue.toml", filecue.config)
    (filecue.home / "inbox").mkdir()
    filecue.env |= {"FILECUE_LISTEN": "127.0.0.1:0", "FILECUE_TRIGGERS__STATEMENT__TIMEZONE": zone.key}


@pytest.mark.each_store
def test_the_example_books_todays_statement_and_has_deadlines_on_business_days(filecue, zone):
    as_the_example(filecue, zone)
    name = f"statement_{datetime.now(zone):%Y%m%d}.csv"
    (filecue.home / "inbox" / name).write_text("DE02,100.00\n")
    (filecue.home / "inbox" / "statement_20200102.csv").write_text("old\n")
    assert filecue.once() == 0
    assert (filecue.home / "booked.log").read_text() == "DE02,100.00\n"
    assert (filecue.home / "done" / name).exists()
    (source,) = json.loads(filecue.cli("check", "--json", "--config", filecue.config).stdout)["sources"]
    deadlines = list(map(datetime.fromisoformat, source["next_deadlines"]))
    assert [(each.hour, each.weekday() < 5) for each in deadlines] == [(9, True)] * 5


def test_the_example_raises_its_alarm(before_an_edge, zone):
    def prepare(filecue, edge):
        as_the_example(filecue, zone)
        filecue.env["FILECUE_TRIGGERS__STATEMENT__EXPECT__BY"] = clock(edge, zone)
        filecue.env["FILECUE_TRIGGERS__STATEMENT__EXPECT__CALENDAR__ADD"] = f"{datetime.now(zone):%Y-%m-%d}"
        filecue.start().wait_log("pass_ended")

    filecue, _ = before_an_edge(prepare)
    filecue.wait_log("run_succeeded", timeout=60)
    assert (filecue.home / "alarms.log").read_text().startswith("No statement: 0 of 1 expected file had come by")
