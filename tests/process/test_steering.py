"""Pausing, stopping and scanning triggers, and their status."""

import json
import shutil

import pytest

from tests.support.service import HOLD, shell, wait_for

JOBS = {"j": shell('echo "$FileName" >> ran'), "hold": shell(f'{HOLD}; echo "$FileName" >> ran')}


def steer(filecue, verb, name, **options):
    return filecue.api("POST", f"/triggers/{name}/{verb}", **options)


def status(filecue, name):
    return filecue.api("GET", f"/triggers/{name}")


@pytest.mark.each_store
def test_a_pause_outlasts_a_reload_and_a_crash_and_loses_nothing(filecue):
    kinds = {
        "plain": {},
        "batch": {"batch": True},
        "claimed": {"working_folder": "work"},
        "control": {"type": "control", "working_folder": "signals"},
    }
    triggers = {name: keys | {"job": "hold"} for name, keys in kinds.items()} | {"first": {"job": "hold"}, "other": {}}
    filecue.configure_each(triggers, JOBS).put("first/a")
    filecue.start().wait_runs("first", "running")
    steer(filecue, "pause", "first")
    for name in kinds:
        filecue.put(f"{name}/a")
        filecue.wait_runs(name, "waiting")
        paused = steer(filecue, "pause", name)
        assert (paused["state"], paused["runs"]["held"], paused["next_pass"]) == ("paused", 1, None)
        filecue.put(f"{name}/b")
    assert "filecue resume plain" in steer(filecue, "scan", "plain", status=409)["error"]
    filecue.release()
    filecue.wait_runs("first", "succeeded")

    triggers["plain"]["min_size"] = 1
    filecue.configure_each(triggers, JOBS).reload()
    assert status(filecue, "plain")["state"] == "paused"
    filecue.kill()
    assert "when the service starts" in filecue.operate("resume", "control")
    filecue.start().put("other/a")
    filecue.wait_runs("other", "succeeded")
    filecue.wait_runs("control", "succeeded", "succeeded")
    for name in ("plain", "batch", "claimed"):
        filecue.wait_runs(name, "held")
    assert filecue.ran() == ["first/a", "other/a", "signals/a", "signals/b"]

    for name in ("plain", "batch", "claimed"):
        steer(filecue, "resume", name)
        filecue.wait_runs(name, "succeeded", "succeeded")
    folders = ("batch", "plain", "signals", "work")
    assert filecue.ran() == sorted(["first/a", "other/a", *(f"{each}/{name}" for each in folders for name in "ab")])
    resumed = [each for each in filecue.api("GET", "/actions")["actions"] if each["action"] == "resume"]
    assert [each["trigger"] for each in resumed] == ["claimed", "batch", "plain", "control"]
    assert resumed[-1]["actor"].endswith("on this machine")


@pytest.mark.each_store
def test_stop_start_scan_and_accept_do_what_they_say(filecue):
    triggers = {
        "gentle": {"job": "hold", "order": "name"},
        "abrupt": {"job": ["hold", "j"], "on_failure": "delete"},
        "stuck": {"working_folder": "blocked/work"},
        "slow": {"detect": "poll", "poll": "1h"},
        "single": {"type": "condition", "check": "file_count", "when": ">= 0", "repeat": "once", "settle": None},
        "swapped": {"events": ["created", "deleted"], "poll": "100ms"},
    }
    filecue.configure_each(triggers, JOBS).put("abrupt/a", "abrupt/b", "swapped/a")
    filecue.start().wait_runs("abrupt", "running", "waiting")
    filecue.put("gentle/a")
    filecue.wait_runs("gentle", "waiting")

    assert steer(filecue, "stop", "gentle")["state"] == "ended"
    assert "filecue start gentle" in steer(filecue, "pause", "gentle", status=409)["error"]
    filecue.put("gentle/b")
    steer(filecue, "stop", "abrupt", cancel="true")
    filecue.wait_runs("abrupt", "cancelled", "cancelled")
    filecue.release()
    filecue.wait_runs("gentle", "succeeded")
    steer(filecue, "start", "abrupt")
    steer(filecue, "start", "gentle")
    filecue.wait_runs("gentle", "succeeded", "succeeded")

    # A cancel also reaches a run whose claim is under way.
    filecue.put("blocked", "stuck/a")
    filecue.wait_log("claim_failed")
    steer(filecue, "stop", "stuck", cancel="true")
    (filecue.home / "blocked").unlink()
    filecue.wait_runs("stuck", "cancelled")

    filecue.put("slow/a")
    before = status(filecue, "slow")
    assert (before["state"], before["detection"], before["checks"]) == ("sleeping", "poll", 1)
    assert before["next_pass_reason"] == "poll"
    steer(filecue, "scan", "slow")
    filecue.wait_runs("slow", "succeeded")
    after = status(filecue, "slow")
    assert (after["checks"], after["tracked"]) == (2, 1)
    assert after["last_pass"] > before["last_pass"]

    filecue.wait_runs("single", "succeeded")
    assert status(filecue, "single")["state"] == "ended"
    steer(filecue, "start", "single")
    filecue.wait_runs("single", "succeeded", "succeeded")

    (filecue.home / "empty").mkdir()
    (filecue.home / "swapped").rename(filecue.home / "before")
    shutil.move(filecue.home / "empty", filecue.home / "swapped")
    wait_for(lambda: "filecue accept" in (status(filecue, "swapped")["reason"] or ""))
    assert status(filecue, "swapped")["state"] == "unreachable"
    steer(filecue, "accept", "swapped")
    assert filecue.wait_runs("swapped", "succeeded", "succeeded")[1]["files"][0]["event"] == "deleted"

    filecue.wait_runs("abrupt", "cancelled", "cancelled")
    assert sorted(path.name for path in (filecue.home / "abrupt").iterdir()) == ["a", "b"]
    assert filecue.ran() == ["gentle/a", "gentle/b", "slow/a", "swapped/a", "swapped/a"]


def test_the_commands_steer_a_watch_that_does_not_listen(filecue):
    def command(*arguments, status=0):
        result = filecue.cli(*arguments, "--state", filecue.state)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    assert "there is no" in command("status", status=2)
    filecue.deliver("a")
    filecue.spawn("watch", "in", "--state", filecue.state, "--settle", "0", "--accept", "--", "test", "-e", "go")
    filecue.wait_log("run_failed")
    filecue.release()
    # That of another installation.
    filecue.env["FILECUE_CONFIG"] = str(filecue.config)
    assert "retried 1 run" in command("runs", "retry", "--all")
    filecue.wait_log("run_succeeded")
    reply = json.loads(command("status", "--json"))
    assert reply["service"]["running"]
    assert [(each["name"], each["tracked"], each["checks"]) for each in reply["triggers"]] == [("watch", 1, 1)]


@pytest.mark.each_store
def test_status_names_the_files_that_wait_until_they_no_longer_do(filecue):
    def waiting(name):
        return status(filecue, name)["sources"][0]["waiting"]

    sets = {"patterns": "*.xml", "requires": "{{ file.name }}.done"}
    triggers = {"sets": sets, "moves": {"on_success": {"move": "x/y"}}}
    filecue.configure_each(triggers, JOBS).put("x", "moves/a", *(f"sets/{number:02}.xml" for number in range(12)))
    filecue.start()
    wait_for(lambda: len(waiting("sets")) == 10 and waiting("moves"))
    overview = filecue.operate("status")
    assert "sets: 00.xml: it waits for 00.xml.done\nsets: more files wait; see `filecue status sets`" in overview
    assert "moves: a: it can't be moved or deleted: " in overview
    assert "sets: 09.xml: it waits for 09.xml.done" in filecue.operate("status", "sets")

    (filecue.home / "x").unlink()
    filecue.put(*(f"sets/{number:02}.xml.done" for number in range(12)))
    wait_for(lambda: waiting("sets") == waiting("moves") == {})
