"""Replicas survive each other, their network and their database."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle

import pytest

from tests.support.remotes import fill
from tests.support.replicas import kill_with_reaper, marking
from tests.support.service import HOLD, has_ended, parent_of, wait_for

pytest_plugins = ["tests.support.remotes"]

# It fails if another attempt still runs.
ALONE = f"exec 9>lock; flock -n 9 || exit 1; {HOLD}"


def test_ten_thousand_files_while_replicas_are_killed_and_frozen_and_the_database_crashes(shaky_fleet):
    fleet, count = shaky_fleet, 10_000
    triggers = {
        f"t{number}": {"on_success": {"move": f"done/t{number}"} if number % 2 else "keep"} for number in range(6)
    }
    home = fleet.home.configure_each(triggers, {"j": marking(concurrency=6)})
    a, b, c = fleet.start("a", "b", "c")
    fleet.wait_watching(a=2, b=2, c=2)
    paths = [f"t{number % 6}/{number}" for number in range(count)]
    waves = iter(range(0, count, 2000))

    def deliver():
        first, before = next(waves), len(fleet.marks())
        home.put(*paths[first : first + 2000])
        fleet.wait_marks(before + 100, timeout=90)

    deliver()
    a.kill()
    deliver()
    a.start()
    b.process.send_signal(signal.SIGSTOP)
    deliver()
    fleet.wait_watching(a=3, c=3)
    b.process.send_signal(signal.SIGCONT)
    deliver()
    fleet.server.crash()
    time.sleep(1)
    fleet.server.start()
    deliver()
    c.kill()
    c.start()
    fleet.wait_done(count, timeout=150)

    runs = {(path, run) for run, _, _, path in fleet.marks()}
    arrived_as = [path.replace(f"/.filecue-{run}/", "/") for path, run in runs]
    assert sorted(os.path.relpath(path, home.home) for path in arrived_as) == sorted(paths)
    assert {(path, run) for run, _, _, path in fleet.marks("-")} == runs
    assert 1 < fleet.most_at_once() <= 6
    for path in paths:
        is_moved = triggers[path[:2]]["on_success"] != "keep"
        assert [(home.home / folder / path).exists() for folder in ("", "done")] == [not is_moved, is_moved]
    assert b.log("lease_lost")
    assert all(each.process.poll() is None for each in (a, b, c))
    fleet.wait_watching(a=2, b=2, c=2)
    wait_for(lambda: not list(home.home.glob("t?/.filecue-*")))


def test_a_dead_replicas_job_has_ended_before_another_takes_it_over(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(f"trap '' TERM; {ALONE}")})
    (a,) = fleet.start("a")
    home.put("t/1")
    fleet.wait_marks(1)
    fleet.start("b")
    a.kill()
    first, second = fleet.wait_marks(2)
    assert (first[0], "b") == (second[0], second[2])
    home.release()
    fleet.wait_done(1)
    assert home.query("SELECT outcome FROM attempts ORDER BY number") == [("interrupted",), ("succeeded",)]


def test_what_a_replica_and_its_reaper_leave_goes_at_the_next_start(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(HOLD)})
    scratch = home.home / "tmp"
    scratch.mkdir()
    home.env["TMPDIR"] = str(scratch)
    (a,) = fleet.start("a")
    (left,) = scratch.glob("filecue-*")
    home.put("t/1")
    ((_, job, _, _),) = fleet.wait_marks(1)
    fleet.start("b")
    kill_with_reaper(a)
    fleet.start("c")
    assert (left.exists(), len(list(scratch.glob("filecue-*")))) == (False, 2)
    assert has_ended(job)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_replica_keeps_no_lock_of_an_attempt_that_it_found_ended(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(HOLD)})
    home.env["TMPDIR"] = str(home.home)
    (a,) = fleet.start("a")
    (left,) = home.home.glob("filecue-*")
    home.put("t/1")
    ((_, job, _, _),) = fleet.wait_marks(1)
    kill_with_reaper(a)
    home.release()
    wait_for(lambda: has_ended(job))
    (b,) = fleet.start("b")
    assert str(left) not in subprocess.getoutput(f"ls -l /proc/{b.process.pid}/fd")


def test_a_source_moves_from_a_replica_that_alone_cant_reach_it_and_back(fleet, sshd):
    fill(sshd, "shared", {})
    triggers = {name: {"path": sshd.url("shared"), "patterns": f"{name}*", "poll": "100ms"} for name in "tu"}
    home = fleet.home.configure_each({name: keys | sshd.keys for name, keys in triggers.items()}, {"j": marking()})
    a, keys = fleet.add("a"), home.home / "known_hosts"
    a.config = home.home / "a.toml"
    a.config.write_text(home.config.read_text().replace(f'"host_key" = "{sshd.host_key}"', f'"known_hosts" = "{keys}"'))
    keys.touch()
    a.start().wait_log("source_unreachable", 2)
    (b,) = fleet.start("b")
    fill(sshd, "shared", {"t1": "", "u1": ""})
    fleet.wait_done(2, timeout=15)
    fleet.wait_watching(b=2)
    keys.write_text(f"[127.0.0.1]:{sshd.port} {sshd.host_key}\n")
    fleet.wait_watching(a=1, b=1)
    fill(sshd, "shared", {"t2": "", "u2": ""})
    fleet.wait_done(4)

    # One that nobody can reach stays where it is.
    (sshd.root / "shared").rename(sshd.root / "away")
    moves = a.log("sources_moved"), b.log("sources_moved")
    wait_for(lambda: home.query("SELECT reaches FROM offers") == [(0,)] * 4 or time.sleep(0.1))
    assert (a.log("sources_moved"), b.log("sources_moved")) == moves


def test_a_check_that_fails_as_a_replica_joins_again_is_waited_out(fleet):
    home = fleet.home.configure_each({"t": {"on_success": {"move": "done"}}}, {"j": marking()})
    (a,) = fleet.start("a")
    (home.home / "done").touch()
    home.query("DELETE FROM replicas")
    assert "is a file" in a.wait_log("rejoin_waiting")[0]["reason"]
    assert (a.get("/healthz")[0], a.get("/readyz")[0]) == (200, 503)
    (home.home / "done").unlink()
    home.put("t/1")
    fleet.wait_done(1)


def test_a_certificate_that_fails_at_a_reconnect_is_waited_out(shaky_fleet, certificate):
    fleet, server = shaky_fleet, shaky_fleet.server
    for path, name in ((certificate.file, "server.crt"), (certificate.key, "server.key")):
        copy = shutil.copy(path, server.home / "data" / name)
        os.chown(copy, server.home.stat().st_uid, -1)
    home = fleet.home.configure_each({"t": {}}, {"j": marking()})
    home.query("ALTER SYSTEM SET ssl = on")
    home.query("SELECT pg_reload_conf()")
    wait_for(lambda: home.query("SHOW ssl") == [("on",)])
    trusted = shutil.copy(certificate.file, home.home / "ca.pem")
    home.env["FILECUE_STATE"] += f"?sslmode=verify-full&sslrootcert={trusted}"
    (a,) = fleet.start("a")
    stranger = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=stranger -keyout stranger.key -out ca.pem"
    subprocess.run(stranger.split(), cwd=home.home, check=True, capture_output=True)
    home.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'filecue'")
    home.put("t/1")
    wait_for(lambda: a.process.poll() is not None or "certificate verify failed" in a.get("/readyz")[1])
    shutil.copy(certificate.file, trusted)
    fleet.wait_done(1)
    assert a.process.poll() is None


def test_a_dead_replicas_run_is_taken_over_by_one_that_had_lost_the_source(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(HOLD, concurrency=4)})
    (a,) = fleet.start("a")
    home.put("t/1")
    fleet.wait_marks(1)
    (b,) = fleet.start("b")
    (home.home / "t").rename(home.home / "away")
    home.query("UPDATE offers SET able = 0")
    a.kill()
    b.wait_log("attempt_interrupted")
    home.query("UPDATE offers SET able = 1")
    (home.home / "away").rename(home.home / "t")
    home.release()
    fleet.wait_done(1)


def test_a_replica_that_is_cut_off_ends_its_job_first_and_joins_again(fleet):
    home = fleet.home.configure_each({"t": {}, "u": {}}, {"j": marking(f"trap '' TERM; {ALONE}")})
    a = fleet.add("a", relayed=True).start()
    home.put("t/1")
    fleet.wait_marks(1)
    fleet.start("b")
    a.relay.passing.clear()
    assert "can't be written" in a.api("GET", "/triggers", status=503)["error"]
    fleet.wait_marks(2)
    fleet.wait_watching(b=2)
    assert (a.get("/healthz")[0], a.get("/readyz")[0]) == (200, 503)
    assert "can't be written" in a.api("GET", "/triggers", status=503)["error"]
    # Its reload is cut short with its lease.
    home.configure_each({"t": {}, "u": {}, "v": {}, "w": {}}, {"j": marking(f"trap '' TERM; {ALONE}")})
    fleet.wait_watching(b=4)
    a.relay.passing.set()
    fleet.wait_watching(a=2, b=2)
    wait_for(lambda: a.get("/readyz")[0] == 200 and len(a.api("GET", "/triggers")["triggers"]) == 4)
    home.release()
    fleet.wait_done(1)
    # What it had to say of its own attempt was refused.
    assert home.query("SELECT detail FROM attempts WHERE number = 1") == [("the service ended while it ran",)]
    assert len(a.log("lease_in_doubt")) == len(a.log("lease_lost")) == 1


def test_a_frozen_replicas_jobs_have_ended_before_another_takes_them_over(fleet):
    command = marking(f"trap '' TERM; {ALONE}")
    call = f"subprocess.run({command['command']!r}, cwd='apart', check=True)"
    (fleet.home.home / "tasks.py").write_text(f"import subprocess\ndef job(run): {call}")
    apart = fleet.home.home / "apart"
    apart.mkdir()
    for name in "marks", "go":
        (apart / name).symlink_to(f"../{name}")
    triggers = {"t": {"job": "j"}, "u": {"job": "k"}}
    home = fleet.home.configure_each(triggers, {"j": command, "k": {"python": "tasks:job"}})
    a = fleet.add("a")
    a.env["FILECUE_OUTAGE_GRACE"] = "8s"
    a.start()
    home.put("t/1", "u/1")
    (pid,) = [mark[1] for mark in fleet.wait_marks(2) if mark[-1].endswith("t/1")]
    fleet.start("b")
    a.process.send_signal(signal.SIGSTOP)
    frozen = time.monotonic()
    wait_for(lambda: has_ended(pid) or time.sleep(0.1))
    # It has had outage_grace, and not just the 2 seconds that the lease covers.
    assert time.monotonic() - frozen > 5
    fleet.wait_marks(4)
    home.release()
    fleet.wait_done(2)
    assert len(fleet.marks("-")) == 2


def test_output_that_a_frozen_replica_does_not_read_keeps_no_other_job_alive(fleet):
    script = f'if [ "$TRIGGER_NAME" = loud ]; then {HOLD}; seq 150000; elif [ $TRIGGER_ATTEMPT = 1 ]; then sleep 20; fi'
    jobs = {"j": marking(script, concurrency=2, max_output="1MiB")}
    home = fleet.home.configure_each({"loud": {}, "slow": {}}, jobs)
    (a,) = fleet.start("a")
    home.put("loud/1", "slow/1")
    pids = [mark[1] for mark in fleet.wait_marks(2)]
    a.process.send_signal(signal.SIGSTOP)
    home.release()
    wait_for(lambda: all(map(has_ended, pids)) or time.sleep(0.1), 6)
    a.process.send_signal(signal.SIGCONT)
    fleet.wait_done(2)
    assert "slow" in [line["trigger"] for line in a.log("attempt_interrupted")]
    assert home.query("SELECT max(length(output)) FROM attempts") == [(sum(len(f"{n + 1}\n") for n in range(150000)),)]


def test_a_job_that_got_term_in_a_short_freeze_still_gets_kill(fleet):
    script = "trap 'touch termed' TERM; [ $TRIGGER_ATTEMPT = 2 ] || for _ in $(seq 200); do sleep 0.1; done"
    home = fleet.home.configure_each({"t": {}}, {"j": marking(script)})
    (a,) = fleet.start("a")
    home.put("t/1")
    fleet.wait_marks(1)
    a.process.send_signal(signal.SIGSTOP)
    wait_for((home.home / "termed").exists)
    a.process.send_signal(signal.SIGCONT)
    fleet.wait_done(1, timeout=10)
    assert len(fleet.marks("-")) == 1


def test_a_job_that_was_ended_in_a_freeze_is_interrupted_and_one_that_had_finished_stands(fleet):
    (fleet.home.home / "tasks.py").write_text(
        "import os, time\ndef job(run):\n    print('+', run.id, os.getpid(), file=open('marks', 'a'), flush=True)\n"
        "    time.sleep(600 if run.attempt == 1 else 0)"
    )
    stubborn = marking("trap 'exit 0' TERM; [ $TRIGGER_ATTEMPT = 2 ] || sleep 600")
    jobs = {"quick": marking(HOLD), "stubborn": stubborn, "function": {"python": "tasks:job"}}
    home = fleet.home.configure_each({name: {"job": name} for name in jobs}, jobs)
    (a,) = fleet.start("a")
    home.put(*(f"{name}/1" for name in jobs))
    pids = [mark[1] for mark in fleet.wait_marks(3)]
    a.process.send_signal(signal.SIGSTOP)
    home.release()
    wait_for(lambda: all(map(has_ended, pids)) or time.sleep(0.1))
    a.process.send_signal(signal.SIGCONT)
    fleet.wait_done(3)
    assert sorted(line["job"] for line in a.log("attempt_interrupted")) == ["function", "stubborn"]
    assert len(a.log("run_succeeded")) == 3


def test_a_replica_that_wakes_without_its_lease_kills_its_job_and_logs_only_json(fleet):
    script = f"if [ $REPLICA = a ]; then trap '' TERM; while :; do sleep 0.1; done; fi; {HOLD}"
    home = fleet.home.configure_each({"t": {}}, {"j": marking(script)})
    (a,) = fleet.start("a")
    home.put("t/1")
    ((_, pid, _, _),) = fleet.wait_marks(1)
    fleet.start("b")
    # So that it can't end the job either.
    launcher = parent_of(pid)
    os.kill(launcher, signal.SIGSTOP)
    a.process.send_signal(signal.SIGSTOP)
    fleet.wait_marks(2)
    a.process.send_signal(signal.SIGCONT)
    a.wait_log("started", 2)
    wait_for(lambda: has_ended(pid))
    os.kill(launcher, signal.SIGCONT)
    home.release()
    fleet.wait_done(1)


def test_a_replica_that_freezes_inside_a_statement_holds_nobody_up(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking()})
    a = fleet.add("a", relayed=True).start()
    fleet.start("b")

    def freeze(data):
        if b"frozen" in data and data.endswith(b"S\0\0\0\4") and a.relay.has_lock:
            a.process.send_signal(signal.SIGSTOP)
            return "freeze"
        a.relay.has_lock = b"LOCK TABLE" in data or (a.relay.has_lock and b"COMMIT" not in data)
        return None

    a.relay.has_lock, a.relay.mishap = False, freeze
    home.put("t/frozen")
    fleet.wait_done(1)
    fleet.wait_watching(b=1)


def test_a_commit_whose_request_or_answer_is_lost_takes_effect_once(fleet):
    home = fleet.home.configure_each({"t": {"on_success": {"move": "done"}}}, {"j": marking(concurrency=20)})
    a = fleet.add("a", relayed=True).start()
    mishaps, happened = cycle(["answer", None, "request", None]), Counter()

    def lose(data):
        mishap = next(mishaps) if data.startswith(b"Q") and b"COMMIT" in data else None
        happened[mishap] += 1
        return mishap

    a.relay.mishap = lose
    home.put(*(f"t/{number}" for number in range(40)))
    fleet.wait_done(40, timeout=90)
    assert min(happened["answer"], happened["request"]) > 1
    assert len(fleet.marks()) == len(list((home.home / "done").iterdir())) == 40
    assert not a.log("lease_lost")


def test_an_outage_longer_than_outage_grace_repeats_the_job_and_evicts_nobody(shaky_fleet):
    fleet = shaky_fleet
    home = fleet.home.configure_each({"t": {}, "u": {}}, {"j": marking(HOLD)})
    a, b = fleet.start("a", "b")
    home.put("t/1")
    fleet.wait_marks(1)
    fleet.server.crash()
    home.put("t/2", "u/1")
    late = fleet.add("late")
    late.spawn()
    late.wait_log("state_failing")
    assert "2s (outage_grace)" in a.wait_log("outage_too_long")[0]["reason"]
    assert "can't use postgresql://filecue@127.0.0.1" in home.operate("check", status=2)
    assert (a.get("/healthz")[0], a.get("/readyz")[0], a.metric("state_up")) == (200, 503, 0)
    time.sleep(4)
    fleet.server.start()
    home.release()
    fleet.wait_done(3)
    late.wait_log("started")
    assert (len(fleet.marks()), len({run for run, *_ in fleet.marks()})) == (4, 3)
    assert not [line for each in (a, b, late) for line in each.log("lease_lost") + each.log("replica_evicted")]
