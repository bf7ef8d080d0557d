"""Triggers on odd SFTP servers. One service has a trigger and a server for each case."""

import os
import time
from contextlib import ExitStack

import pytest

from tests.support.odd_sftp import OddSftp
from tests.support.service import Filecue, wait_for

pytestmark = pytest.mark.xdist_group("sftp_triggers")

MOVE = {"on_success": {"move": "done"}}
CLAIM = MOVE | {"working_folder": "work"}
UNIT = {"unit": "folder", "patterns": "a"}
CLOSED = "folders_are_file_systems no_upload"
# By trigger: its server's oddities, and its keys. Each finds the file `a`, which a folder unit has in `unit`.
CASES = {
    "touched_move": ("rename_touches", MOVE),
    "touched_claim": ("rename_touches", CLAIM),
    "touched_folder": ("rename_touches", CLAIM | UNIT),
    "touched_stamp": ("rename_touches", {"on_success": "timestamp"}),
    "touched_delete": ("rename_touches no_size", {"on_success": "delete"}),
    "fixed_claim": ("no_rename", CLAIM),
    "fixed_delete": ("no_rename", {"on_success": "delete"}),
    "far_claim": ("folders_are_file_systems", CLAIM),
    "closed_move": (CLOSED, MOVE),
    "closed_touched": (f"{CLOSED} rename_touches", MOVE),
    "closed_folder": (CLOSED, MOVE | UNIT),
    "closed_touched_folder": (f"{CLOSED} rename_touches", CLAIM | UNIT),
    "closed_claim": (CLOSED, CLAIM),
    "no_size": ("no_size", CLAIM | {"min_size": 2}),
    "no_mtime": ("no_mtime", MOVE | {"max_age": "1h"}),
    "coarse": ("coarse_listing", {}),
    "grows": ("no_size", {"on_success": "delete"}),
    "unfinished": ("no_size no_mtime", {"on_success": "delete"}),
    "used_space": ("no_size", {"type": "condition", "check": "used_space", "when": "< 2"}),
    "file_age": ("zero_mtime", {"type": "condition", "check": "file_age", "when": "> 1h"}),
}


class Installation:
    def __init__(self, filecue, servers):
        self.filecue, self.servers = filecue, servers

    def log(self, trigger, event=None):
        return [line for line in self.filecue.log(event) if line.get("trigger") == trigger]

    def wait_log(self, trigger, event, count=1):
        wait_for(lambda: len(self.log(trigger, event)) >= count, 90)
        return self.log(trigger, event)

    def outlast_guard_window(self, trigger):
        """Wait until its server has been listed again, and whatever that has found has had its verdict."""
        requests = self.servers[trigger].requests
        listings = requests["opendir"]
        wait_for(lambda: requests["opendir"] >= listings + 2, 90)
        wait_for(lambda: self.filecue.metric("files_settling", trigger=trigger) == 0, 90)

    def files(self, trigger):
        return [each["files"][0] for each in self.filecue.attempts() if each["trigger"] == trigger]

    def left(self, trigger):
        """Return the files that people see."""
        return [name for name in self.servers[trigger].names("in") if ".filecue-" not in name]


def finish_upload_late(server):
    """Return a mishap by which the rest of the file comes just as its disposal begins."""

    def mishap(request, path):
        if request == "rename" and server.requests["rename"] == 1:
            server.put("in/a", "whole and more")

    return mishap


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    filecue, servers, triggers = Filecue(tmp_path_factory.mktemp("triggers")), {}, {}
    with ExitStack() as stack:
        for name, (oddities, keys) in CASES.items():
            server = servers[name] = stack.enter_context(OddSftp(tmp_path_factory.mktemp(name), *oddities.split()))
            server.put("in/unit/a" if "unit" in keys else "in/a", "whole")
            if name == "unfinished":
                server.mishap = finish_upload_late(server)
            triggers[name] = {"path": server.url("in"), "job": "j", "settle": 1, "poll": "500ms"} | server.keys | keys
            if "check" not in keys and name != "no_mtime":
                triggers[name]["download_to"] = "copies"
        stack.callback(filecue.close)
        filecue.configure(filecue.recorder(concurrency=4), top={"triggers": triggers}).start()
        yield Installation(filecue, servers)


def test_deleted_file_of_unstated_size_that_grows_gets_another_run(site):
    site.wait_log("grows", "file_deleted")
    server = site.servers["grows"]
    (hidden,) = (server.root / "in").iterdir()
    with hidden.open("a") as file:
        file.write(" and more")
    site.wait_log("grows", "run_succeeded", 2)
    assert [file["content"] for file in site.files("grows")] == ["whole", "whole and more"]


@pytest.mark.parametrize(
    ("trigger", "left"),
    [
        ("touched_move", ["done/a"]),
        ("touched_claim", ["done/a"]),
        ("touched_folder", ["done/unit/a"]),
        ("touched_delete", []),
        ("fixed_claim", ["done/a"]),
        ("fixed_delete", []),
        ("far_claim", ["done/a"]),
        ("no_size", ["done/a"]),
        ("no_mtime", ["done/a"]),
    ],
)
def test_file_has_one_run_and_its_disposal_ends(site, trigger, left):
    site.wait_log(trigger, "file_moved" if left else "file_deleted")
    assert (len(site.files(trigger)), site.left(trigger)) == (1, left)


def test_unfinished_file_with_neither_size_nor_time_runs_again_before_it_is_deleted(site):
    site.wait_log("unfinished", "file_deleted")
    assert [file["content"] for file in site.files("unfinished")] == ["whole", "whole and more"]


def test_time_stamp_with_a_new_time_starts_no_run(site):
    site.wait_log("touched_stamp", "file_moved")
    site.outlast_guard_window("touched_stamp")
    assert (len(site.files("touched_stamp")), len(site.left("touched_stamp"))) == (1, 1)


def test_move_that_cannot_end_puts_the_name_back_and_ends_later_without_another_run(site):
    closed = {name: "unit/a" if "unit" in keys else "a" for name, (_, keys) in CASES.items() if "closed" in name}
    for trigger, path in closed.items():
        is_claim = "working_folder" in CASES[trigger][1]
        (failure, *_) = site.wait_log(trigger, "claim_failed" if is_claim else "disposal_failed")
        assert "another file system" in failure["reason"]
        wait_for(lambda trigger=trigger, path=path: site.servers[trigger].names("in") == [path], 60)
    for trigger in closed:
        site.outlast_guard_window(trigger)
    for trigger in closed:
        site.servers[trigger].oddities.remove("no_upload")
    for trigger, path in closed.items():
        site.wait_log(trigger, "file_moved")
        assert (len(site.files(trigger)), site.left(trigger)) == (1, [f"done/{path}"]), trigger


def test_job_is_not_told_that_a_file_is_from_1970(site):
    site.wait_log("no_mtime", "run_succeeded")
    assert site.files("no_mtime")[0]["modified"] > "2020"


def test_change_within_a_minute_of_a_coarse_listing_is_seen(site):
    site.wait_log("coarse", "run_succeeded")
    server = site.servers["coarse"]
    before = int((server.root / "in/a").stat().st_mtime)
    server.put("next", "other")
    os.utime(server.root / "next", (time.time(), before ^ 1))
    (server.root / "next").rename(server.root / "in/a")
    site.wait_log("coarse", "run_succeeded", 2)
    assert [file["content"] for file in site.files("coarse")] == ["whole", "other"]


@pytest.mark.parametrize(("trigger", "lacking"), [("used_space", "sizes"), ("file_age", "times")])
def test_condition_on_what_is_not_stated_says_so_and_does_not_fire(site, trigger, lacking):
    wait_for(lambda: any(f"doesn't state its files' {lacking}" in str(line) for line in site.log(trigger)))
    assert site.log(trigger, "run_started") == []


def test_each_trait_of_a_server_is_logged_once(site):
    site.wait_log("touched_claim", "file_moved")
    origin = f":{site.servers['touched_claim'].port}"
    (line,) = [line for line in site.filecue.log("server_trait_learnt") if line["server"].endswith(origin)]
    assert "gives a renamed file a new time" in line["reason"]
