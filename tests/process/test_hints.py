"""Hints make it fast, and nothing is missed where they fail."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.mounts import paused
from tests.support.needs import need, need_program
from tests.support.service import wait_for

EVENTS = ["created", "modified", "deleted"]


def run_counts(filecue):
    """How many runs each relative path has had."""
    return Counter(str(Path(line["path"]).relative_to(filecue.inbox)) for line in filecue.log("run_succeeded"))


@pytest.mark.parametrize("detect", ["auto", "probe"])
def test_hints_find_changes_with_no_full_pass(filecue, detect):
    path = filecue.inbox / "sub/a"
    filecue.configure(events=EVENTS, recursive=True, detect=detect, poll="1h").start().wait_log("pass_ended")
    path.parent.mkdir()
    path.write_text("one")
    filecue.wait_attempts(1, "end")
    (filecue.home / "a").write_text("two")
    (filecue.home / "a").rename(path)
    filecue.wait_attempts(2, "end")
    shutil.rmtree(path.parent)
    filecue.wait_attempts(3, "end")
    path.parent.mkdir()
    path.write_text("three")
    filecue.wait_attempts(4, "end")
    assert [(event, content) for event, _, content in filecue.seen()] == [
        ("created", "one"),
        ("modified", "two"),
        ("deleted", None),
        ("created", "three"),
    ]
    assert filecue.metric("scans_total", kind="full") == 1


def test_full_pass_finds_the_write_in_place_that_a_probe_cannot(filecue):
    (filecue.inbox / "a").write_text("one")
    filecue.configure(detect="probe", poll="500ms").start().wait_attempts(1, "end")
    filecue.wait_passes()
    (filecue.inbox / "a").write_text("two")
    filecue.wait_attempts(2)
    assert filecue.seen()[1:] == [("modified", "a", "two")]


def test_inotify_overflow_loses_nothing_and_repeats_nothing(filecue):
    need(sys.platform == "linux", "inotify")
    files = 20_000
    # Each new file is two events: its creation and its close.
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    need(queue < 2 * files, f"an inotify queue that {files} files overflow")
    (filecue.inbox / "older").touch()
    filecue.configure({"command": ["true"], "concurrency": 32}, poll="1h").start().wait_log("run_succeeded")
    with paused(filecue.process):
        for number in range(files):
            (filecue.inbox / str(number)).touch()
    # The harness reads the whole log for each metric, so look at no more than its size until it is long enough.
    log = filecue.home / "log.jsonl"
    size_of_one = len(log.read_text().splitlines()[-1])
    wait_for(lambda: log.stat().st_size > 0.9 * files * size_of_one, 150)
    wait_for(lambda: filecue.metric("runs_total", outcome="succeeded") > files, 60)
    assert filecue.metric("files_settling") + filecue.metric("runs_open") == 0
    assert filecue.metric("scans_total", kind="full") > 1
    assert run_counts(filecue) == Counter(["older", *map(str, range(files))])


@pytest.mark.parametrize("tool", [["cp", "-a"], ["rsync", "-a"], ["mv"]], ids=" ".join)
def test_every_file_of_a_deep_tree_gets_a_run(filecue, detection, tool):
    need_program(tool[0])
    paths = [f"tree/{branch}/{'deeper/' * depth}{name}" for branch in range(4) for depth in range(12) for name in "ab"]
    for path in paths:
        (filecue.home / path).parent.mkdir(parents=True, exist_ok=True)
        (filecue.home / path).write_text(path)
    filecue.configure({"command": ["true"], "concurrency": 8}, recursive=True, **detection).start()
    subprocess.run([*tool, filecue.home / "tree", filecue.inbox], check=True)
    filecue.wait_log("run_succeeded", len(paths))
    filecue.wait_idle()
    assert run_counts(filecue) == Counter(paths)


@pytest.mark.parametrize(("limit", "value"), [("watches", 3), ("instances", 0)])
def test_used_up_inotify_limit_gives_one_warning_and_misses_nothing(filecue, all_seen, limit, value):
    need_program("unshare")
    # A user namespace has limits of its own, so the machine's stay as they are.
    script = f'echo {value} > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]
    need(subprocess.run([*prefix, "true"]).returncode == 0, "user namespaces")
    filecue.command[:0] = prefix
    for folder in "012345":
        (filecue.inbox / folder).mkdir()
    filecue.configure(recursive=True, poll="1h").start().wait_log("pass_ended")
    for folder in "01234567":
        (filecue.inbox / folder).mkdir(exist_ok=True)
        (filecue.inbox / folder / "a").write_text("a")
    filecue.wait_attempts(8)
    assert all_seen() == [("created", f"{folder}/a", "a") for folder in "01234567"]
    (warning,) = filecue.log("inotify_unavailable")
    assert f"max_user_{limit}" in warning["reason"]


@pytest.mark.parametrize("folder", ["", "sub"], ids=["root", "subfolder"])
def test_file_written_behind_a_fuse_mount_is_found_by_default(filecue, mounts, folder):
    share = mounts.share(filecue.inbox / folder)
    filecue.configure(recursive=True).start().wait_log("pass_ended")
    (share.backing / "a").write_text("a")
    # Sooner than the next full pass.
    filecue.wait_attempts(1, timeout=8)
    assert filecue.seen() == [("created", str(Path(folder, "a")), "a")]


def test_two_triggers_on_one_folder_both_get_its_hints(filecue):
    triggers = {name: filecue.trigger(poll="1h") for name in ["t", "u"]}
    filecue.configure(top={"triggers": triggers}).start().wait_log("pass_ended", 2)
    (filecue.inbox / "a").write_text("a")
    assert sorted(attempt["trigger"] for attempt in filecue.wait_attempts(2)) == ["t", "u"]
