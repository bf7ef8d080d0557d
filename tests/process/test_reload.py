"""A new config is taken up while the service runs."""

import signal

from tests.support.service import HOLD, wait_for


def reload(filecue, event="reloaded"):
    before = len(filecue.log(event))
    filecue.process.send_signal(signal.SIGHUP)
    return filecue.wait_log(event, before + 1)[-1]


def two_triggers(filecue, other=None, job=None, **first):
    (filecue.home / "other").mkdir(exist_ok=True)
    triggers = {"t": filecue.trigger(**first), "u": filecue.trigger(path=filecue.home / "other", **other or {})}
    return filecue.configure(job, {"triggers": triggers})


def test_a_swapped_config_link_is_noticed_without_a_signal(filecue):
    for version, patterns in (("1", "a"), ("2", "*")):
        (filecue.home / version).mkdir()
        filecue.configure(patterns=patterns).config.rename(filecue.home / version / "filecue.toml")
    (filecue.home / "..data").symlink_to("1")
    filecue.config.symlink_to("..data/filecue.toml")
    filecue.deliver("a", "b")
    filecue.start().wait_log("run_succeeded")
    (filecue.home / "..new").symlink_to("2")
    (filecue.home / "..new").rename(filecue.home / "..data")
    filecue.wait_log("run_succeeded", 2)
    filecue.wait_idle()
    assert [path for _, path, _ in filecue.seen()] == ["a", "b"]
    assert filecue.metric("reloads_total", outcome="succeeded") == 1


def test_a_changed_secret_file_reaches_the_next_run(filecue):
    secret = filecue.home / "secrets" / "FILECUE_JOBS__J__ENV__TOKEN"
    secret.parent.mkdir()
    secret.write_text("old")
    filecue.env["FILECUE_SECRETS_DIR"] = str(secret.parent)
    filecue.start()
    secret.write_text("new")
    filecue.wait_log("reloaded")
    filecue.deliver("a")
    assert filecue.wait_attempts(1)[0]["env"]["TOKEN"] == "new"


def test_a_bad_config_is_reported_and_the_old_one_keeps_running(filecue):
    filecue.start()
    for mistake, expected in (({"setle": 1}, "setle"), ({"job": {"command": "no-such-program"}}, "no-such-program")):
        filecue.configure(**mistake)
        assert expected in reload(filecue, "reload_failed")["output"]
    assert (filecue.metric("config_ok"), filecue.get("/readyz")[0]) == (0, 200)
    filecue.deliver("a")
    filecue.wait_log("run_succeeded")
    filecue.configure()
    reload(filecue)
    assert filecue.metric("config_ok") == 1


def test_an_untouched_trigger_makes_no_new_pass(filecue):
    two_triggers(filecue, cron="0 0 29 2 *", calendar={"holidays": "DE"}, on_success={"move": "x"}).start()
    two_triggers(
        filecue, {"patterns": "*.csv"}, cron="0 0 29 2 *", calendar={"holidays": "DE"}, on_success={"move": "x"}
    )
    opened = [line for line in filecue.log() if line.get("trigger") == "t"]
    reload(filecue)
    filecue.wait_log("pass_ended", 2)
    assert [line for line in filecue.log() if line.get("trigger") == "t"] == opened != []


def test_a_running_job_finishes_and_the_queued_one_gets_the_new_settings(filecue):
    filecue.configure(filecue.recorder(HOLD, args=["old"])).start()
    filecue.deliver("a", "b")
    filecue.wait_attempts(1)
    filecue.configure(filecue.recorder(args=["new"]), on_success="delete")
    reload(filecue)
    assert len(filecue.attempts()) == 1
    filecue.release()
    filecue.wait_log("file_deleted", 2)
    assert [(each["argv"], each["attempt"]) for each in filecue.attempts()] == [(["old"], 1), (["new"], 1)]


def test_more_concurrency_starts_waiting_runs_at_once(filecue):
    filecue.configure(filecue.recorder(HOLD)).start()
    filecue.deliver(*"abcd")
    filecue.wait_attempts(1)
    filecue.configure(filecue.recorder(HOLD, concurrency=3))
    reload(filecue)
    filecue.wait_attempts(3)
    assert filecue.metric("runs_open", state="waiting") == 1


def test_a_removed_trigger_has_its_runs_held_until_it_returns(filecue):
    job = filecue.recorder(HOLD)
    two_triggers(filecue, job=job).start()
    filecue.deliver("a", "b")
    filecue.wait_attempts(1)
    wait_for(lambda: filecue.metric("runs_open") == 2)
    filecue.configure(job, {"triggers": {"u": filecue.trigger(path=filecue.home / "other")}})
    reload(filecue)
    filecue.release()
    filecue.wait_log("run_succeeded")
    filecue.deliver("c")
    filecue.wait_idle()
    assert (len(filecue.attempts()), filecue.metric("runs_open", state="held")) == (1, 1)
    assert 'filecue_source_up{trigger="t"}' not in filecue.get("/metrics")[1]
    two_triggers(filecue, job=job)
    reload(filecue)
    filecue.wait_log("run_succeeded", 3)
    assert [path for _, path, _ in filecue.seen()] == ["a", "b", "c"]


def test_files_that_arrive_during_reloads_run_once_each(filecue):
    job = {"command": ["sh", "-c", 'echo "$FileName" >> seen'], "concurrency": 3}
    filecue.configure(job, settle=0.02).start()
    names = []
    for number in range(20):
        filecue.configure(job | {"env": {"N": number}}, settle=0.02, exclude=f"x{number}", on_success={"move": "done"})
        filecue.process.send_signal(signal.SIGHUP)
        if number:
            names += [f"{number}-{each}" for each in range(10)]
            filecue.deliver(*names[-10:])
        filecue.wait_log("reloaded", number + 1)
    filecue.wait_log("file_moved", len(names))
    assert sorted(line.rpartition("/")[2] for line in (filecue.home / "seen").read_text().split()) == sorted(names)
    assert not list(filecue.inbox.iterdir())


def test_a_new_state_file_waits_for_a_restart_and_the_rest_applies(filecue):
    filecue.configure(patterns="none").start()
    filecue.deliver("a")
    filecue.configure(top={"state": "other.db"})
    assert "state" in reload(filecue, "restart_needed")["reason"]
    filecue.wait_log("run_succeeded")
    assert not (filecue.home / "other.db").exists()
