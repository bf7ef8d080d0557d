from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from filecue.rules import dated
from filecue.rules.dated import DatedSelection, Dates, View
from filecue.rules.selection import Spec

BERLIN = ZoneInfo("Europe/Berlin")
DAY = "{{ now.strftime('%m%d') }}"


def at(text, zone=UTC):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=zone).timestamp()


def selection(path="/in", patterns=("*",), exclude=(), days=("01-04",), targets=()):
    dates = Dates(path, patterns, exclude, UTC)
    made = DatedSelection(dates, Spec(depth=0), (), targets, at(days[0]))
    made.turn_to([dates.view(at(day)) for day in days])
    return made


@pytest.mark.parametrize(
    ("path", "root"), [("/in", "/in"), (f"/in/{DAY}", "/in"), (f"/in/day_{DAY}/new", "/in"), (f"/{DAY}", "/")]
)
def test_the_source_is_the_folder_above_the_first_placeholder(path, root):
    assert dated.root_of(path) == root


def test_a_view_has_the_date_of_its_zone():
    dates = Dates(f"/in/{DAY}/new", [f"a_{DAY}"], ["{{ (now - timedelta(days=1)).day }}"], BERLIN)
    assert dates.view(at("01-04 23:30")) == View("0105/new", ("a_0105",), ("4",))


@pytest.mark.parametrize(
    ("pattern", "zone", "change"),
    [
        (DAY, BERLIN, "03-29 00:00"),
        ("{{ now.hour }}", ZoneInfo("Asia/Kathmandu"), "03-28 02:00"),
        ("{{ now.strftime('%H%M') }}", BERLIN, "03-28 01:51"),
        ("{{ (now - timedelta(hours=6)).day }}", UTC, "03-28 06:00"),
    ],
)
def test_a_step_falls_on_each_change_of_the_view(pattern, zone, change):
    dates, start = Dates("/in", [pattern], [], zone), at("03-28 01:50:30", zone)
    steps = dates.steps(start, start + 2 * 86400)
    assert next(step for step in steps if dates.view(step) != dates.view(start)) == at(change, zone)


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"])
def test_the_steps_of_a_year_meet_each_day_once(name):
    zone = ZoneInfo(name)
    dates = Dates("/in", ["{{ now.strftime('%j') }}"], [], zone)
    steps = dates.steps(at("01-01 12:00", zone), at("12-31 00:00", zone))
    assert [int(dates.view(step).patterns[0]) for step in steps] == list(range(1, 366))


def test_catching_up_is_bounded_and_ends_at_the_present():
    steps = list(Dates("/in", ["{{ now.minute }}"], [], UTC).steps(0, at("01-04")))
    assert (len(steps), steps[-1]) == (dated.MOST_STEPS + 1, at("01-04"))


def test_after_the_clock_is_set_back_the_only_step_is_the_present():
    assert list(Dates("/in", [DAY], [], UTC).steps(at("01-09"), at("01-04"))) == [at("01-04")]


def test_a_selection_wants_what_any_of_its_views_does():
    both = selection(patterns=[f"a_{DAY}"], days=["01-04", "01-05"])
    found = ["a_0103", "a_0104", "a_0105"]
    assert [both.wants(name) for name in found] == list(map(bool, both.mask("", found))) == [False, True, True]
    assert list(filter(both.only(both.views[0]), found)) == ["a_0104"]


def test_only_the_present_views_exclusions_hold():
    both = selection(exclude=[f"log_{DAY}"], days=["01-04", "01-05"])
    assert (both.wants("log_0104"), both.wants("log_0105")) == (True, False)


def test_only_the_way_to_a_dated_folder_is_entered_and_only_its_files_count():
    today = selection("/in/{{ now.strftime('%m/%d') }}", ["*.csv"])
    assert list(filter(today.enters, ["", "01", "02", "01/03", "01/04", "01/04/sub"])) == ["", "01", "01/04"]
    paths = ["a.csv", "01/a.csv", "01/03/a.csv", "01/04/a.csv", "01/04/a.txt"]
    assert list(filter(today.wants, paths)) == ["01/04/a.csv"]
    assert today.date_folder("01/04/a.csv") == "01/04"
    assert "present date" in today.reason_against("01/03/a.csv")


def test_turning_makes_a_new_edition():
    turning = selection(patterns=[DAY])
    before = turning.edition
    turning.turn_to([turning.dates.view(at("01-05"))])
    assert turning.edition > before
    assert (turning.wants("0104"), turning.wants("0105")) == (False, True)
