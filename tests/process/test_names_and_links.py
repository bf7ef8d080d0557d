"""Names are data, and only regular files inside the source count."""

import os
import shutil
import socket
import sys
from contextlib import chdir

import pytest

from tests.support.mounts import paused
from tests.support.service import HOLD

NAMES = [
    "two  spaces ",
    'it\'s "quoted"',
    "$(touch obeyed)",
    "`touch obeyed`; touch obeyed",
    "new\nline",
    "-rf",
    "{{ x }}",
    "{% if %}",
    "%FileName%",
    "*?[a]",
    "back\\slash",
    "\x1b[31mred",
    "cafe\u0301",
    "x" * 255,
]
if sys.platform == "linux":
    # macOS refuses the first, and takes the second for the decomposed name above.
    NAMES += [os.fsdecode(b"caf\xe9"), "caf\u00e9"]


def test_any_name_reaches_the_job_as_its_exact_bytes(filecue, detection, all_seen):
    job = filecue.recorder(args=["{{ file.name }}", "%FileName%"], concurrency=4)
    filecue.configure(job, **detection).start()
    for number, name in enumerate(NAMES):
        (filecue.inbox / name).write_text(str(number))
    assert set(all_seen()) == {("created", name, str(number)) for number, name in enumerate(NAMES)}
    for attempt in filecue.attempts():
        name = attempt["files"][0]["relative"]
        # A name must not become an option either.
        assert attempt["argv"] == ["./-rf" if name == "-rf" else name, str(filecue.inbox / name)]
        assert attempt["env"]["FileName"] == str(filecue.inbox / name)
    assert not (filecue.home / "obeyed").exists()

    filecue.stop()
    filecue.start()
    assert len(all_seen()) == len(NAMES)


def test_any_name_of_a_file_or_folder_survives_a_move(filecue):
    for name in NAMES:
        (filecue.inbox / name).mkdir()
        (filecue.inbox / name / name).write_text("x")
    filecue.configure({"command": ["true"]}, recursive=True, on_success={"move": "done"})
    assert filecue.once() == 0
    assert all((filecue.home / "done" / name / name).read_text() == "x" for name in NAMES)
    assert not any(os.listdir(filecue.inbox / name) for name in NAMES)


def make_things_that_are_not_files(filecue):
    inbox = filecue.inbox
    (filecue.home / "outside").mkdir()
    (filecue.home / "outside/secret").write_text("secret")
    (inbox / "own_folder").symlink_to(inbox)
    (inbox / "outer_folder").symlink_to(filecue.home / "outside")
    (inbox / "outer_file").symlink_to(filecue.home / "outside/secret")
    (inbox / "climbing").symlink_to("../outside/secret")
    (inbox / "through_a_link").symlink_to("outer_folder/secret")
    (inbox / "dangling").symlink_to("nothing")
    (inbox / "loop").symlink_to("loop")
    os.mkfifo(inbox / "pipe")
    (inbox / "to_pipe").symlink_to("pipe")
    # A socket's path may have only about 100 bytes.
    with chdir(inbox), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")


def test_stray_links_pipes_and_sockets_start_nothing_and_hang_nothing(filecue, detection, all_seen):
    filecue.configure(recursive=True, **detection).start()
    make_things_that_are_not_files(filecue)
    assert all_seen() == []
    filecue.stop()
    assert filecue.once() == 0
    assert len(filecue.attempts()) == 1
    assert not filecue.log("file_waiting")


def test_pipe_that_takes_a_queued_files_name_ends_its_run(filecue):
    for name in "ab":
        (filecue.inbox / name).write_text(name)
    filecue.configure(filecue.recorder(HOLD), order="name", detect="poll", poll="1h").start().wait_attempts(1)
    os.mkfifo(filecue.home / "pipe")
    (filecue.home / "pipe").rename(filecue.inbox / "b")
    filecue.release()
    assert filecue.wait_log("run_vanished")[0]["path"] == str(filecue.inbox / "b")
    assert filecue.seen() == [("created", "a", "a")]


def test_link_to_a_file_inside_the_source_counts_and_follows_its_target(filecue, detection, all_seen):
    target = filecue.inbox / ".store/target"
    target.parent.mkdir()
    target.write_text("one")
    filecue.configure(events=["created", "modified", "deleted"], **detection).start()
    (filecue.inbox / "link").symlink_to(".store/target")
    filecue.wait_attempts(1, "end")
    target.write_text("two")
    filecue.wait_attempts(2, "end")
    target.unlink()
    filecue.wait_attempts(3, "end")
    assert all_seen() == [("created", "link", "one"), ("deleted", "link", None), ("modified", "link", "two")]


def test_hard_link_is_an_arrival(filecue):
    (filecue.home / "a").write_text("a")
    filecue.start()
    os.link(filecue.home / "a", filecue.inbox / "a")
    filecue.wait_attempts(1, timeout=10)
    assert filecue.seen() == [("created", "a", "a")]


@pytest.mark.parametrize("recursive", [False, True])
def test_configmap_swap_modifies_only_the_files_that_differ(filecue, detection, all_seen, recursive):
    def publish(version, **files):
        (inbox / version).mkdir()
        for name, content in files.items():
            (inbox / version / name).write_text(content)
        (inbox / "..data_tmp").symlink_to(version)
        (inbox / "..data_tmp").rename(inbox / "..data")

    inbox = filecue.inbox
    publish("..1", changed="one", same="same")
    for name in ["changed", "same"]:
        (inbox / name).symlink_to(f"..data/{name}")
    filecue.configure(events=["created", "modified", "deleted"], recursive=recursive, **detection).start()
    filecue.wait_attempts(2, "end")
    publish("..2", changed="two", same="same")
    shutil.rmtree(inbox / "..1")
    filecue.wait_attempts(3, "end")
    assert all_seen() == [("created", "changed", "one"), ("created", "same", "same"), ("modified", "changed", "two")]


def test_folder_swapped_for_a_link_to_the_outside_is_not_followed(filecue):
    for folder in [filecue.inbox / "sub", filecue.home / "outside"]:
        folder.mkdir()
        (folder / "b").write_text("b")
    (filecue.inbox / "a").write_text("a")
    filecue.configure(filecue.recorder(HOLD), recursive=True, order="name", on_success="delete")
    filecue.start().wait_attempts(1)
    with paused(filecue.process):
        shutil.rmtree(filecue.inbox / "sub")
        (filecue.inbox / "sub").symlink_to(filecue.home / "outside")
    filecue.release()
    filecue.wait_log("run_vanished")
    filecue.wait_idle()
    assert filecue.seen() == [("created", "a", "a")]
    assert (filecue.home / "outside/b").exists()
