"""`kill -9` after each step of a claim, a run and a disposal in turn."""

import re
import signal

import pytest

from tests.support.crashing import crasher
from tests.support.folders import STAMP, contents, put
from tests.support.service import Filecue, clean_environment

# Much lighter than the recorder. It notes its run id, and all that it can read of what it was given.
SCRIPT = 'echo "$TRIGGER_RUN_ID" $(find "$@" -type f -exec cat {} + | sort) >> journal'
JOB = {"command": ["sh", "-c", SCRIPT, "sh", "{{ file.path }}", "{{ file.companions }}"]}
CONTROL = {"type": "control"}
MOVE = {"on_success": {"move": "done"}}


@pytest.fixture(scope="module")
def once():
    with crasher(clean_environment()) as once:
        yield once


@pytest.fixture(params=["one file system", "two file systems"])
def crashes(request, filecue, once):
    """Yields a new installation for each step, just after it was killed there. `work` may be on another disk."""
    disk = filecue.home / "disk"
    disk.mkdir()
    if request.param == "two file systems":
        request.getfixturevalue("mounts").tmpfs(disk)

    def install(name, files, earlier, trigger):
        (filecue.home / name).mkdir()
        each = Filecue(filecue.home / name)
        each.work = disk / name
        each.configure(JOB, settle=0, working_folder=each.work, **trigger)
        if earlier:
            put(each.inbox, earlier)
            assert once(each) == 0
        put(each.inbox, files)
        return each

    def crashes(files, earlier=None, **trigger):
        unharmed = install("unharmed", files, earlier, trigger)
        before = len(unharmed.log("step"))
        assert once(unharmed) == 0
        steps = [line["step"] for line in unharmed.log("step")[before:]]
        assert {"rename 1", "publish 1", "job_started 1", "job_ended 1", "store.advance 3"} <= set(steps)
        assert ("utime 1" in steps) == (request.param == "two file systems")
        for step in steps:
            each = install(step, files, earlier, trigger)
            print(f"killed after {step}")
            assert once(each, step) == -signal.SIGKILL
            yield each

    return crashes


def recover(once, filecue):
    """What each run id was given, in the order of the runs."""
    assert once(filecue) == 0
    assert not [line for line in filecue.log() if line.get("level") == "error" or line["event"] == "file_untraced"]
    assert not [*filecue.home.rglob(".filecue-*"), *filecue.work.rglob(".filecue-*")]
    assert not list(filecue.inbox.iterdir())
    attempts = (filecue.home / "journal").read_text().splitlines()
    return [line.partition(" ")[2] for line in dict.fromkeys(attempts)]


def test_kept_control_file_runs_once_and_replaces_the_one_before(once, crashes):
    for filecue in crashes({"go": "new\n"}, earlier={"go": "old\n"}, **CONTROL):
        assert recover(once, filecue) == ["old", "new"]
        assert contents(filecue.work) == {"go": "new\n"}


def test_moved_control_file_runs_once_and_ends_in_its_target(once, crashes):
    for filecue in crashes({"go": "go\n"}, **CONTROL, **MOVE):
        assert recover(once, filecue) == ["go"]
        assert (contents(filecue.work), contents(filecue.home / "done")) == ({}, {"go": "go\n"})


def test_control_file_delivered_again_before_the_restart_gets_its_own_run(once, crashes):
    for filecue in crashes({"go": "1\n"}, on_success="timestamp", **CONTROL):
        deliveries = ["1"] if (filecue.inbox / "go").exists() else ["1", "2"]
        if deliveries[1:]:
            put(filecue.inbox, {"go": "2\n"})
            # A single pass that attempts a run again may leave the next file of its name for next time.
            assert once(filecue) == 0
        assert recover(once, filecue) == deliveries
        kept = contents(filecue.work)
        assert sorted(map(str.strip, kept.values())) == deliveries
        assert all(re.fullmatch(rf"go\.{STAMP}", name) for name in kept)


def test_set_runs_once_whole_and_ends_together(once, crashes):
    files = {"a.csv": "data\n", "a.csv.done": "ok\n"}
    for filecue in crashes(files, requires="{{ file.name }}.done", **MOVE):
        moved = contents(filecue.home / "done")
        assert "a.csv" in moved or "a.csv.done" not in moved, "the signal came before its data"
        assert recover(once, filecue) == ["data ok"]
        assert (contents(filecue.work), contents(filecue.home / "done")) == ({}, files)


def test_folder_runs_once_whole_and_is_never_seen_in_part(once, crashes):
    files = {"run/end": "end\n", "run/lane/reads": "reads\n"}
    for filecue in crashes(files, unit="folder", patterns="end", **MOVE):
        for place in (filecue.inbox, filecue.work, filecue.home / "done"):
            if (place / "run").exists():
                assert contents(place / "run") == {"end": "end\n", "lane/reads": "reads\n"}
        assert recover(once, filecue) == ["end reads"]
        assert (list(filecue.work.iterdir()), contents(filecue.home / "done")) == ([], files)
