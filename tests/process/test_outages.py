"""Unknown is not absent, and trouble stays local."""

import os
import shutil
import subprocess
from contextlib import suppress
from glob import glob

import pytest

from tests.support.mounts import paused
from tests.support.service import HOLD, wait_for

EVENTS = ["created", "modified", "deleted"]
# Less than the 5 s after which a hang is given up on.
PROMPTLY = 4


def wait_source_up(filecue, value, trigger="t"):
    wait_for(lambda: filecue.metric("source_up", trigger=trigger) == value)


def accept(filecue):
    assert filecue.cli("accept", "t", "--config", filecue.config).returncode == 0


@pytest.mark.usefixtures("unprivileged")
def test_unreadable_file_waits_and_its_reason_is_logged_once(filecue, detection, all_seen):
    path = filecue.inbox / "a"
    path.write_text("a")
    path.chmod(0)
    filecue.configure(**detection).start().wait_log("file_waiting")
    # Other files go past it, while it is tried again and again.
    for number in range(1, 4):
        (filecue.inbox / f"marker_{number}").touch()
        filecue.wait_attempts(number, "end")
    path.chmod(0o644)
    assert all_seen() == [("created", "a", "a")]
    assert [(line["path"], line["reason"]) for line in filecue.log("file_waiting")] == [
        (str(path), "Permission denied")
    ]


@pytest.mark.usefixtures("unprivileged")
def test_queued_run_waits_while_its_file_is_unreadable_and_lets_others_pass(filecue, all_seen):
    for name in "abc":
        (filecue.inbox / name).write_text(name)
    filecue.configure(filecue.recorder(HOLD), order="name").start().wait_attempts(1)
    (filecue.inbox / "b").chmod(0)
    filecue.release()
    filecue.wait_attempts(2, "end")
    assert [name for _, name, _ in filecue.seen()] == ["a", "c"]
    (filecue.inbox / "b").chmod(0o644)
    assert all_seen() == [("created", name, name) for name in "abc"]
    assert [line["reason"] for line in filecue.log("run_waiting")] == ["Permission denied"]


@pytest.mark.usefixtures("unprivileged")
@pytest.mark.parametrize("mode", [0o000, 0o400], ids=["closed", "listable"])
def test_unreadable_subfolder_makes_no_events_until_it_clears(filecue, detection, all_seen, mode):
    sub = filecue.inbox / "sub"
    (sub / "deep").mkdir(parents=True)
    for name in ["kept", "lost", "deep/kept"]:
        (sub / name).write_text("x")
    filecue.configure(events=EVENTS, recursive=True, **detection).start()
    before = all_seen()
    with paused(filecue.process):
        (sub / "new").write_text("x")
        (sub / "lost").unlink()
        sub.chmod(mode)
    filecue.wait_log("folder_unreachable")
    (filecue.inbox / "beside").write_text("x")
    filecue.wait_attempts(len(before) + 2, "end")
    assert filecue.seen()[len(before) + 1 :] == [("created", "beside", "x")]
    assert filecue.metric("folders_unreachable") >= 1

    sub.chmod(0o755)
    wait_for(lambda: filecue.metric("folders_unreachable") == 0)
    after = [("created", "beside", "x"), ("created", "sub/new", "x"), ("deleted", "sub/lost", None)]
    assert all_seen() == sorted(before + after, key=repr)
    reasons = [line["reason"] for line in filecue.log("folder_unreachable") if line["path"] == str(sub)]
    assert reasons == ["Permission denied"]


def test_missing_root_is_not_a_deletion(filecue, detection, all_seen):
    (filecue.inbox / "a").write_text("a")
    filecue.configure(events=EVENTS, **detection).start().wait_attempts(1, "end")
    away = filecue.inbox.rename(filecue.home / "away")
    wait_source_up(filecue, 0)
    assert filecue.get("/healthz")[0] == filecue.get("/readyz")[0] == 200
    (away / "b").write_text("b")
    away.rename(filecue.inbox)
    wait_source_up(filecue, 1)
    assert all_seen() == [("created", "a", "a"), ("created", "b", "b")]
    assert len(filecue.log("source_unreachable")) == len(filecue.log("source_reachable")) == 1


def test_swapped_root_runs_arrivals_and_keeps_deletions_until_accepted(filecue, detection, all_seen):
    (filecue.inbox / "sub").mkdir()
    for name in ["a", "sub/b"]:
        (filecue.inbox / name).write_text("x")
    filecue.configure(events=EVENTS, recursive=True, **detection).start().wait_attempts(2, "end")
    with paused(filecue.process):
        filecue.inbox.rename(filecue.home / "away")
        filecue.inbox.mkdir()
    wait_source_up(filecue, 0)
    (filecue.inbox / "new").write_text("x")
    filecue.wait_attempts(3, "end")

    filecue.stop()
    filecue.start()
    arrivals = [("created", name, "x") for name in ["a", "new", "sub/b"]]
    assert all_seen() == arrivals
    assert filecue.metric("source_up") == 0

    accept(filecue)
    wait_source_up(filecue, 1)
    assert all_seen() == [*arrivals, ("deleted", "a", None), ("deleted", "sub/b", None)]


def test_root_that_is_swapped_back_makes_no_events(filecue, detection, all_seen):
    (filecue.inbox / "a").write_text("a")
    filecue.configure(events=EVENTS, **detection).start().wait_attempts(1, "end")
    with paused(filecue.process):
        away = filecue.inbox.rename(filecue.home / "away")
        filecue.inbox.mkdir()
    wait_source_up(filecue, 0)
    away.replace(filecue.inbox)
    wait_source_up(filecue, 1)
    assert all_seen() == [("created", "a", "a")]


def test_root_swapped_while_the_service_is_down_can_be_accepted_while_it_is_down(filecue):
    (filecue.inbox / "a").write_text("a")
    assert filecue.configure(events=EVENTS).once() == 0
    shutil.rmtree(filecue.inbox)
    filecue.inbox.mkdir()
    assert filecue.once() == 1
    assert len(filecue.seen()) == 1
    accept(filecue)
    assert filecue.once() == 0
    assert filecue.seen()[1:] == [("deleted", "a", None)]


def test_root_that_is_emptied_in_place_has_deletions(filecue):
    (filecue.inbox / "a").write_text("a")
    assert filecue.configure(events=EVENTS).once() == 0
    (filecue.inbox / "a").unlink()
    assert filecue.once() == 0
    assert filecue.seen()[1:] == [("deleted", "a", None)]


@pytest.mark.parametrize("folder", ["", "sub"], ids=["root", "subfolder"])
def test_lost_mount_is_not_a_deletion_even_across_a_restart(filecue, mounts, all_seen, folder):
    def is_down():
        return filecue.metric("folders_unreachable") == 1 if folder else filecue.metric("source_up") == 0

    share = mounts.share(filecue.inbox / folder)
    (share.backing / "a").write_text("a")
    filecue.configure(events=EVENTS, recursive=True).start().wait_log("run_succeeded")
    share.unmount()
    wait_for(is_down)
    filecue.stop()
    # What lands on the bare mount point is no part of the share.
    (share.point / "stray").write_text("stray")
    filecue.start()
    wait_for(is_down)
    filecue.wait_idle()
    (share.point / "stray").unlink()

    (share.backing / "b").write_text("b")
    share.mount()
    wait_for(lambda: not is_down())
    assert all_seen() == [("created", os.path.join(folder, name), name) for name in "ab"]


def test_mount_that_is_gone_for_good_can_be_accepted(filecue, mounts, all_seen):
    share = mounts.share(filecue.inbox / "sub")
    (share.backing / "a").write_text("a")
    filecue.configure(events=EVENTS, recursive=True).start().wait_log("run_succeeded")
    filecue.wait_idle()
    share.unmount()
    filecue.wait_log("folder_unreachable")
    assert all_seen() == [("created", "sub/a", "a")]
    accept(filecue)
    filecue.wait_log("folder_reachable")
    assert all_seen() == [("created", "sub/a", "a"), ("deleted", "sub/a", None)]


@pytest.mark.parametrize("folder", ["", "sub"], ids=["root", "subfolder"])
def test_dead_server_is_not_a_deletion(filecue, mounts, all_seen, folder):
    share = mounts.share(filecue.inbox / folder)
    (share.backing / "a").write_text("a")
    filecue.configure(events=EVENTS, recursive=True).start().wait_log("run_succeeded")
    share.kill()
    reason = filecue.wait_log("folder_unreachable" if folder else "source_unreachable")[0]["reason"]
    # A call that is under way as the server dies gets the second error.
    assert "not connected" in reason or "connection abort" in reason
    share.unmount()
    (share.backing / "b").write_text("b")
    share.mount()
    filecue.wait_log("folder_reachable" if folder else "source_reachable")
    assert all_seen() == [("created", os.path.join(folder, name), name) for name in "ab"]


def watch_beside_a_share(filecue, mounts, job=None):
    """Trigger `far` watches a share, and starts the same job as `t`."""
    share = mounts.share(filecue.home / "far")
    triggers = {"t": filecue.trigger(), "far": filecue.trigger(path=share.point, events=EVENTS, poll="200ms")}
    filecue.configure(job, top={"triggers": triggers}).start()
    return share


def test_frozen_source_delays_no_other_trigger_and_neither_stop_nor_start(filecue, mounts):
    def deliver_promptly():
        count = len(filecue.attempts()) + 1
        (filecue.inbox / str(count)).touch()
        filecue.wait_attempts(count, "end", timeout=PROMPTLY)

    share = watch_beside_a_share(filecue, mounts)
    share.freeze(filecue.process)
    while filecue.metric("source_up", trigger="far"):
        deliver_promptly()
        assert filecue.get("/healthz")[0] == 200
    assert "no answer" in filecue.log("source_unreachable")[0]["reason"]
    filecue.stop()

    filecue.start()
    deliver_promptly()
    share.thaw()
    (share.backing / "a").write_text("a")
    wait_for(lambda: ("created", "a", "a") in filecue.seen())


@pytest.mark.each_store
def test_queued_runs_of_a_frozen_source_give_way_to_a_healthy_one(filecue, mounts, all_seen):
    share = watch_beside_a_share(filecue, mounts, filecue.recorder(HOLD))
    (filecue.inbox / "first").write_text("first")
    filecue.wait_attempts(1)
    far = [f"far{number}" for number in range(8)]
    for name in far:
        (share.backing / name).write_text(name)
    wait_for(lambda: filecue.metric("runs_open") == 1 + len(far))
    share.freeze(filecue.process)
    filecue.release()
    (filecue.inbox / "near").write_text("near")
    # One hang is waited out, not one for each run.
    filecue.wait_attempts(2, timeout=15)
    assert filecue.seen()[1:] == [("created", "near", "near")]
    share.thaw()
    filecue.wait_attempts(2 + len(far))
    assert all_seen() == [("created", name, name) for name in [*far, "first", "near"]]


def test_source_that_freezes_with_a_file_open_holds_up_neither_jobs_nor_shutdown(filecue, mounts):
    """A child closes the descriptors that it inherits, and each close of a FUSE or NFS file can wait for the server."""

    def is_being_read():
        children = subprocess.run(["pgrep", "-P", str(filecue.process.pid)], capture_output=True, text=True).stdout
        with suppress(FileNotFoundError):
            descriptors = (
                each for pid in [filecue.process.pid, *children.split()] for each in glob(f"/proc/{pid}/fd/*")
            )
            return any(os.readlink(each).endswith("/large") for each in descriptors)

    share = watch_beside_a_share(filecue, mounts)
    with (share.backing / "large").open("wb") as sparse:
        sparse.truncate(16 * 1024**3)
    wait_for(is_being_read)
    share.freeze(filecue.process)
    (share.backing / "large").unlink()
    (filecue.inbox / "a").write_text("a")
    filecue.wait_attempts(1, timeout=PROMPTLY)
    assert filecue.seen() == [("created", "a", "a")]
    filecue.stop()


@pytest.mark.parametrize("detect", ["auto", "poll"])
def test_frozen_mount_in_a_subfolder_does_not_stop_the_rest_of_its_source(filecue, mounts, all_seen, detect):
    share = mounts.share(filecue.inbox / "sub")
    (share.backing / "a").write_text("a")
    filecue.configure(events=EVENTS, recursive=True, detect=detect, poll="1h" if detect == "auto" else "200ms")
    filecue.start().wait_log("run_succeeded")
    filecue.wait_idle()
    share.freeze(filecue.process)
    assert filecue.wait_log("folder_unreachable")[0]["path"] == str(share.point)
    # The pass that met the hang was long, so the adaptive delay after it is long too.
    assert all_seen() == [("created", "sub/a", "a")]
    (filecue.inbox / "beside").write_text("beside")
    wait_for(lambda: ("created", "beside", "beside") in filecue.seen(), PROMPTLY)
    (share.backing / "b").write_text("b")
    share.thaw()
    filecue.wait_log("folder_reachable")
    assert all_seen() == [("created", "beside", "beside"), ("created", "sub/a", "a"), ("created", "sub/b", "b")]
    assert not filecue.log("source_unreachable")


@pytest.mark.usefixtures("unprivileged")
@pytest.mark.parametrize("folder", ["", "sub"], ids=["root", "subfolder"])
@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_existing_files_are_ignored_in_a_folder_that_is_readable_only_later(filecue, all_seen, folder, restart):
    closed = filecue.inbox / folder
    closed.mkdir(exist_ok=True)
    (closed / "old").write_text("old")
    closed.chmod(0o300)
    filecue.configure(existing="ignore", recursive=True).start()
    filecue.wait_log("folder_unreachable" if folder else "source_unreachable")
    if restart:
        filecue.stop()
    (closed / "new").write_text("new")
    closed.chmod(0o755)
    if restart:
        filecue.start()
    filecue.wait_attempts(1)
    assert all_seen() == [("created", os.path.join(folder, "new"), "new")]


def test_existing_files_are_ignored_on_a_share_that_is_mounted_only_later(filecue, mounts, all_seen):
    share = mounts.share(filecue.inbox)
    (share.backing / "in").mkdir()
    (share.backing / "in/old").write_text("old")
    share.unmount()
    filecue.inbox /= "in"
    filecue.configure(existing="ignore").start().wait_log("source_unreachable")
    share.mount()
    filecue.wait_log("source_reachable")
    assert all_seen() == []


def test_root_made_afterwards_holds_arrivals_even_if_existing_files_are_ignored(filecue, all_seen):
    (filecue.inbox / "a").write_text("a")
    prepared = filecue.inbox.rename(filecue.home / "prepared")
    filecue.configure(existing="ignore").start().wait_log("source_unreachable")
    prepared.rename(filecue.inbox)
    assert all_seen() == [("created", "a", "a")]
