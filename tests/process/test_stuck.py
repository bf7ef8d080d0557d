"""Whatever waits too long is told once, and whatever waits for a window, a pause or its turn is not."""

import shutil
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.process.test_remote_sources import bucket  # noqa: F401
from tests.support.receivers import put
from tests.support.service import HOLD, free_port, shell, wait_for
from tests.support.stuck import Stuck

OK = {"command": ["true"]}
NEEDS_DONE = {"patterns": "*.csv", "requires": "{{ file.name }}.done"}


@pytest.fixture
def stuck(filecue, receiver):
    return Stuck(filecue, receiver)


@contextmanager
def growing(path):
    stop = threading.Event()

    def append():
        while not stop.wait(0.05):
            with path.open("a") as file:
                file.write("more")

    thread = threading.Thread(target=append)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_files_that_cannot_run_are_told_and_shown_until_they_can(filecue, stuck, unprivileged):
    triggers = {
        "set": NEEDS_DONE,
        "lone": NEEDS_DONE,
        "sum": {"patterns": "*.csv", "checksum": "{{ file.name }}.sha256"},
        "small": {"min_size": 10},
        "locked": {"recursive": True},
        "open": {},
        "growing": {"settle": "500ms"},
        "patient": {"settle": "1h"},
    }
    stuck.configure(dict.fromkeys(triggers, OK), **triggers)
    inbox = filecue.inbox
    for name in ("set", "sum", "small", "locked", "patient"):
        put(filecue, name, "a.csv")
    put(filecue, "lone", "a.csv.done")
    (inbox / "sum/a.csv.sha256").write_text("0" * 64)
    (inbox / "locked/a.csv").chmod(0)
    (inbox / "locked/sub").mkdir(0)
    with (inbox / "open/a.csv").open("w"), growing(inbox / "growing/a.csv"):
        filecue.start()
        stuck.wait_told(
            ("set", "a.csv", "incomplete"),
            ("lone", "a.csv.done", "incomplete"),
            ("sum", "a.csv", "incomplete"),
            ("small", "a.csv", "incomplete"),
            ("locked", "a.csv", "unreadable"),
            ("locked", "sub", "unreadable"),
            ("open", "a.csv", "open"),
            ("growing", "a.csv", "unsettled"),
        )
        assert filecue.metric("stuck_now") == filecue.metric("stuck_total") == 8
    assert "a.csv.done" in stuck.reason("set")
    assert "a.csv" not in filecue.get("/metrics")[1]
    status = filecue.api("GET", "/triggers/set")
    assert (status["stuck"], status["stuck_examples"][0]["path"]) == (1, f"{inbox}/set/a.csv")
    assert "set: stuck since" in filecue.operate("status")
    assert "stuck_after: 1s" in filecue.operate("check", status=1)

    put(filecue, "set", "a.csv.done")
    (inbox / "lone/a.csv.done").unlink()
    (inbox / "locked/sub").chmod(0o700)
    wait_for(lambda: filecue.metric("stuck_now") == 3)
    assert len(filecue.log("stuck")) == 8


@pytest.mark.each_store
def test_runs_and_moves_that_are_held_up_are_told_but_not_those_that_wait_their_turn(filecue, stuck):
    (filecue.home / "program").touch(0o755)
    later = datetime.now(UTC) + timedelta(hours=2)
    jobs = {
        "hangs": shell(HOLD),
        "timed": shell(HOLD, timeout="1h"),
        "down": {"webhook": f"http://127.0.0.1:{free_port()}/"},
        "gone": {"command": [filecue.home / "program"]},
        "retries": shell("exit 1", retries=1, backoff="1h"),
        **dict.fromkeys(["move", "claim", "closed"], OK),
    }
    triggers = {
        "move": {"on_success": {"move": "blocked"}},
        "claim": {"working_folder": "work"},
        "closed": {"windows": [{"from": f"{later:%H}:00", "to": f"{later:%H}:01"}]} | NEEDS_DONE,
    }
    stuck.configure(jobs, **triggers).start()
    (filecue.home / "program").unlink()
    for name in ("work", "blocked"):
        shutil.rmtree(filecue.home / name, ignore_errors=True)
        (filecue.home / name).touch()
    for name in jobs:
        put(filecue, name, "a")
    for name in ("hangs", "timed", "down"):
        put(filecue, name, "b")
    stuck.wait_told(
        ("hangs", "a", "running"),
        ("down", "a", "destination"),
        ("down", "b", "destination"),
        ("gone", "a", "obstructed"),
        ("retries", "a", "retrying"),
        ("move", "a", "disposal"),
        ("claim", "a", "claim"),
    )
    assert filecue.runs(trigger="hangs")[0]["id"] in stuck.reason("hangs")
    filecue.release()
    (filecue.home / "blocked").unlink()
    wait_for(lambda: filecue.metric("stuck_now") == 5)
    assert len(filecue.log("stuck")) == 7


def test_a_pause_is_not_told(filecue, stuck):
    stuck.configure({"paused": shell(HOLD, timeout="1h"), "witness": OK}, witness=NEEDS_DONE | {"stuck_after": "2s"})
    put(filecue, "paused", "a", "b")
    filecue.start().wait_log("run_started")
    filecue.operate("pause", "paused")
    filecue.release()
    put(filecue, "witness", "a.csv")
    filecue.wait_log("stuck")
    assert [line["trigger"] for line in filecue.log("stuck")] == ["witness"]


@pytest.mark.each_store
def test_a_service_that_restarts_more_often_than_stuck_after_tells_once(filecue, stuck):
    slowly = {"stuck_after": "3s"}
    jobs = {"set": OK, "hangs": shell(HOLD), "down": {"webhook": f"http://127.0.0.1:{free_port()}/"}}
    stuck.configure(jobs, {"shutdown_grace": 0}, set=NEEDS_DONE | slowly | {"poll": "100ms"}, hangs=slowly, down=slowly)
    for name in jobs:
        put(filecue, name, "a.csv")
    lives_since_told = 0
    for _ in range(12):
        lives_since_told += len(filecue.log("stuck")) >= 3
        filecue.start().wait_passes(10, trigger="set")
        if lives_since_told:
            break
        filecue.stop()
    stuck.wait_told(("set", "a.csv", "incomplete"), ("hangs", "a.csv", "running"), ("down", "a.csv", "destination"))
    assert (len(filecue.log("stuck")), filecue.metric("stuck_now")) == (3, 3)


def test_single_passes_tell_once_and_a_new_delivery_of_the_name_is_told_again(filecue, stuck):
    stuck.configure({"set": OK}, set=NEEDS_DONE | {"on_success": "delete"})
    for count in (1, 2):
        put(filecue, "set", "a.csv")
        filecue.once()
        assert len(stuck.notices()) == count - 1
        wait_for(lambda count=count: filecue.once() == 0 and len(stuck.notices()) >= count)
        filecue.once()
        assert len(stuck.notices()) == count
        put(filecue, "set", "a.csv.done")
        filecue.once()


def test_runs_of_a_removed_trigger_and_those_held_at_a_restart_are_told(filecue, stuck):
    jobs = dict.fromkeys(["removed", "kept"], shell(HOLD, timeout="1h"))
    stuck.configure(jobs, {"shutdown_grace": 0})
    for name in jobs:
        put(filecue, name, "a")
    filecue.start().wait_log("run_started", 2)
    filecue.stop()
    stuck.configure(jobs, {"resume_runs": False}, removed=None).start()
    stuck.wait_told(("removed", "a", "held"), ("kept", "a", "held"))
    assert 'the removed trigger "removed" has left 1 stuck' in filecue.operate("status")


def test_a_stuck_notice_is_logged_and_makes_no_further_notice(filecue, stuck, receiver):
    receiver.stop()
    stuck.configure({"set": OK}, set=NEEDS_DONE)
    put(filecue, "set", "a.csv")
    _, second = filecue.start().wait_log("stuck", 2)
    assert (second["job"], second["cause"]) == ("hook", "destination")
    assert filecue.query("SELECT count(*) FROM notices") == [(1,)]


def test_a_flood_is_told_as_a_digest(filecue, stuck):
    jobs = {"files": OK, "runs": {"webhook": f"http://127.0.0.1:{free_port()}/"}}
    stuck.configure(jobs, files={"min_size": 10})
    for name in jobs:
        put(filecue, name, *map(str, range(1200)))
    filecue.start()
    wait_for(lambda: sum(each.get("count", 1) for each in stuck.notices()) == 2400)
    assert len(stuck.notices()) == len(filecue.log("stuck")) < 700
    assert filecue.metric("stuck_now") == filecue.metric("stuck_total") == 2400


def test_a_key_that_cannot_be_fetched_is_told(filecue, stuck, bucket):  # noqa: F811
    bucket.oddities.add("tidies_paths")
    bucket.put("in/./y", "1")
    stuck.configure({"s3": OK}, s3=bucket.keys | {"path": bucket.url("in")}).start()
    (line,) = filecue.wait_log("stuck")
    assert (line["path"], line["cause"]) == (bucket.url("in/+x2e++x2f+y"), "unreadable")


def test_replicas_tell_once_also_when_one_takes_over(fleet, receiver):
    stuck = Stuck(fleet.home, receiver)
    stuck.configure({"one": OK, "two": OK}, one=NEEDS_DONE, two=NEEDS_DONE)
    first, second = fleet.start("first", "second")
    fleet.wait_watching(first=1, second=1)
    for name in ("one", "two"):
        put(fleet.home, name, "a.csv")
    told = [("one", "a.csv", "incomplete"), ("two", "a.csv", "incomplete")]
    stuck.wait_told(*told)
    first.stop()
    fleet.wait_watching(second=2)
    for name in ("one", "two"):
        put(fleet.home, name, "b.csv")
    stuck.wait_told(*told, ("one", "b.csv", "incomplete"), ("two", "b.csv", "incomplete"))
    assert second.metric("stuck_now") == 4
