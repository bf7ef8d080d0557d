"""A file runs with its companions, once, and not before they are all there."""

import hashlib
import os
import time
from itertools import count, permutations

import pytest

from tests.support.mounts import paused
from tests.support.needs import need
from tests.support.service import HOLD, wait_for

DONE = "{{ file.name }}.done"
SUM = "{{ file.name }}.sum"
PARTS = ["{{ file.stem }}_*.pdf", "{{ file.stem }}.ok"]
_numbers = count()


def sets(filecue):
    """Each set that a job was given, as its file and then its companions."""
    return [
        (file["relative"], *sorted(each["relative"] for each in file["companions"]))
        for attempt in filecue.attempts()
        for file in attempt["files"]
        if not file["relative"].startswith("later")
    ]


def all_sets(filecue, *suffixes):
    """`sets`, once a set that is delivered after all else has had its run."""
    later = [f"later{number}{suffix}" for number in [next(_numbers)] for suffix in suffixes or ("", ".done")]
    filecue.deliver(*later)
    wait_for(lambda: any(name == later[0] for _, name, _ in filecue.seen()))
    wait_for(lambda: filecue.metric("runs_open") == 0)
    return sets(filecue)


def wait_reason(filecue, name, text):
    path = str(filecue.inbox / name)
    wait_for(lambda: any(line["path"] == path and text in line["reason"] for line in filecue.log("file_waiting")))


def checksum(content, name, algorithm="sha256"):
    return f"{hashlib.new(algorithm, content.encode()).hexdigest()}  {name}\n"


def listing(folder):
    return sorted(os.listdir(folder)) if folder.exists() else []


def test_file_waits_for_its_done_file_and_says_so(filecue, detection):
    filecue.configure(requires=DONE, **detection).start().deliver("a.csv", "lone.csv.done")
    wait_reason(filecue, "a.csv", "it waits for a.csv.done")
    assert filecue.attempts() == []
    filecue.deliver("a.csv.done")
    filecue.wait_attempts(1, timeout=10)
    assert all_sets(filecue) == [("a.csv", "a.csv.done")]


def test_every_order_of_arrival_gives_one_run_after_the_last_member(filecue, detection):
    filecue.configure(filecue.recorder(concurrency=4), patterns="*.xml", requires=PARTS, **detection).start()
    orders = list(permutations([".xml", "_1.pdf", ".ok"]))
    for step in range(3):
        assert sets(filecue) == []
        filecue.deliver(*(f"s{number}{order[step]}" for number, order in enumerate(orders)))
        all_sets(filecue, ".xml", "_1.pdf", ".ok")
    assert sorted(sets(filecue)) == [(f"s{n}.xml", f"s{n}.ok", f"s{n}_1.pdf") for n in range(len(orders))]


def test_set_waits_for_each_match_of_a_glob_to_be_closed(filecue):
    filecue.configure(filecue.recorder(args=["{{ file.companions }}"]), patterns="*.xml", requires=PARTS).start()
    with (filecue.inbox / "a_2.pdf").open("wb", buffering=0) as slow:
        slow.write(b"half")
        filecue.deliver("a.xml", "a_1.pdf", "a.ok", "ab_1.pdf")
        assert all_sets(filecue, ".xml", "_1.pdf", ".ok") == []
    attempt = filecue.wait_attempts(2)[1]
    assert sorted(attempt["argv"]) == [str(filecue.inbox / name) for name in ["a.ok", "a_1.pdf", "a_2.pdf"]]
    assert attempt["env"]["FileName"] == str(filecue.inbox / "a.xml")


@pytest.mark.parametrize("requires", [DONE, "{{ file.name }}.d?ne", "{{ file.name }}.{done,ok}"])
def test_glob_characters_in_a_name_stay_text(filecue, requires):
    odd = ["*", "a?", "[ab]", "{a,b}", "back\\slash", "!a", "-a", "{{ now }}", "new\nline", "é", "\udcff", "a|b"]
    for name in [*odd, "ab", "a"]:
        (filecue.inbox / name).touch()
    for name in [*odd, "ac", "b"]:
        (filecue.inbox / f"{name}.done").touch()
    assert filecue.configure(requires=requires, batch=True, on_success="delete").once() == 0
    assert sorted(sets(filecue)) == sorted((name, f"{name}.done") for name in odd)
    assert listing(filecue.inbox) == ["a", "ab", "ac.done", "b.done"]


@pytest.mark.parametrize("requires", [DONE, "{{ file.name }}.d*"])
def test_names_that_differ_only_in_case_keep_their_own_done_files(filecue, requires):
    filecue.deliver("A", "a", "a.done", "b", "B.DONE")
    need(len(listing(filecue.inbox)) == 5, "a file system that tells letter case apart")
    assert filecue.configure(requires=requires, patterns=["?"], order="name").once() == 0
    assert sets(filecue) == [("a", "a.done"), ("b", "B.DONE")]


def test_each_version_of_a_done_file_is_used_once_also_after_a_restart(filecue):
    filecue.deliver("a", "a.done")
    filecue.configure(requires=DONE).start().wait_log("run_succeeded")
    (filecue.inbox / "a").write_text("second")
    wait_reason(filecue, "a", "a.done")
    filecue.stop()
    (filecue.inbox / "a.done").chmod(0o600)
    assert all_sets(filecue.start()) == [("a", "a.done")]
    (filecue.inbox / "a.done").touch()
    assert all_sets(filecue) == [("a", "a.done")] * 2
    assert ("modified", "a", "second") in filecue.seen()


def test_kept_set_sent_again_unchanged_makes_no_run_and_uses_up_its_done_file(filecue):
    filecue.deliver("a", "a.done")
    filecue.configure(requires=DONE).start().wait_log("run_succeeded")
    filecue.deliver("a", "a.done")
    assert all_sets(filecue) == [("a", "a.done")]
    (filecue.inbox / "a").write_text("half of the next")
    assert all_sets(filecue) == [("a", "a.done")]


def test_companion_with_a_fixed_name_serves_one_file(filecue):
    filecue.deliver("a", "b", "go.flag")
    assert filecue.configure(requires="go.flag", order="name").once() == 0
    assert sets(filecue) == [("a", "go.flag")]


def test_done_file_that_was_taken_back_completes_nothing(filecue, detection):
    filecue.configure(requires=DONE, **detection).start().deliver("a.done")
    all_sets(filecue)
    (filecue.inbox / "a.done").unlink()
    filecue.deliver("a")
    assert all_sets(filecue) == []


@pytest.mark.parametrize(("algorithm", "repaired"), [("sha256", "a"), ("md5", "a.sum")])
def test_set_that_disagrees_waits_until_it_is_repaired(filecue, algorithm, repaired):
    right = {"a": "whole", "a.sum": checksum("whole", "a", algorithm)}
    wrong = {"a": "who", "a.sum": checksum("other", "a", algorithm)}
    for name in right:
        (filecue.inbox / name).write_text((wrong if name == repaired else right)[name])
    filecue.configure(checksum=SUM).start()
    wait_reason(filecue, "a", f"has the {algorithm} checksum")
    assert filecue.attempts() == []
    (filecue.inbox / repaired).write_text(right[repaired])
    filecue.wait_attempts(1, timeout=10)
    assert filecue.seen() == [("created", "a", "whole")]


@pytest.mark.parametrize("compare", ["content", "metadata"])
def test_checksum_lines_are_paired_with_their_files(filecue, compare):
    sums = {
        "bare": checksum("bare", ""),
        "renamed": checksum("renamed", "as-the-sender-had-it"),
        "folders": checksum("x", "other") + checksum("folders", "C:\\out\\folders"),
        "unlisted": checksum("unlisted", "x") + checksum("unlisted", "y"),
        "wrong": checksum("wrong", "x") + checksum("y", "wrong"),
        "garbage": "<html>",
        "empty": "",
    }
    for name, text in sums.items():
        filecue.deliver(name)
        (filecue.inbox / f"{name}.sum").write_text(text)
    filecue.configure(checksum=SUM, compare=compare).once()
    assert sorted(name for name, _ in sets(filecue)) == ["bare", "folders", "renamed"]
    assert len({line["path"] for line in filecue.log("file_waiting")}) == 4


def test_a_member_that_its_checksum_lists_in_another_case_is_verified(filecue):
    for stem, content in (("a", "a_1.pdf"), ("b", "what was sent")):
        filecue.deliver(f"{stem}.xml", f"{stem}_1.pdf")
        lines = checksum(f"{stem}.xml", f"{stem}.xml") + checksum(content, f"{stem}_1.PDF")
        (filecue.inbox / f"{stem}.xml.sum").write_text(lines)
    filecue.configure(patterns="*.xml", requires=PARTS[0], checksum=SUM).once()
    assert sets(filecue) == [("a.xml", "a.xml.sum", "a_1.pdf")]


def test_set_waits_for_a_companion_that_its_checksum_lists(filecue):
    members = ["a.xml", "a_1.pdf", "a_2.pdf"]
    (filecue.inbox / "a.xml.sum").write_text("".join(checksum(name, name) for name in [*members, "b_1.pdf"]))
    filecue.deliver("a.xml", "a_1.pdf")
    filecue.configure(patterns="*.xml", requires=PARTS[0], checksum=SUM).start()
    wait_for(lambda: filecue.log("file_waiting") or filecue.attempts())
    assert filecue.attempts() == []
    wait_reason(filecue, "a.xml", "a_2.pdf is listed")
    filecue.deliver("a_2.pdf")
    filecue.wait_attempts(1, timeout=10)
    assert sets(filecue) == [("a.xml", "a.xml.sum", "a_1.pdf", "a_2.pdf")]


def test_incomplete_and_disagreeing_sets_fail_in_time_with_no_attempt(filecue):
    failed = filecue.home / "failed"
    filecue.deliver("a", "a.done", "b", "b.done", "lone.done")
    (filecue.inbox / "b.sum").write_text(checksum("other", "b"))
    filecue.configure(requires=DONE, checksum=SUM, incomplete_after="500ms", on_failure={"move": failed}).start()
    wait_for(lambda: listing(failed) == ["a", "a.done", "b", "b.done", "b.sum"], 10)
    reasons = {os.path.basename(line["path"]): line["reason"] for line in filecue.log("run_failed")}
    assert "it waits for a.sum" in reasons["a"]
    assert "sha256 checksum" in reasons["b"]
    assert (filecue.attempts(), listing(filecue.inbox)) == ([], ["lone.done"])


@pytest.mark.each_store
def test_companion_that_comes_in_time_may_finish_after_the_limit(filecue):
    filecue.deliver("a")
    with (filecue.inbox / "a.done").open("w"):
        filecue.configure(requires=DONE, incomplete_after="300ms").start().deliver("b")
        filecue.wait_log("run_failed")
    assert all_sets(filecue) == [("a", "a.done")]
    assert [line["path"] for line in filecue.log("run_failed")] == [str(filecue.inbox / "b")]


@pytest.mark.parametrize("how", ["service", "once"])
def test_time_spent_incomplete_counts_across_restarts(filecue, how):
    filecue.deliver("a", "completed", "rewritten")
    filecue.configure(requires=DONE, incomplete_after="1h")
    if how == "once":
        assert filecue.once() == 0
    else:
        filecue.start().wait_log("file_waiting", 3)
        filecue.kill()
    expired = time.monotonic() + 0.5
    filecue.deliver("completed.done")
    (filecue.inbox / "rewritten").write_text("its time starts again")
    wait_for(lambda: time.monotonic() > expired)
    assert filecue.configure(requires=DONE, incomplete_after="500ms").once() == 1
    assert [line["path"] for line in filecue.log("run_failed")] == [str(filecue.inbox / "a")]
    assert sets(filecue) == [("completed", "completed.done")]


def test_batch_holds_the_complete_sets_in_order(filecue):
    filecue.deliver("c", "c.done", "b", "a.done", "a")
    assert filecue.configure(requires=DONE, batch=True, order="name").once() == 0
    assert (len(filecue.attempts()), sets(filecue)) == (1, [("a", "a.done"), ("c", "c.done")])


def test_once_pairs_sets_whose_members_are_decided_far_apart(filecue):
    files = [f"{number:03}" for number in range(400)]
    filecue.deliver(*(f"{name}.done" for name in files[::2]), *files, *(f"{name}.done" for name in files[1::2]))
    assert filecue.configure(requires=DONE, batch=True).once() == 0
    assert sorted(sets(filecue)) == [(name, f"{name}.done") for name in files]


def test_set_whose_member_changes_or_goes_while_queued_waits_again(filecue, detection):
    filecue.deliver(*(name + suffix for name in "abcd" for suffix in ("", ".done")))
    filecue.configure(filecue.recorder(HOLD), requires=DONE, order="name", **detection).start().wait_attempts(1)
    with paused(filecue.process):
        (filecue.inbox / "b").write_text("corrected")
        (filecue.inbox / "c.done").write_text("corrected")
        (filecue.inbox / "d.done").unlink()
    filecue.release()
    wait_reason(filecue, "d", "d.done")
    filecue.wait_attempts(3, timeout=10)
    assert sorted(all_sets(filecue)) == [(name, f"{name}.done") for name in "abc"]
    assert ("created", "b", "corrected") in filecue.seen()
    filecue.deliver("d.done")
    assert all_sets(filecue)[3:] == [("d", "d.done")]


@pytest.mark.parametrize("disposal", ["delete", "move", "timestamp"])
def test_whole_set_is_disposed_of_and_can_come_again(filecue, disposal):
    done, members = filecue.home / "done", ["a.ok", "a.xml", "a_1.pdf", "a_2.pdf"]
    on_success = {"move": done} if disposal == "move" else disposal
    filecue.configure(patterns="*.xml", requires=PARTS, on_success=on_success).start()
    for runs in (1, 2):
        with paused(filecue.process):
            filecue.deliver(*members)
        filecue.wait_attempts(runs, "end")
        wait_for(lambda: not set(members) & set(listing(filecue.inbox)))
    assert all_sets(filecue, ".xml", "_1.pdf", ".ok") == [("a.xml", "a.ok", "a_1.pdf", "a_2.pdf")] * 2
    left = [path.read_text() for folder in (filecue.inbox, done) for path in folder.glob("**/a*")]
    assert sorted(left) == ([] if disposal == "delete" else sorted(members * 2))


def test_one_signal_takes_all_the_files_before_it(filecue):
    filecue.deliver("a.csv", "b.csv", "c.txt", "batch.done")
    assert filecue.configure(patterns="batch.done", requires="*.csv", on_success="delete").once() == 0
    assert (sets(filecue), listing(filecue.inbox)) == ([("batch.done", "a.csv", "b.csv")], ["c.txt"])


def test_late_done_file_of_an_ignored_file_says_how_to_run_it(filecue):
    filecue.deliver("a", "whole", "whole.done")
    filecue.configure(requires=DONE, existing="ignore").start().wait_log("pass_ended")
    filecue.deliver("a.done")
    (line,) = filecue.wait_log("file_waiting", timeout=10)
    assert line["path"] == str(filecue.inbox / "a.done")
    assert 'existing = "ignore"' in line["reason"]
    assert "touch" in line["reason"]
    assert all_sets(filecue) == []
    (filecue.inbox / "a").touch()
    assert all_sets(filecue) == [("a", "a.done")]
    assert [line["path"] for line in filecue.log("file_waiting") if "companion" in line["reason"]] == [line["path"]]
