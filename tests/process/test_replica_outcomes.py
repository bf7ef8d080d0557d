"""A job that a replica had finished, but not yet recorded when it died, is not repeated by another."""

import signal

import pytest

from tests.support.replicas import kill_reaper, marking
from tests.support.service import HOLD, wait_for


@pytest.mark.parametrize("stored_by", ["its reaper", "a successor"])
def test_the_outcome_of_a_dead_replicas_finished_job_is_handed_over(fleet, stored_by):
    home = fleet.home.configure_each({"t": {"on_success": "delete"}}, {"j": marking(HOLD, on_interrupt="fail")})
    home.env["TMPDIR"] = str(home.home)
    (a,) = fleet.start("a")
    (folder,) = home.home.glob("filecue-*")
    home.put("t/1")
    fleet.wait_marks(1)
    a.process.send_signal(signal.SIGSTOP)
    home.release()
    wait_for(lambda: any(b"succeeded" in path.read_bytes() for path in folder.glob("*.status")))
    if stored_by == "a successor":
        kill_reaper(a.process.pid)
    a.kill()
    if stored_by == "its reaper":
        wait_for(lambda: not folder.exists())
    fleet.start("b")
    fleet.wait_done(1)
    assert (home.query("SELECT number, outcome FROM attempts"), len(fleet.marks())) == ([(1, "succeeded")], 1)
    assert not folder.exists()
