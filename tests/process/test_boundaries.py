"""An unexpected error fails one run, write, pass, reload or task, and everything else goes on."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from tests.support.faulty import errors, mend, plant
from tests.support.folders import contents
from tests.support.needs import need, need_program
from tests.support.service import HOLD, shell, wait_for

NOTE = shell('echo "$FileName" | sed "s,.*/,," >> ran')
MOVE = {"on_success": {"move": "done"}}
BY_CITY = {
    "type": "control",
    "patterns": "*",
    "working_folder": "work",
    "params": {"city": "x"},
    "on_success": {"move": "done/{{ params.city }}"},
}


def states(filecue):
    return {run["files"][0]["relative"]: run["state"] for run in filecue.runs(trigger="t") if run["files"]}


def assert_bad_target_keeps_only_its_file(filecue, city, message):
    filecue.configure(NOTE, settle=0, **BY_CITY)
    (filecue.inbox / "bad").write_bytes(f"city={city}\n".encode())
    (filecue.inbox / "good").write_text("city=Oslo\n")
    assert filecue.once() == 1
    assert filecue.once() == 0
    (line,) = filecue.log("disposal_failed")
    assert message in line["reason"]
    assert filecue.ran() == ["bad", "good"]
    assert list(contents(filecue.home / "done")) == ["Oslo/good"]
    assert list(filecue.home.rglob("bad"))


def test_move_target_nested_too_deep_is_named_and_keeps_only_its_file(filecue):
    assert_bad_target_keeps_only_its_file(filecue, "a/" * 1200, "folders deep, and the limit is 200")


def test_move_target_that_the_locale_cannot_spell_is_named_and_keeps_only_its_file(filecue):
    need_program("localedef")
    (locales := filecue.home / "locales").mkdir()
    made = subprocess.run(["localedef", "-i", "POSIX", "-f", "ISO-8859-1", locales / "latin"], capture_output=True)
    need((locales / "latin" / "LC_CTYPE").exists(), f"the sources of locales: {made.stderr[-200:]}")
    filecue.env |= {"LOCPATH": str(locales), "LC_ALL": "latin"}
    assert_bad_target_keeps_only_its_file(filecue, "Łódź", "U+0141, which file names can't hold in the encoding iso")


def test_error_before_an_attempt_fails_that_run_and_keeps_its_file(filecue):
    plant(filecue, ("dispatch.outcomes:Outcomes.context", "bad.csv"))
    filecue.configure(NOTE, on_success="delete", on_failure="delete").start().deliver("bad.csv", "good.csv")
    wait_for(lambda: states(filecue) == {"bad.csv": "failed", "good.csv": "succeeded"})
    (failed,) = filecue.runs(outcome="failed")
    (error,) = errors(filecue, "run")
    assert failed["reason"].startswith("unexpected error: LookupError: a bug in context")
    assert (error["run_id"], "Traceback" in error["output"]) == (failed["id"], True)
    assert filecue.metric("errors_total", unit="run") == 1
    wait_for(lambda: (filecue.inbox / "bad.csv").exists() and not (filecue.inbox / "good.csv").exists())

    mend(filecue)
    filecue.operate("runs", "retry", failed["id"])
    filecue.wait_runs("t", "succeeded", "succeeded")


@pytest.mark.parametrize(
    ("bug", "is_moved"),
    [
        pytest.param("handover.disposal:plan", False, id="planning its disposal"),
        pytest.param("dispatch.outcomes:Outcomes._notices", True, id="its notices"),
        pytest.param("handover.keeping:report_changes", True, id="looking for changes"),
        pytest.param("dispatch.reporter:Reporter.ended_with_others", True, id="logging"),
    ],
)
def test_error_after_a_success_neither_fails_the_run_nor_repeats_it(filecue, bug, is_moved):
    plant(filecue, (bug, "bad.csv")).configure(NOTE, settle=0, **MOVE).deliver("bad.csv", "good.csv")
    assert filecue.once() == 1
    assert filecue.once() == 0
    assert errors(filecue, "run")
    assert filecue.query("SELECT state, attempts FROM runs") == [("succeeded", 1)] * 2
    assert filecue.ran() == ["bad.csv", "good.csv"]
    assert set(contents(filecue.home / "done")) == ({"bad.csv", "good.csv"} if is_moved else {"good.csv"})
    assert (filecue.inbox / "bad.csv").exists() != is_moved


@pytest.mark.each_store
def test_outcome_that_cannot_be_written_waits_while_the_rest_of_its_commit_succeeds(filecue):
    plant(filecue, ("store.releasing:hand_back", "bad.csv"))
    job = shell(f"{NOTE['command'][2]}; {HOLD}", concurrency=8)
    names = ["bad.csv", *(f"{number}.csv" for number in range(7))]
    filecue.configure(job, **MOVE).start().deliver(*names)
    wait_for(lambda: (filecue.home / "ran").exists() and len(filecue.ran()) == 8)
    # The outcomes arrive together while the service is frozen, and so share a commit.
    filecue.process.send_signal(signal.SIGSTOP)
    filecue.release()
    time.sleep(0.2)
    filecue.process.send_signal(signal.SIGCONT)
    wait_for(lambda: states(filecue) == dict.fromkeys(names, "succeeded") | {"bad.csv": "delayed"})
    assert errors(filecue, "write")

    mend(filecue)
    wait_for(lambda: set(states(filecue).values()) == {"succeeded"})
    assert filecue.ran() == sorted(names)
    assert len(filecue.log("unexpected_error")) < 30


def test_outcome_that_cannot_be_written_frees_its_place_and_outlasts_a_restart(filecue):
    plant(filecue, ("store.releasing:hand_back", "bad.csv")).configure(NOTE, settle=0, **MOVE)
    filecue.deliver("bad.csv", "good.csv")
    assert filecue.once() == 1
    assert filecue.ran() == ["bad.csv", "good.csv"]
    mend(filecue)
    filecue.start().wait_runs("t", "succeeded", "succeeded")
    assert filecue.ran() == sorted(contents(filecue.home / "done")) == ["bad.csv", "good.csv"]


def test_single_pass_ends_when_nothing_can_be_written_about_a_run(filecue):
    plant(filecue, ("store.runs:Runs._end_all", ""), ("store.runs:Runs._requeue", ""))
    filecue.configure(NOTE, settle=0, top={"shutdown_grace": 0}).deliver("1")
    assert filecue.once() == 1
    mend(filecue)
    assert filecue.once() == 0
    assert filecue.ran() == ["1"]
    # The first service left the run behind, but had not crashed.
    assert filecue.query("SELECT state, crashes FROM runs") == [("succeeded", None)]


@pytest.mark.each_store
def test_error_in_claiming_one_jobs_runs_holds_up_no_other_job(filecue):
    plant(filecue, ("store.claims:Claims._claim", "'broken'"))
    filecue.configure_each({"a": {"job": "broken"}, "b": {"job": "sound"}}, {"broken": NOTE, "sound": NOTE}).start()
    filecue.put("a/1", "b/2")
    filecue.wait_runs("b", "succeeded")
    filecue.wait_runs("a", "waiting")
    assert errors(filecue, "write")
    mend(filecue)
    filecue.wait_runs("a", "succeeded")


def test_run_whose_stored_details_are_damaged_fails_alone(filecue):
    filecue.configure(shell("exit 1", retries=1, backoff="1h"), settle=0).start().deliver("1", "2")
    filecue.wait_runs("t", "delayed", "delayed")
    filecue.stop()
    with closing(sqlite3.connect(filecue.state)) as state, state:
        state.execute("UPDATE runs SET not_before = 1, detail = CASE key WHEN 1 THEN '{' END")
    assert filecue.configure(NOTE).once() == 1
    assert filecue.query("SELECT state FROM runs ORDER BY key") == [("failed",), ("succeeded",)]


def test_waiting_run_whose_stored_details_are_damaged_can_be_reported_listed_and_superseded(filecue):
    filecue.configure(shell("exit 1", retries=1, backoff="1h"), settle=0).start().deliver("1")
    filecue.wait_runs("t", "delayed")
    filecue.stop()
    with closing(sqlite3.connect(filecue.state)) as state, state:
        state.execute("UPDATE runs SET detail = '{'")
    filecue.configure(NOTE, settle=0, stuck_after="100ms").start()
    wait_for(lambda: filecue.log("stuck") or filecue.log("unexpected_error"))
    assert [line["cause"] for line in filecue.log("stuck")] == ["retrying"]
    filecue.wait_runs("t", "delayed")
    filecue.put("in/1")
    filecue.wait_runs("t", "superseded", "succeeded")


def test_error_in_a_callback_after_a_commit_loses_none_of_its_runs(filecue):
    plant(filecue, ("triggers.fileloop:FileLoop._look_again", "")).configure(NOTE).start().deliver("1", "2")
    filecue.wait_runs("t", "succeeded", "succeeded")
    assert len(errors(filecue, "write")) == 2


def test_error_in_a_pass_is_the_sources_problem_until_a_pass_works(filecue):
    plant(filecue, ("triggers.scanner:Scanner.full_pass", ""))
    counted = {"type": "condition", "check": "file_count", "when": ">= 1", "poll": "100ms"}
    filecue.configure_each({"t": {}, "other": counted}, {"j": NOTE}).start().put("t/1", "other/2")
    wait_for(lambda: filecue.runs(trigger="other", outcome="succeeded"))
    assert filecue.metric("source_up", trigger="t") == 0
    assert "unexpected error: LookupError" in filecue.operate("status")
    mend(filecue)
    filecue.wait_runs("t", "succeeded")
    assert 0 < len(errors(filecue, "pass")) < 10


def test_error_in_a_timekeeper_is_outlasted(filecue):
    plant(filecue, ("triggers.timekeeper:Timekeeper._follow", ""))
    filecue.configure(NOTE, windows=[{"days": "mon-sun"}]).start().deliver("1")
    wait_for(lambda: len(errors(filecue, "pass")) > 1)
    mend(filecue)
    filecue.wait_runs("t", "succeeded")
    assert len(errors(filecue, "pass")) < 10


@pytest.mark.each_store
def test_background_tasks_are_started_again_and_the_work_goes_on(filecue):
    tasks = {
        "pruning": "store.pruning:Pruning.prune",
        "commands": "store.commands:Commands.any_pending",
        "delays": "store.runs:Runs.wake_due",
    }
    if filecue.url:
        tasks |= {
            "scout": "store.replicas:Replicas.reach",
            "news": "store.replicas:Replicas.news",
            "patrol": "store.runs:Runs.waiting_jobs",
        }
    plant(filecue, *((bug, "") for bug in tasks.values()))
    mend(filecue)
    job = shell('[ "$TRIGGER_ATTEMPT" = 2 ]', retries=1, backoff="10ms")
    filecue.configure(job, top={"history": "5s"}).start()
    (filecue.home / "bug").touch()
    filecue.deliver("1")
    wait_for(lambda: {line["task"] for line in errors(filecue, "task")} >= tasks.keys())
    filecue.wait_log("attempt_failed")
    mend(filecue)
    filecue.wait_log("run_succeeded")
    filecue.stop()


@pytest.mark.parametrize("bug", ["app.loops:LoopMaker.make", "dispatch.dispatcher:Dispatcher.reload"])
def test_error_halfway_through_a_reload_leaves_the_old_config_running(filecue, bug):
    plant(filecue, (bug, "'added'")).configure(NOTE, patterns="*.old").start()
    (filecue.home / "added").mkdir()
    triggers = {"t": filecue.trigger(patterns="*.new"), "added": filecue.trigger(path="added")}
    filecue.configure(shell("echo new >> ran"), top={"triggers": triggers})
    filecue.process.send_signal(signal.SIGHUP)
    (failed,) = filecue.wait_log("reload_failed")
    assert "LookupError" in failed["output"]
    filecue.deliver("a.old", "b.new")
    filecue.wait_runs("t", "succeeded")
    assert (filecue.ran(), filecue.metric("config_ok")) == (["a.old"], 0)

    mend(filecue)
    filecue.reload()
    filecue.wait_runs("t", "succeeded", "succeeded")
    assert filecue.ran() == ["a.old", "new"]


def test_traceback_shows_no_secret(filecue):
    plant(filecue, ("rules.runs:describe", "a.csv"))
    filecue.configure(NOTE | {"params": {"db_password": "hunter2hunter2"}}, settle=0).deliver("a.csv")
    assert filecue.once() == 1
    (error,) = errors(filecue, "run")
    assert "db_password" in error["output"]
    assert "hunter2" not in f"{filecue.log()}{filecue.query('SELECT reason, detail FROM runs')}"


@pytest.mark.parametrize("command", ["run", "check"])
def test_too_old_a_sqlite_is_refused_with_the_version_needed(filecue, command):
    (site := filecue.home / "site").mkdir()
    pretence = "import sqlite3; sqlite3.sqlite_version, sqlite3.sqlite_version_info = '3.32.3', (3, 32, 3)"
    (site / "sitecustomize.py").write_text(pretence)
    filecue.env["PYTHONPATH"] = os.fspath(site)
    assert "has SQLite 3.32.3, and filecue needs 3.33.0" in filecue.refusal(command, "--config", filecue.config)
    assert not filecue.state.exists()
