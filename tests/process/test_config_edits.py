import shutil

import pytest

from tests.support.service import HOLD, wait_for

ALL_EVENTS = ["created", "modified", "deleted"]


def ran(filecue):
    return sorted(name for _, name, _ in filecue.seen())


def leave_waiting(filecue):
    """Stop with `a` interrupted and `b` waiting."""
    filecue.deliver("a", "b")
    filecue.configure(filecue.recorder(HOLD), {"shutdown_grace": 0}, order="name").start().wait_attempts(1)
    filecue.stop()
    filecue.release()


def test_changes_while_the_service_was_down_are_found_at_start(filecue):
    filecue.deliver("kept", "changed", "removed")
    filecue.configure(events=ALL_EVENTS).once()
    filecue.deliver("new")
    (filecue.inbox / "changed").write_text("other")
    (filecue.inbox / "removed").unlink()
    filecue.once()
    assert sorted(filecue.seen()[3:]) == [
        ("created", "new", "new"),
        ("deleted", "removed", None),
        ("modified", "changed", "other"),
    ]


def test_narrowing_and_widening_deletes_nothing_and_repeats_nothing(filecue):
    (filecue.inbox / "sub").mkdir()
    filecue.deliver("a.csv", "b.xml", "c.xml", "sub/d.csv")
    filecue.configure(events=ALL_EVENTS, recursive=True).once()
    filecue.configure(events=ALL_EVENTS, patterns="*.csv").once()
    (filecue.inbox / "c.xml").unlink()
    filecue.configure(events=ALL_EVENTS, recursive=True).once()
    filecue.once()
    assert ran(filecue) == ["a.csv", "b.xml", "c.xml", "sub/d.csv"]


@pytest.mark.parametrize(
    ("existing", "expected"), [("process", ["late.csv", "old.csv", "old.xml"]), ("ignore", ["late.csv"])]
)
def test_existing_covers_what_an_edit_newly_matches(filecue, existing, expected):
    filecue.deliver("old.csv", "old.xml")
    filecue.configure(patterns="*.csv", existing=existing).once()
    filecue.deliver("late.csv")
    filecue.configure(existing=existing).once()
    assert ran(filecue) == expected


def test_a_renamed_trigger_keeps_its_ledger(filecue):
    filecue.deliver("a")
    filecue.once()
    filecue.deliver("b")
    filecue.configure(top={"triggers": {"renamed": filecue.trigger()}}).once()
    assert [(run["trigger"], run["files"][0]["relative"]) for run in filecue.attempts()] == [
        ("t", "a"),
        ("renamed", "b"),
    ]


@pytest.mark.each_store
def test_two_renamed_triggers_on_one_folder_each_keep_their_own(filecue):
    filecue.deliver("a.csv", "a.xml")
    for csv, xml in ("ab", "dc"):
        triggers = {csv: filecue.trigger(patterns="*.csv"), xml: filecue.trigger(patterns="*.xml")}
        filecue.configure(top={"triggers": triggers}).once()
    assert ran(filecue) == ["a.csv", "a.xml"]


def test_a_removed_triggers_runs_are_held_until_it_returns(filecue):
    leave_waiting(filecue)
    (filecue.home / "other").mkdir()
    (filecue.home / "other/c").touch()
    filecue.configure(top={"triggers": {"other": filecue.trigger(path="other")}}).start().wait_log("run_succeeded")
    filecue.wait_idle()
    assert (ran(filecue), filecue.metric("runs_open", state="held")) == (["a", "c"], 2)
    filecue.stop()
    filecue.configure().once()
    assert ran(filecue) == ["a", "a", "b", "c"]


def test_waiting_runs_go_to_the_job_that_the_trigger_now_names(filecue):
    leave_waiting(filecue)
    filecue.configure(top={"triggers": {"t": filecue.trigger(job="k")}, "jobs": {"k": filecue.recorder()}})
    assert filecue.once() == 0
    assert sorted((run["job"], run["files"][0]["relative"]) for run in filecue.attempts()[1:]) == [
        ("k", "a"),
        ("k", "b"),
    ]


def test_without_resume_runs_old_runs_are_held_and_new_files_run(filecue):
    leave_waiting(filecue)
    filecue.deliver("c")
    filecue.configure(top={"resume_runs": False}).start()
    wait_for(lambda: filecue.log("run_succeeded"))
    filecue.wait_idle()
    assert (ran(filecue), filecue.metric("runs_open", state="held")) == (["a", "c"], 2)
    filecue.stop()
    filecue.configure().once()
    assert ran(filecue) == ["a", "a", "b", "c"]


def test_instances_share_nothing(filecue):
    leave_waiting(filecue)
    filecue.configure(top={"instance": "second"}, order="name").once()
    first, *others = filecue.attempts()
    assert [(run["files"][0]["relative"], run["attempt"]) for run in others] == [("a", 1), ("b", 1)]
    assert first["id"] != others[0]["id"]


def test_a_held_deletion_gives_way_to_a_new_file(filecue):
    filecue.deliver("a")
    filecue.configure(filecue.recorder(f'[ -e "$FileName" ] || {HOLD}'), {"shutdown_grace": 0}, events=ALL_EVENTS)
    filecue.start().wait_log("run_succeeded")
    (filecue.inbox / "a").unlink()
    filecue.wait_attempts(2)
    filecue.stop()
    filecue.deliver("a")
    filecue.configure(top={"resume_runs": False}, events=ALL_EVENTS).once()
    assert [event for event, *_ in filecue.seen()] == ["created", "deleted", "created"]
    assert [line["runs"] for line in filecue.log("work_held")] == [1]


def test_an_earlier_move_target_inside_the_source_stays_out_of_view(filecue):
    filecue.deliver("a")
    filecue.configure(recursive=True, on_success={"move": "in/done"}).once()
    filecue.configure(recursive=True, on_success={"move": "done"}).once()
    assert ran(filecue) == ["a"]


@pytest.mark.parametrize(("copy", "again"), [(shutil.copy2, []), (shutil.copy, ["a", "b"])])
@pytest.mark.each_store
def test_a_new_path_keeps_the_ledger_if_it_holds_the_same_files(filecue, copy, again):
    filecue.deliver("a", "b", "left behind")
    filecue.configure(events=ALL_EVENTS).once()
    shutil.copytree(filecue.inbox, filecue.home / "new", copy_function=copy, ignore=shutil.ignore_patterns("left*"))
    (filecue.home / "new/c").touch()
    filecue.configure(events=ALL_EVENTS, path="new").once()
    assert sorted(name for _, name, _ in filecue.seen()[3:]) == [*again, "c"]


@pytest.mark.parametrize("has_mount_point", [False, True])
@pytest.mark.each_store
def test_a_tree_that_reaches_its_new_path_after_the_start_runs_nothing_again(filecue, has_mount_point):
    filecue.deliver("a", "b", "left behind")
    filecue.configure(events=ALL_EVENTS).once()
    if has_mount_point:
        (filecue.home / "new").mkdir()
    filecue.configure(events=ALL_EVENTS, path="new", poll="50ms").start()
    (filecue.inbox / "left behind").rename(filecue.inbox / "c")
    filecue.inbox.rename(filecue.home / "new")
    filecue.wait_log("run_succeeded")
    filecue.wait_idle()
    assert [name for _, name, _ in filecue.seen()[3:]] == ["c"]


@pytest.mark.parametrize("moved", ["before the start", "after it", "onto a mount point"])
@pytest.mark.each_store
def test_a_moved_tree_ignores_only_what_an_edit_newly_matches(filecue, moved):
    keys = {"existing": "ignore", "poll": "50ms"}
    filecue.deliver("a.csv", "b.csv", "old.txt")
    filecue.configure(patterns=["*.csv"], **keys).once()
    filecue.deliver("came meanwhile.csv")
    new = filecue.home / "new"
    if moved == "before the start":
        filecue.inbox.rename(new)
    elif moved == "onto a mount point":
        new.mkdir()
    filecue.configure(patterns=["*.csv", "*.txt"], path="new", **keys).start()
    if moved != "before the start":
        filecue.inbox.rename(new)
    filecue.wait_log("run_succeeded", timeout=10)
    filecue.wait_idle()
    assert ran(filecue) == ["came meanwhile.csv"]


def test_a_subfolder_that_a_late_tree_left_behind_makes_no_events_at_the_next_start(filecue):
    keys = {"events": ALL_EVENTS, "recursive": True, "poll": "50ms"}
    (filecue.inbox / "sub").mkdir()
    filecue.deliver("a", "b", "sub/c")
    filecue.configure(**keys).once()
    shutil.rmtree(filecue.inbox / "sub")
    (filecue.home / "new").mkdir()
    filecue.configure(path="new", **keys).start().wait_passes()
    filecue.inbox.rename(filecue.home / "new")
    filecue.wait_log("source_moved")
    filecue.wait_passes()
    filecue.stop()
    filecue.once()
    assert [event for event, *_ in filecue.seen()] == ["created"] * 3


def move_and_start(filecue, late):
    """The config already has the path `new`."""
    if late:
        filecue.start()
    filecue.inbox.rename(filecue.home / "new")
    if not late:
        filecue.start()


@pytest.mark.parametrize(("late", "old", "new"), [(True, "done", "done"), (False, "in/done", "new/done")])
@pytest.mark.each_store
@pytest.mark.usefixtures("unprivileged")
def test_an_open_disposal_follows_its_tree(filecue, late, old, new):
    (filecue.home / old).mkdir()
    filecue.configure(on_success={"move": old}).start()
    (filecue.home / old).chmod(0o555)
    filecue.deliver("a")
    filecue.wait_log("disposal_failed")
    filecue.stop()
    (filecue.home / old).chmod(0o755)
    filecue.deliver("b")
    move_and_start(filecue.configure(path="new", on_success={"move": new}, poll="50ms"), late)
    filecue.wait_log("file_moved", 2, timeout=10)
    assert ran(filecue) == sorted(each.name for each in (filecue.home / new).iterdir()) == ["a", "b"]


@pytest.mark.parametrize(("late", "kept"), [(True, ["kept"]), (False, [])])
def test_an_earlier_move_target_stays_out_of_view_in_a_moved_tree(filecue, late, kept):
    filecue.deliver("a")
    filecue.configure(recursive=True, on_success={"move": "in/done"}).once()
    filecue.deliver(*kept)
    filecue.configure(recursive=True).once()
    filecue.deliver("b")
    filecue.configure(path="new", recursive=True, poll="50ms")
    if late:
        move_and_start(filecue, late)
    else:
        shutil.copytree(filecue.inbox, filecue.home / "new")
        filecue.start()
    wait_for(lambda: "b" in ran(filecue))
    filecue.wait_idle()
    assert ran(filecue) == ["a", "b", *kept]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.each_store
def test_claimed_files_follow_a_tree_that_holds_nothing_else(filecue, late):
    filecue.deliver("a", "b")
    filecue.configure(filecue.recorder(HOLD), {"shutdown_grace": 0}, working_folder="in/work", order="name").start()
    filecue.wait_log("file_claimed", 2)
    (first,) = filecue.wait_attempts(1)
    filecue.stop()
    move_and_start(filecue.configure(path="new", working_folder="new/work", poll="50ms"), late)
    _, again, _ = filecue.wait_attempts(3, timeout=10)
    assert (again["id"], filecue.seen()[1:]) == (first["id"], [("created", name, name) for name in "ab"])


@pytest.mark.parametrize("how", ["renamed", "copied", "without its working folder"])
@pytest.mark.each_store
def test_claimed_files_follow_a_working_folder_that_moves_beside_the_tree(filecue, how):
    def configure(root, job):
        return filecue.configure(job, {"shutdown_grace": 0}, path=f"{root}/in", working_folder=f"{root}/work")

    old, new = filecue.home / "old", filecue.home / "new"
    filecue.put("old/in/a", "old/in/b")
    configure("old", filecue.recorder(HOLD)).start().wait_log("file_claimed", 2)
    filecue.wait_attempts(1)
    filecue.stop()
    (shutil.copytree if how == "copied" else shutil.move)(old, new)
    if how == "without its working folder":
        shutil.move(new / "work", old / "work")
    configure("new", filecue.recorder()).once()
    work = (old if how == "without its working folder" else new) / "work"
    assert sorted(run["files"][0]["path"] for run in filecue.attempts()[1:]) == [f"{work}/a", f"{work}/b"]


@pytest.mark.usefixtures("unprivileged")
def test_an_open_disposal_follows_a_target_that_moves_beside_the_tree(filecue):
    filecue.put("old/in/a")
    (filecue.home / "old/done").mkdir()
    filecue.configure(filecue.recorder("chmod 555 old/done"), path="old/in", on_success={"move": "old/done"})
    filecue.start().wait_log("disposal_failed")
    filecue.stop()
    (filecue.home / "old/done").chmod(0o755)
    (filecue.home / "old").rename(filecue.home / "new")
    filecue.configure(path="new/in", on_success={"move": "new/done"}).start().wait_log("file_moved")
    assert list(filecue.home.glob("*/done/a")) == [filecue.home / "new/done/a"]


@pytest.mark.parametrize("target", ["in/failed", "failed"])
@pytest.mark.each_store
def test_a_failed_run_can_be_retried_after_its_tree_has_moved(filecue, target):
    filecue.put("old/in/a")
    assert filecue.configure(filecue.recorder("false"), path="old/in", on_failure={"move": f"old/{target}"}).once() == 1
    (filecue.home / "old").rename(filecue.home / "new")
    filecue.configure(path="new/in", on_failure={"move": f"new/{target}"}).start()
    filecue.operate("runs", "retry", filecue.attempts()[0]["id"])
    assert filecue.wait_attempts(2)[1]["files"][0]["path"] == f"{filecue.home}/new/{target}/a"


@pytest.mark.each_store
def test_a_tree_that_is_moved_between_two_single_passes_runs_nothing_again(filecue):
    filecue.deliver("a", "b")
    filecue.once()
    filecue.put("new/on the mount point")
    filecue.configure(path="new").once()
    filecue.deliver("c")
    (filecue.home / "new").rename(filecue.home / "covered")
    filecue.inbox.rename(filecue.home / "new")
    assert filecue.once() == 0
    assert ran(filecue) == ["a", "b", "c", "on the mount point"]


def test_a_late_tree_waits_for_the_runs_of_what_was_claimed_before_it(filecue):
    filecue.deliver("a")
    filecue.once()
    filecue.put("new/b", "new/c")
    filecue.configure(filecue.recorder(HOLD), path="new", working_folder="work").start().wait_log("file_claimed", 2)
    filecue.deliver("d")
    filecue.inbox.rename(filecue.home / "new")
    filecue.wait_log("source_unreachable", timeout=10)
    filecue.release()
    filecue.wait_log("run_succeeded", 4)
    assert ran(filecue) == ["a", "b", "c", "d"]


def test_every_replica_follows_a_late_tree(fleet):
    home = fleet.home
    home.deliver("a")
    home.configure(on_success={"move": "in/done"}).once()
    home.configure(home.recorder(HOLD, concurrency=2), {"max_running": 1}, path="new", recursive=True, poll="50ms")
    fleet.start("x", "y")
    home.deliver("b", "c")
    home.inbox.rename(home.home / "new")
    home.wait_attempts(3, timeout=10)
    assert ran(home) == ["a", "b", "c"]


def test_late_trees_of_a_trigger_with_times_keep_a_run_that_outlasts_the_reload(filecue):
    def configure(root):
        keys = {"path": [f"{root}/x", f"{root}/y"], "windows": {}, "on_success": {"move": "done"}, "poll": "50ms"}
        return filecue.configure(filecue.recorder(HOLD), **keys)

    filecue.put("in/x/a", "in/y/b")
    configure("in").start().wait_attempts(1)
    wait_for(lambda: filecue.metric("runs_open") == 2)
    configure("new").reload()
    filecue.inbox.rename(filecue.home / "new")
    filecue.wait_log("source_moved", 2)
    filecue.release()
    filecue.wait_log("file_moved", 2)
    assert ran(filecue) == sorted(each.name for each in (filecue.home / "done").iterdir()) == ["a", "b"]
