"""Downloads on slow and broken links: they resume, give way, show their progress, and obey operators."""

import hashlib
import os
import random
import re
from functools import partial

import pytest

from tests.support.odd_s3 import HANG_UP, error
from tests.support.service import shell, wait_for

pytest_plugins = ["tests.support.links"]

LARGE = random.Random(1).randbytes(3_000_000)
NOTES_HASH = 'echo "$(basename "$FileName") $TRIGGER_ATTEMPT $(sha256sum < "$FileName" | cut -c1-64)" >> ran'


def ran(filecue):
    """The name, the attempt and the hash of each file that a job was given."""
    path = filecue.home / "ran"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def once(name, content):
    return name, "1", hashlib.sha256(content).hexdigest()


def begin_slowly(link, job=None, **keys):
    """Return when a sixth of the large file has arrived, on a link that would need many seconds for the rest."""
    link.put(large=LARGE)
    link.relay.rate = 1_500_000
    filecue = link.configure(job or shell(NOTES_HASH), **keys).start()
    wait_for(lambda: sum(link.kept()) > len(LARGE) / 6)
    link.relay.rate = 100_000
    return filecue


def finish_quickly(link):
    link.relay.rate = None
    link.filecue.wait_runs("t", "succeeded")
    wait_for(link.is_clean)


def test_download_resumes_after_a_cut_and_gives_way_after_the_second(link):
    # They are there from the start, since a pass takes long on a link that has just become slow.
    link.put(small1=b"1", small2=b"2")
    filecue = begin_slowly(link, order="name")
    filecue.wait_runs("t", "running", "waiting", "waiting")

    def has_passed(size):
        held = max(link.kept())
        assert held > len(LARGE) / 6, "it has started over"
        return held > size or ran(filecue)

    # A cut that comes while the last one is still being dealt with counts with it, so it may take more than two.
    cuts = 0
    while not ran(filecue):
        assert cuts < 6
        reads = link.reads("large")
        link.relay.cut()
        cuts += 1
        wait_for(lambda reads=reads: link.reads("large") > reads or ran(filecue))
        wait_for(partial(has_passed, max(link.kept()) + 30_000))
    assert cuts >= 2
    link.relay.rate = None
    wait_for(lambda: len(ran(filecue)) == 3)
    # It gives way only briefly, so it may be back before the second small file has had its turn.
    first, *others = ran(filecue)
    assert (first, sorted(others)) == (once("small1", b"1"), [once("large", LARGE), once("small2", b"2")])
    assert link.relay.downloaded < 1.3 * len(LARGE)


def test_download_resumes_after_a_kill_which_costs_no_attempt(link):
    filecue = begin_slowly(link, shell(NOTES_HASH, on_interrupt="fail"))
    before = sum(link.kept())
    wait_for(lambda: sum(link.kept()) > before + 150_000)
    filecue.kill()
    link.relay.cut()
    filecue.start()
    finish_quickly(link)
    assert ran(filecue) == [once("large", LARGE)]
    assert link.relay.downloaded < len(LARGE) + before


def test_shutdown_stops_a_download_at_once_and_the_next_start_goes_on(link):
    filecue = begin_slowly(link, top={"shutdown_grace": "10m"})
    filecue.stop()
    assert ran(filecue) == []
    link.relay.cut()
    filecue.start()
    finish_quickly(link)
    assert ran(filecue) == [once("large", LARGE)]
    assert link.relay.downloaded < 1.12 * len(LARGE)


@pytest.mark.each_store
def test_progress_is_shown_and_a_pause_stops_the_download_until_it_is_resumed(s3_link):
    filecue = begin_slowly(s3_link)
    progress = r"downloading large: [\d,]+ of 3,000,000 bytes \(\d+%\)"
    wait_for(lambda: filecue.runs()[0]["reason"])
    (run,) = filecue.runs()
    assert re.fullmatch(progress, run["reason"])
    (transfer,) = filecue.api("GET", "/triggers/t")["sources"][0]["transfers"]
    assert transfer["run_id"] == run["id"]
    assert re.search(f"t: {progress}", filecue.operate("status"))

    filecue.api("POST", "/triggers/t/pause")
    filecue.wait_runs("t", "held")
    assert sum(s3_link.kept()) < len(LARGE)
    filecue.api("POST", "/triggers/t/resume")
    finish_quickly(s3_link)
    assert ran(filecue) == [once("large", LARGE)]
    assert filecue.runs()[0]["reason"] is None


def test_download_is_finished_first_if_its_original_went_when_it_was_opened(sftp_link):
    sftp_link.server.oddities.add("read_once_on_open")
    filecue = begin_slowly(sftp_link)
    filecue.api("POST", "/triggers/t/pause")
    sftp_link.relay.rate = 1_500_000
    filecue.wait_runs("t", "held")
    assert (sftp_link.kept(), ran(filecue)) == ([len(LARGE)], [])


def test_download_is_finished_first_if_the_last_one_showed_the_server_to_be_a_mailbox(sftp_link):
    sftp_link.server.oddities.add("read_once")
    sftp_link.put(first=b"1")
    filecue = sftp_link.configure(shell(NOTES_HASH)).start()
    filecue.wait_runs("t", "succeeded")
    sftp_link.relay.rate = 100_000
    sftp_link.put(large=LARGE)
    wait_for(lambda: sum(sftp_link.kept()) > 1)
    filecue.api("POST", f"/runs/{filecue.runs()[1]['id']}/cancel")
    sftp_link.relay.rate = 2_000_000
    filecue.wait_runs("t", "succeeded", "cancelled")
    assert sftp_link.kept() == [len(LARGE)]


def test_cancel_stops_a_download_and_dismissing_the_run_frees_it(link):
    filecue = begin_slowly(link, on_success="delete")
    (run,) = filecue.runs()
    filecue.api("POST", f"/runs/{run['id']}/cancel")
    filecue.wait_runs("t", "cancelled")
    assert (ran(filecue), link.left()) == ([], ["large"])
    assert 0 < sum(link.kept()) < len(LARGE)
    filecue.api("POST", f"/runs/{run['id']}/dismiss")
    wait_for(link.is_clean)


def test_timeout_ends_a_download_and_on_failure_deletes_no_file_that_no_job_has_read(s3_link):
    filecue = begin_slowly(s3_link, shell(NOTES_HASH, timeout="2s"), on_failure="delete")
    (run,) = filecue.wait_runs("t", "failed")
    assert run["reason"].startswith("timed out after 2s of downloading large: ")
    assert (ran(filecue), s3_link.left()) == ([], ["large"])


def test_file_that_is_swapped_for_one_of_the_same_size_and_time_is_not_mixed_with_it(sftp_link):
    filecue = begin_slowly(sftp_link)
    filecue.stop()
    path, other = sftp_link.server.root / "in/large", LARGE[::-1]
    times = path.stat()
    path.write_bytes(other)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    filecue.start()
    finish_quickly(sftp_link)
    assert ran(filecue) == [once("large", other)]


def test_file_that_is_replaced_during_its_download_gets_a_run_for_the_new_version_alone(link):
    filecue = begin_slowly(link)
    filecue.api("POST", "/triggers/t/pause")
    filecue.wait_runs("t", "held")
    link.put(large=b"new")
    link.relay.rate = None
    filecue.api("POST", "/triggers/t/resume")
    filecue.wait_runs("t", "superseded", "succeeded")
    assert ran(filecue) == [once("large", b"new")]
    wait_for(link.is_clean)


@pytest.mark.parametrize("oddity", ["no_seek", "ignores_offsets"])
def test_server_that_cannot_resume_is_read_from_the_start(sftp_link, oddity):
    sftp_link.server.oddities.add(oddity)
    filecue = begin_slowly(sftp_link)
    sftp_link.relay.cut()
    finish_quickly(sftp_link)
    assert ran(filecue) == [once("large", LARGE)]


@pytest.mark.parametrize("answer", [error(403, "InvalidObjectState"), HANG_UP], ids=["archived", "hangs up"])
def test_file_that_cannot_be_downloaded_holds_up_no_other_and_says_why(s3_link, answer):
    s3_link.server.before = lambda request: answer if (request.method, request.key) == ("GET", "in/a") else None
    s3_link.put(a=b"1", b=b"2")
    filecue = s3_link.configure(shell(NOTES_HASH)).start()
    waiting, _ = filecue.wait_runs("t", "delayed", "succeeded")
    assert filecue.log("run_waiting")[0]["run_id"] == waiting["id"]
    assert filecue.log("run_waiting")[0]["reason"].startswith("it can't be downloaded: ")
    assert filecue.log("source_unreachable") == []
    s3_link.server.before = lambda request: None
    filecue.wait_runs("t", "succeeded", "succeeded")


@pytest.mark.each_store
def test_batch_runs_without_the_file_that_cannot_be_downloaded(s3_link):
    refusal = error(403, "InvalidObjectState")
    s3_link.server.before = lambda request: refusal if (request.method, request.key) == ("GET", "in/b") else None
    s3_link.put(a="1", b="2", c="3")
    filecue = s3_link.configure(batch=True, order="name", on_success="delete").start()
    filecue.wait_runs("t", "succeeded", "delayed")
    s3_link.put(d="4")
    filecue.wait_runs("t", "succeeded", "delayed", "succeeded")
    s3_link.server.before = lambda request: None
    filecue.wait_runs("t", "succeeded", "succeeded", "succeeded")
    assert [[file["content"] for file in each["files"]] for each in filecue.attempts()] == [["1", "3"], ["4"], ["2"]]
    assert s3_link.left() == []
    wait_for(s3_link.is_clean)
