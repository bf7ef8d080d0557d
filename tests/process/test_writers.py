"""No file is handed over while it is being written."""

import hashlib
import os
import random
import subprocess
import sys
import time

import pytest

from tests.support.mounts import paused
from tests.support.needs import need, need_program
from tests.support.service import HOLD, SETTLE, wait_for

# Long enough that a busy machine doesn't stretch a gap between two writes beyond it.
LONG_SETTLE = 1.5
GAP = 0.6
NOBODY = 65534

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of open writers")


def test_appends_inside_the_guard_window_make_one_run(filecue, detection, all_seen):
    filecue.configure(settle=LONG_SETTLE, **detection).start()
    for part in "1234":
        with (filecue.inbox / "a").open("a") as file:
            file.write(part)
        time.sleep(GAP)
    assert all_seen() == [("created", "a", "1234")]


def test_file_sized_first_and_filled_in_place_runs_after_the_last_write(filecue, detection, all_seen):
    filecue.configure(settle=LONG_SETTLE, **detection).start()
    (filecue.inbox / "a").write_bytes(bytes(4))
    for offset, part in enumerate("1234"):
        time.sleep(GAP)
        with (filecue.inbox / "a").open("r+") as file:
            file.seek(offset)
            file.write(part)
    assert all_seen() == [("created", "a", "1234")]


@linux_only
def test_file_held_open_runs_after_its_close_and_holds_up_no_other(filecue, detection, all_seen):
    filecue.configure(**detection).start()
    with (filecue.inbox / "a").open("wb", buffering=0) as file:
        file.write(b"first")
        (filecue.inbox / "b").write_text("b")
        filecue.wait_attempts(1)
        time.sleep(3 * SETTLE)
        file.write(b" second")
    assert all_seen() == [("created", "a", "first second"), ("created", "b", "b")]


@linux_only
def test_close_with_no_further_write_ends_the_wait(filecue, detection):
    with (filecue.inbox / "a").open("wb", buffering=0) as file:
        file.write(b"all")
        filecue.configure(**detection).start()
        wait_for(lambda: filecue.metric("files_settling"))
        time.sleep(3 * SETTLE)
        assert filecue.seen() == []
    filecue.wait_attempts(1)
    assert filecue.seen() == [("created", "a", "all")]


@linux_only
@pytest.mark.usefixtures("unprivileged")
@pytest.mark.parametrize("first_name", ["a", "a.part"])
def test_open_writer_of_another_users_file_is_waited_for(filecue, all_seen, first_name):
    need(os.geteuid() == 0, "root, to make another user's file")
    filecue.start()
    with (filecue.inbox / first_name).open("wb", buffering=0) as file:
        os.fchown(file.fileno(), NOBODY, NOBODY)
        file.write(b"first")
        (filecue.inbox / first_name).rename(filecue.inbox / "a")
        (filecue.inbox / "b").write_text("b")
        filecue.wait_attempts(1)
        time.sleep(3 * SETTLE)
        file.write(b" second")
    assert all_seen() == [("created", "a", "first second"), ("created", "b", "b")]


@linux_only
@pytest.mark.usefixtures("unprivileged")
@pytest.mark.parametrize("interruption", ["kill", "reload"])
def test_open_writer_of_another_users_file_is_remembered(filecue, all_seen, interruption):
    need(os.geteuid() == 0, "root, to make another user's file")
    filecue.start()
    with (filecue.inbox / "a").open("wb", buffering=0) as file:
        os.fchown(file.fileno(), NOBODY, NOBODY)
        file.write(b"first")
        wait_for(lambda: filecue.query("""SELECT 1 FROM sources WHERE status LIKE '%"settling": 1%'"""))
        if interruption == "kill":
            filecue.kill()
            filecue.start()
        else:
            filecue.configure(order="name").reload()
        (filecue.inbox / "b").write_text("b")
        filecue.wait_attempts(1)
        time.sleep(3 * SETTLE)
        file.write(b" second")
    assert all_seen() == [("created", "a", "first second"), ("created", "b", "b")]


@linux_only
@pytest.mark.usefixtures("unprivileged")
def test_another_users_file_is_not_kept_waiting_by_times_set_after_its_close(filecue):
    need(os.geteuid() == 0, "root, to make another user's file")
    filecue.start()
    path = filecue.inbox / "a"
    with paused(filecue.process):
        path.write_text("a")
        os.chown(path, NOBODY, NOBODY)
        os.utime(path, (10**9, 10**9))
    filecue.wait_attempts(1, timeout=10)
    assert filecue.seen() == [("created", "a", "a")]


@linux_only
def test_truncation_with_no_close_to_follow_is_not_an_open_writer(filecue):
    (filecue.inbox / "a").write_text("long")
    filecue.start().wait_attempts(1, "end")
    os.truncate(filecue.inbox / "a", 2)
    filecue.wait_attempts(2, timeout=10)
    assert filecue.seen()[1:] == [("modified", "a", "lo")]


def test_open_reader_is_not_waited_for(filecue):
    (filecue.inbox / "a").write_text("a")
    with (filecue.inbox / "a").open():
        assert filecue.once() == 0
    assert filecue.seen() == [("created", "a", "a")]


@linux_only
def test_queued_run_waits_for_a_writer_that_has_since_opened_its_file(filecue, all_seen):
    for name in "ab":
        (filecue.inbox / name).write_text(name)
    filecue.configure(filecue.recorder(HOLD), order="name").start().wait_attempts(1)
    wait_for(lambda: filecue.metric("runs_open") == 2)
    with (filecue.inbox / "b").open("a"):
        filecue.release()
        assert "open for writing" in filecue.wait_log("run_waiting")[0]["reason"]
        assert len(filecue.attempts()) == 1
    assert all_seen() == [("created", "a", "a"), ("created", "b", "b")]


def test_upload_renamed_from_a_part_name_is_one_creation(filecue, detection, all_seen):
    filecue.configure(events=["created", "modified", "deleted"], **detection).start()
    (filecue.inbox / "a.zip.part").write_text("zip")
    assert all_seen() == []
    (filecue.inbox / "a.zip.part").rename(filecue.inbox / "a.zip")
    assert all_seen() == [("created", "a.zip", "zip")]


@linux_only
def test_file_that_never_settles_is_reported_once(filecue, all_seen):
    def write_and_look():
        file.write(b"x")
        return filecue.log("file_not_settling")

    filecue.start()
    with (filecue.inbox / "a").open("wb", buffering=0) as file:
        wait_for(write_and_look)
        for _ in range(5):
            time.sleep(SETTLE)
            write_and_look()
    assert all_seen() == [("created", "a", (filecue.inbox / "a").read_text())]
    assert [line["path"] for line in filecue.log("file_not_settling")] == [str(filecue.inbox / "a")]


@pytest.mark.parametrize(
    "tool",
    [
        ["cp"],
        ["cp", "-p"],
        ["rsync", "-a", "--bwlimit=1m"],
        pytest.param(["rsync", "-a", "--bwlimit=1m", "--inplace"], marks=linux_only),
    ],
    ids=" ".join,
)
def test_real_tools_deliver_one_whole_file(filecue, tool):
    need_program(tool[0])
    content = random.Random(0).randbytes(1024**2)
    original = filecue.home / "a.bin"
    original.write_bytes(content)
    os.utime(original, (10**9, 10**9))
    # With no guard window to hide behind, where the system tells of writers.
    settle = 0 if sys.platform == "linux" else LONG_SETTLE
    job = {"command": ["sh", "-c", 'cat "$FileName" >> received']}
    filecue.configure(job, settle=settle, events=["created", "modified", "deleted"]).start()
    subprocess.run([*tool, original, filecue.inbox], check=True)
    filecue.wait_log("run_succeeded")
    filecue.wait_idle()
    assert [(line["change"], line["path"]) for line in filecue.log("run_succeeded")] == [
        ("created", str(filecue.inbox / "a.bin"))
    ]
    assert hashlib.sha256((filecue.home / "received").read_bytes()).digest() == hashlib.sha256(content).digest()
