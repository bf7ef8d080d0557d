"""Running jobs outlast an outage of the database, and wait for a silent replica only while it may be running them."""

import asyncio
import signal
import time
from contextlib import closing

import pytest

from tests.support.receivers import Receiver
from tests.support.replicas import kill_with_reaper, marking
from tests.support.service import HOLD, has_ended, wait_for

_UNTIL_EARLY = "while [ ! -e go-early ]; do sleep 0.02; done"
_FUNCTION = """import os, time
def job(run):
    print('+', run.id, os.getpid(), '-', '-', file=open('marks', 'a'), flush=True)
    while not os.path.exists('go'):
        time.sleep(0.02)
"""


def outcomes(home):
    return home.query("SELECT number, outcome, count(*) FROM attempts GROUP BY number, outcome ORDER BY number")


def test_a_database_restart_that_outlasts_the_lease_repeats_no_job(shaky_fleet):
    fleet, home = shaky_fleet, shaky_fleet.home
    del home.env["FILECUE_OUTAGE_GRACE"]
    (home.home / "tasks.py").write_text(_FUNCTION)

    async def answer_when_released(_):
        while not (home.home / "go").exists():
            await asyncio.sleep(0.02)
        return 200

    with closing(Receiver().start()) as receiver:
        receiver.answers["held"] = answer_when_released
        jobs = {
            "early": marking(_UNTIL_EARLY),
            "command": marking(HOLD),
            "function": {"python": "tasks:job"},
            "webhook": {"webhook": {"url": f"{receiver.url}/held"}, "timeout": "2m"},
        }
        home.configure_each({name: {"job": name, "on_success": "delete"} for name in jobs}, jobs)
        (a,) = fleet.start("a")
        home.put(*(f"{name}/1" for name in jobs))
        wait_for(lambda: len(fleet.marks()) == 3 and receiver.requests)
        fleet.server.crash()
        (home.home / "go-early").touch()
        a.wait_log("lease_in_doubt")
        # By then the lease has run out, and a job that depended on it has been killed.
        time.sleep(4)
        assert (a.get("/healthz")[0], a.get("/readyz")[0], len(fleet.marks("-"))) == (200, 503, 1)
        fleet.server.start()
        a.wait_log("run_succeeded")
        home.release()
        fleet.wait_done(4)
    assert (outcomes(home), len(fleet.marks()), len(receiver.requests)) == ([(1, "succeeded", 4)], 3, 1)


def test_a_replica_that_returns_after_its_sources_have_moved_keeps_its_attempts_and_nothing_else(fleet):
    triggers = {name: {"job": name, "on_success": "delete"} for name in ("early", "long", "cancelled", "quick")}
    jobs = {"early": marking(_UNTIL_EARLY), "long": marking(HOLD), "cancelled": marking(HOLD), "quick": marking()}
    home = fleet.home.configure_each(triggers, jobs)
    a = fleet.add("a", relayed=True)
    # The limit that counts is its own, and not that of the replica which waits for it.
    a.env["FILECUE_OUTAGE_GRACE"] = "2m"
    a.start()
    home.put("early/1", "long/1", "cancelled/1")
    fleet.wait_marks(3)

    def cut_at_the_write_of_the_file(data):
        if a.relay.has_lock and b"unrecorded" in data:
            a.relay.passing.clear()
            return "request"
        a.relay.has_lock = b"LOCK TABLE" in data or (a.relay.has_lock and b"COMMIT" not in data)
        return None

    a.relay.has_lock, a.relay.mishap = False, cut_at_the_write_of_the_file
    home.put("quick/unrecorded")
    wait_for(lambda: not a.relay.passing.is_set())
    a.relay.mishap = lambda data: None
    (home.home / "go-early").touch()
    (b,) = fleet.start("b")
    assert b.wait_log("replica_silent")[0]["runs"] == 3
    b.wait_runs("quick", "succeeded")
    assert "is silent with 3 running" in b.api("GET", "/triggers")["service"]["problems"][0]
    assert "its replica is silent" in str(b.api("GET", "/explain", path=home.home / "long/1"))
    b.api("POST", f"/runs/{b.runs(trigger='cancelled')[0]['id']}/cancel")

    a.relay.passing.set()
    fleet.wait_watching(a=2, b=2)
    b.wait_runs("early", "succeeded")
    b.wait_runs("cancelled", "cancelled")
    assert [run["reason"] for run in b.runs(trigger="long")] == [None]
    home.release()
    home.put(*(f"{name}/2" for name in triggers))
    for name in "early", "long", "quick":
        b.wait_runs(name, "succeeded", "succeeded")
    b.wait_runs("cancelled", "cancelled", "succeeded")
    assert (outcomes(home)[-1], len(fleet.marks()), a.log("lease_lost")) == ((1, "succeeded", 7), 8, [])


@pytest.mark.parametrize("proved_by", ["its reaper", "a successor"])
def test_the_attempt_of_a_replica_that_is_proved_dead_does_not_wait(fleet, proved_by):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(HOLD)})
    home.env |= {"TMPDIR": str(home.home), "FILECUE_LEASE": "1h"}
    (a,) = fleet.start("a")
    home.put("t/1")
    ((_, job, _, _),) = fleet.wait_marks(1)
    if proved_by == "its reaper":
        fleet.start("b")
        a.kill()
    else:
        kill_with_reaper(a)
        fleet.start("b")
    fleet.wait_marks(2)
    assert has_ended(job)


def test_a_job_that_finishes_while_its_replica_is_stopped_in_an_outage_is_not_repeated(fleet):
    home = fleet.home.configure_each({"t": {}}, {"j": marking(HOLD)}, shutdown_grace="20s")
    home.env["FILECUE_OUTAGE_GRACE"] = "2m"
    a = fleet.add("a", relayed=True).start()
    home.put("t/1")
    ((_, job, _, _),) = fleet.wait_marks(1)
    fleet.start("b")
    a.relay.passing.clear()
    a.process.send_signal(signal.SIGTERM)
    a.wait_log("draining")
    home.release()
    wait_for(lambda: has_ended(job))
    a.process.send_signal(signal.SIGINT)
    assert a.process.wait(30) == 0
    a.relay.passing.set()
    fleet.wait_done(1)
    assert (outcomes(home), len(fleet.marks())) == ([(1, "succeeded", 1)], 1)
