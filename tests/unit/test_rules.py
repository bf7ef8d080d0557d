from datetime import UTC, datetime
from itertools import islice

import pytest

from filecue.rules import changes, delays, names
from filecue.rules.baselines import Baseline, Baselines
from filecue.rules.changes import Change, FileRule, Wait, Withdraw, Write
from filecue.rules.selection import Spec
from filecue.rules.units import format_duration, parse_duration, parse_size
from filecue.rules.values import Row, Sight, Version
from filecue.rules.waves import Waves

OLD, TOUCHED, NEW = Version(5, 1, 1), Version(5, 2, 2), Version(6, 3, 3)
ALL = FileRule(frozenset({"created", "modified", "deleted"}))


def judge(sight, row, rule=ALL, now=10, wall=0):
    return changes.judge(rule, Change("a", sight.version, 0, 0), sight, row, now, wall)


@pytest.mark.parametrize(
    ("poll", "duration", "running", "delay"),
    [(10, 9, 5, 10), (10, 11, 1, 20), (10, 25, 3, 90), (10, 400, 2, 600), (3600, 4000, 2, 3600)],
)
def test_delay_follows_duration_and_concurrency_up_to_the_cap(poll, duration, running, delay):
    assert delays.pass_delay(poll, duration, running) == delay


def test_explicit_poll_holds_even_with_notifications():
    assert [delays.poll_interval(poll, notified=live) for poll, live in [(None, False), (None, True), (2, True)]] == [
        10,
        300,
        2,
    ]


def test_probes_come_in_step_and_never_late():
    assert [delays.in_step(now, 10) for now in (100.0, 100.25, 100.75, 101.5)] == [110, 110, 110, 111]
    assert delays.in_step(100.25, float("inf")) == float("inf")


def test_backoff_doubles_with_jitter_and_has_a_cap():
    assert [delays.backoff(5, failures, 0) for failures in (1, 2, 3, 5000)] == [5, 10, 20, 3600]
    assert delays.backoff(8, 1, 1) == 10


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("1h 30m", 5400), (2, 2), ("1.5", 1.5), ("30d", 2592000)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "10x", "1h30", "1,5s", "1M", True, float("nan"), float("inf"), "9999999d"])
def test_doubtful_durations_are_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"), [("10MB", 10**7), ("10MiB", 10 << 20), ("10Mi", 10 << 20), (7, 7), ("1.5 kB", 1500)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_durations_are_shown_as_they_are_written():
    assert list(map(format_duration, [0, 0.25, 10, 5400])) == ["0s", "250ms", "10s", "1h30m"]


def test_a_file_waits_out_its_guard_window():
    assert judge(Sight(NEW), None, now=9.9).until == "settled"
    assert judge(Sight(NEW), None, now=10).event == "created"


def test_a_version_other_than_the_one_that_settled_waits():
    assert changes.judge(ALL, Change("a", OLD, 0, 0), Sight(NEW), None, 99, 0).until == "settled"


def test_unknown_is_not_absent():
    assert judge(Sight(problem="Input/output error"), Row(OLD)) == Wait("readable", "Input/output error")


def test_an_open_writer_outlasts_the_guard_window():
    assert judge(Sight(NEW, writing=True), None).until == "closed"


def test_new_metadata_with_the_same_hash_is_no_change():
    assert judge(Sight(TOUCHED, "x"), Row(OLD, "x")) == Write(Row(TOUCHED, "x"), "only its metadata changed")
    assert judge(Sight(TOUCHED, "y"), Row(OLD, "x")).event == "modified"


def test_without_a_hash_size_and_mtime_decide():
    assert judge(Sight(OLD._replace(ctime=9)), Row(OLD)).event is None
    assert judge(Sight(TOUCHED), Row(OLD)).event == "modified"


def test_a_file_that_has_been_absent_is_created_whatever_it_holds():
    assert judge(Sight(TOUCHED, "x"), Row(OLD, "x", gone=True)).event == "created"


def test_a_stale_notification_of_absence_is_ignored():
    assert not changes.went_away(Row(OLD), Sight(OLD), notified_absent=True)
    assert changes.went_away(Row(OLD), Sight(TOUCHED), notified_absent=True)


def test_an_open_firing_must_end_before_the_next():
    assert judge(Sight(NEW, "y"), Row(OLD, "x", firing=1)) == Withdraw("superseded")
    assert judge(Sight(), Row(OLD, firing=1)) == Withdraw("vanished")


def test_a_file_that_the_trigger_itself_put_there_leaves_quietly():
    assert judge(Sight(), Row(OLD, own=True)).event is None
    assert judge(Sight(), Row(OLD)).event == "deleted"


def test_small_files_wait_and_old_ones_are_recorded_without_a_run():
    assert judge(Sight(OLD), None, FileRule(min_size=6)).until == "changed"
    assert judge(Sight(OLD), None, FileRule(max_age=60), wall=61) == Write(Row(OLD), "it is older than max_age")


@pytest.mark.parametrize(
    ("rule", "row", "wanted"),
    [
        (FileRule(), None, True),
        (FileRule(compare="metadata"), None, False),
        (FileRule(), Row(OLD._replace(ctime=0)), False),
        (FileRule(max_age=1), None, False),
        (FileRule(max_age=1), Row(OLD._replace(ctime=0), "x"), True),
    ],
)
def test_a_file_is_hashed_only_when_the_hash_is_used(rule, row, wanted):
    assert changes.wants_hash(rule, Change("a", OLD, 0, 0), row, wall=100) is wanted


def test_a_burst_settles_together_and_never_early():
    waves = Waves(10, batched=False)
    first = waves.burst(0)
    assert waves.burst(0.1) == first
    assert waves.burst(1) != first
    assert (waves.first_due(10.05), waves.first_due(10.1)) == (None, first)


def test_an_endless_burst_is_cut():
    waves = Waves(10, batched=False)
    for tick in range(1000):
        waves.burst(tick / 10)
    assert waves.next_due() <= 15


def test_a_file_that_came_after_the_first_start_did_not_exist():
    baselines = Baselines([Baseline(100, None)])
    assert [baselines.existed("a", Version(0, 0, ctime * 10**9), 200) for ctime in (99, 101, 10**6)] == [
        True,
        False,
        True,
    ]


def test_a_baseline_stays_open_only_for_what_could_not_be_read():
    baselines = Baselines(Baselines([Baseline(100, None)]).after_pass(["locked"]))
    assert [baselines.existed(path, OLD, 200) for path in ("locked/a", "lockedx/a")] == [True, False]
    assert baselines.after_pass([]) == []


def test_an_edit_concerns_only_what_it_newly_matches():
    baselines = Baselines([Baseline(100, Spec(["*.csv"]))])
    assert [baselines.existed(path, OLD, 200) for path in ("a.csv", "a.xml")] == [False, True]


@pytest.mark.parametrize(
    ("name", "stamped"),
    [("a.csv", "a.20270102T080000Z.csv"), ("a.tar.gz", "a.20270102T080000Z.tar.gz"), ("a", "a.20270102T080000Z")],
)
def test_the_stamp_goes_before_the_suffix(name, stamped):
    assert next(names.stamped_names(name, datetime(2027, 1, 2, 8, tzinfo=UTC))) == stamped


def test_stamped_names_differ_and_fit():
    stamped = list(islice(names.stamped_names("é" * 125 + ".csv", datetime.now(UTC)), 12))
    assert len(set(stamped)) == 12
    assert all(len(name.encode()) <= 255 and name.endswith(".csv") for name in stamped)


def test_a_name_cannot_command_the_terminal():
    assert names.printable("a\x1b[2J\n\udce9é") == "a\\x1b[2J\\n\\xe9é"


@pytest.mark.parametrize("count", [1, 2, 4, 10])
def test_runs_that_are_never_answered_let_a_later_one_probe(count):
    now, timeout, until_probe = 0.0, 30, delays.LONGEST_RETRY
    due, first_tried = [0.0] * count, {}
    # The oldest run that is due probes. The loop ends when that is none of these.
    while (run := next((run for run, time in enumerate(due) if time <= now), None)) is not None:
        now += timeout
        due[run] = now + delays.give_way(now - first_tried.setdefault(run, now), until_probe)
        now += until_probe
        assert now < 3 * 3600
