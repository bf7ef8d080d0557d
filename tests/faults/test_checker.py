"""The checker can fail in each of its ways. Here the test plays a service, with the real sender and the real job."""

import fcntl
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from tests.faults import checker, journals, soak
from tests.faults.bucket import Bucket
from tests.faults.findings import KINDS
from tests.faults.installation import family
from tests.faults.lanes import DOWNLOADS, LANES, WITNESS, jobs_of
from tests.faults.senders import Senders
from tests.support.service import wait_for


class Scene:
    """One delivery, which its job is to see before it is moved."""

    def __init__(self, home, lane="sent_afar", mood="", **for_senders):
        self.home = home
        self.senders = Senders(home, random.Random(0), **for_senders)
        self.job = jobs_of(lane)[0]
        self.delivery = _finish(self.senders.send(lane, mood=mood))
        self.file = self.delivery.source / self.delivery.lead
        self.target = home / (LANES[lane].ends_in(fails=False) or "nowhere")
        self.target.mkdir(parents=True, exist_ok=True)
        self._folders = [home / "disk", home / "share", home / "small", home / "sftp", home / "s3"]
        self._commands = 0

    def deliver_again(self):
        _finish(self.senders.send(self.delivery.lane, self.delivery.stem))

    def describe(self, path=None):
        """Return a file as a run's JSON names it."""
        path = path or self.file
        content = path.read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        return {
            "relative": self.file.name,
            "path": str(path),
            "event": "created",
            "sha256": digest,
            "size": len(content),
        }

    def start(self, run="a1", attempt=1, file=None, **changes):
        about = {"id": run, "attempt": attempt, "job": self.job, "files": [(file or self.describe()) | changes]}
        return self._start_witness(about)

    def run(self, *arguments, status=0, **changes):
        assert self.start(*arguments, **changes).wait() == status

    def tell(self, event="stuck"):
        notices = [{"event": event, "path": str(self.file)}]
        assert self._start_witness({"id": "n1", "attempt": 1, "job": "notices", "notices": notices}).wait() == 0

    def _start_witness(self, run):
        process = subprocess.Popen(WITNESS, stdin=subprocess.PIPE, text=True, cwd=self.home, process_group=0)
        with process.stdin:
            process.stdin.write(json.dumps(run))
        return process

    def move(self, name=None):
        self.file.rename(self.target / (name or self.file.name))

    def command(self, verb, running=(), run=None, *, worked=True):
        self._commands += 1
        self._note(command=self._commands, verb=verb, jobs=[] if run else [self.job], run=run)
        self._note(command=self._commands, worked=worked)
        self._note(command=self._commands, running=running)

    def show(self, state, attempt, run="a1"):
        """An operator sees the run in a list."""
        size = len(self.delivery.files[self.delivery.lead])
        about = {"job": self.job, "name": self.file.name, "size": size, "cancelling": False, "asked": 0}
        self._note(shown=run, state=state, attempt=attempt, **about)

    def kill(self):
        self._note(kill="the service alone", crash=False)

    def crash(self):
        self._note(kill="with its jobs", crash=True)

    def cut_power(self, emptied):
        emptied.write_bytes(b"")
        self.crash()
        self.senders.recover(self._folders)

    def _note(self, **line):
        journals.append(self.home / journals.OPERATIONS, **line)

    def findings(self):
        return {kind for kind, _ in checker.check(self.home, self._folders)}


class RemoteScene(Scene):
    """One delivery to a server, which its job is to see as a download before it is moved there."""

    def __init__(self, home, lane="sftp_hashed", mood="", **for_senders):
        super().__init__(home, lane, mood, **for_senders)
        self.download = home / DOWNLOADS / ".kept" / self.file.name
        self.download.parent.mkdir(parents=True)

    def fetch(self):
        shutil.copy(self.file, self.download)

    def run_download(self, *arguments, **changes):
        self.run(*arguments, file=self.describe(self.download), **changes)

    def look_for_original(self):
        for _ in range(2):
            self.senders.look_for_originals()

    def clear_up(self):
        self.download.unlink()
        self.move()


def _finish(steps):
    """Run a sender without its pauses, and return what it returns."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def does_right(scene, run="a1"):
    scene.run(run)
    scene.move()


def skips_the_job(scene):
    scene.move()


def takes_an_interrupted_attempt_for_done(scene):
    scene.run()
    journal = scene.home / journals.ATTEMPTS
    journal.write_text(journal.read_text()[:-5])
    scene.move()


def starts_the_job_on_half_a_file(scene):
    named, whole = scene.describe(), scene.file.read_bytes()
    scene.file.write_bytes(whole[:10])
    scene.run("b2", file=named)
    scene.file.write_bytes(whole)
    does_right(scene)


def hashes_half_a_file(scene):
    scene.run("b2", sha256=hashlib.sha256(scene.file.read_bytes()[:10]).hexdigest())
    does_right(scene)


def lets_the_job_read_the_next_delivery(scene):
    first = scene.describe()
    scene.deliver_again()
    scene.run(file=first)
    does_right(scene, "b2")


def lets_the_job_read_the_next_delivery_and_hashes_nothing(scene):
    first = scene.describe()
    scene.deliver_again()
    scene.run(file=first, sha256=None)
    does_right(scene, "b2")


def takes_the_file_aside_before_the_next_delivery(scene):
    aside = scene.file.parent / ".filecue-1" / scene.file.name
    aside.parent.mkdir()
    scene.file.rename(aside)
    scene.deliver_again()
    scene.run(file=scene.describe(aside))
    aside.rename(scene.target / "first")
    aside.parent.rmdir()
    does_right(scene, "b2")


def gives_a_second_run_id(scene):
    scene.run("b2")
    does_right(scene)


def gives_one_run_id_after_another(scene):
    for run in ("b2", "c3", "d4"):
        scene.run(run)
    does_right(scene)


def repeats_a_job_that_had_finished(scene):
    scene.run()
    scene.kill()
    scene.run(attempt=2)
    scene.move()


def repeats_a_job_that_was_killed_with_it(scene):
    scene.run()
    scene.crash()
    scene.run(attempt=2)
    scene.move()


def repeats_a_job_that_began_after_the_crash(scene):
    scene.crash()
    repeats_a_job_that_had_finished(scene)


def repeats_a_job_that_was_cancelled(scene):
    scene.run()
    scene.command("cancel", run="a1")
    scene.run(attempt=2)
    scene.move()


def says_nothing_of_a_queued_file_that_was_replaced(scene):
    scene.show("waiting", 0)
    scene.deliver_again()
    scene.tell("failed")
    does_right(scene, "b2")


def tells_of_a_queued_file_that_was_replaced(scene):
    says_nothing_of_a_queued_file_that_was_replaced(scene)
    scene.tell()


def tells_only_of_an_earlier_trouble_with_that_name(scene):
    scene.tell()
    says_nothing_of_a_queued_file_that_was_replaced(scene)


def says_nothing_of_a_cancelled_file_that_was_replaced(scene):
    scene.show("cancelled", 0)
    scene.deliver_again()
    does_right(scene, "b2")


def never_saw_the_file_that_was_replaced(scene):
    scene.deliver_again()
    does_right(scene)


def starts_a_job_during_a_pause(scene):
    scene.command("pause")
    scene.command("retry")
    does_right(scene)
    scene.command("resume")


def starts_a_job_after_a_pause(scene):
    scene.command("pause")
    scene.command("resume")
    does_right(scene)


def had_started_the_job_before_the_pause(scene):
    scene.command("pause", running=[["a1", 1]])
    does_right(scene)


def starts_a_job_after_refusing_a_pause(scene):
    scene.command("pause", worked=False)
    does_right(scene)


def starts_a_held_job_as_it_is_cancelled(scene):
    scene.command("pause")
    scene.command("stop --cancel", running=[["a1", 1]])
    does_right(scene)


def starts_a_job_after_stop_with_cancel(scene):
    scene.command("stop --cancel")
    scene.command("retry --all")
    does_right(scene)


def starts_a_cancelled_job_that_is_retried(scene):
    scene.command("stop --cancel")
    scene.command("retry", run="a1")
    does_right(scene)


def deletes_what_it_should_move(scene):
    scene.run()
    scene.file.unlink()


def moves_only_a_part(scene):
    scene.run()
    scene.file.write_bytes(scene.file.read_bytes()[:10])
    scene.move()


def loses_to_a_cut_what_no_job_had_finished(scene):
    scene.cut_power(emptied=scene.file)


def loses_to_a_cut_what_had_succeeded(scene):
    scene.run()
    scene.cut_power(emptied=scene.file)
    scene.show("succeeded", 1)


def archives_a_file_that_a_cut_empties(scene):
    does_right(scene)
    scene.cut_power(emptied=scene.target / scene.file.name)


def passes_what_a_cut_has_left_for_the_whole(scene):
    named = scene.describe()
    aside = scene.file.rename(scene.file.with_name(".filecue-1"))
    scene.cut_power(emptied=aside)
    scene.run(file=named, path=str(aside))
    aside.unlink()


def starts_an_attempt_beside_another(scene):
    (scene.home / "witness").mkdir()
    with (scene.home / "witness/a1.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        does_right(scene)


def reports_a_deletion_that_never_was(scene):
    scene.run("b2", event="deleted")
    does_right(scene)


def lists_a_file_that_no_condition_counts(scene):
    scene.run("b2", event="matched")
    does_right(scene)


def never_moves(scene):
    scene.run()


def leaves_it_under_a_private_name(scene):
    scene.run()
    scene.move(".filecue-1")


def leaves_an_empty_private_folder(scene):
    (scene.file.parent / ".filecue-1").mkdir()
    does_right(scene)


def leaves_a_copy(scene):
    (scene.target / "copy").write_bytes(scene.file.read_bytes())
    does_right(scene)


SERVICES = {
    does_right: set(),
    skips_the_job: {"lost"},
    takes_an_interrupted_attempt_for_done: {"lost"},
    starts_the_job_on_half_a_file: {"partial"},
    hashes_half_a_file: {"partial"},
    lets_the_job_read_the_next_delivery: {"swapped"},
    lets_the_job_read_the_next_delivery_and_hashes_nothing: {"swapped"},
    takes_the_file_aside_before_the_next_delivery: set(),
    gives_a_second_run_id: {"repeated"},
    gives_one_run_id_after_another: {"looping"},
    repeats_a_job_that_had_finished: {"redone"},
    repeats_a_job_that_was_killed_with_it: set(),
    repeats_a_job_that_began_after_the_crash: {"redone"},
    repeats_a_job_that_was_cancelled: set(),
    says_nothing_of_a_queued_file_that_was_replaced: {"untold"},
    tells_of_a_queued_file_that_was_replaced: set(),
    tells_only_of_an_earlier_trouble_with_that_name: {"untold"},
    says_nothing_of_a_cancelled_file_that_was_replaced: set(),
    never_saw_the_file_that_was_replaced: set(),
    starts_a_job_during_a_pause: {"disobeyed"},
    starts_a_job_after_a_pause: set(),
    had_started_the_job_before_the_pause: set(),
    starts_a_job_after_refusing_a_pause: set(),
    starts_a_held_job_as_it_is_cancelled: {"disobeyed"},
    starts_a_job_after_stop_with_cancel: {"disobeyed"},
    starts_a_cancelled_job_that_is_retried: set(),
    deletes_what_it_should_move: {"destroyed"},
    moves_only_a_part: {"destroyed", "truncated"},
    loses_to_a_cut_what_no_job_had_finished: set(),
    loses_to_a_cut_what_had_succeeded: {"destroyed"},
    archives_a_file_that_a_cut_empties: {"truncated"},
    passes_what_a_cut_has_left_for_the_whole: {"partial"},
    starts_an_attempt_beside_another: {"overlapping"},
    reports_a_deletion_that_never_was: {"imagined"},
    lists_a_file_that_no_condition_counts: {"imagined"},
    never_moves: {"misplaced"},
    leaves_it_under_a_private_name: {"misplaced", "leftover"},
    leaves_an_empty_private_folder: {"leftover"},
    leaves_a_copy: {"misplaced"},
}


@pytest.mark.parametrize("service", SERVICES)
def test_checker_finds_what_is_wrong_with_a_service_that(tmp_path, service):
    scene = Scene(tmp_path)
    service(scene)
    assert scene.findings() == SERVICES[service]


def downloads_runs_and_moves(scene, run="a1"):
    scene.fetch()
    scene.look_for_original()
    scene.run_download(run)
    scene.clear_up()
    scene.look_for_original()


def hands_over_a_download_that_was_cut_short(scene):
    scene.download.write_bytes(scene.file.read_bytes()[:-1])
    scene.run_download("b2")
    downloads_runs_and_moves(scene)


def removes_a_download_under_its_job(scene):
    scene.run(file=scene.describe(), path=str(scene.download), status=1)
    downloads_runs_and_moves(scene)


def resumes_a_download_from_the_next_delivery(scene):
    begun = scene.file.read_bytes()[:20]
    scene.deliver_again()
    scene.download.write_bytes(begun + scene.file.read_bytes()[20:])
    scene.run_download("b2")
    downloads_runs_and_moves(scene)


def gives_a_retry_the_next_delivery(scene):
    scene.fetch()
    scene.run_download()
    scene.crash()
    scene.deliver_again()
    scene.fetch()
    scene.run_download(attempt=2)
    scene.clear_up()


def runs_its_download_and_then_the_next_delivery(scene):
    scene.fetch()
    scene.deliver_again()
    scene.run_download("b2")
    downloads_runs_and_moves(scene)


def downloads_it_under_a_second_run_id(scene):
    scene.fetch()
    scene.run_download("b2")
    downloads_runs_and_moves(scene)


def moves_the_original_before_the_job(scene):
    scene.fetch()
    scene.move()
    scene.look_for_original()
    scene.run_download()
    scene.download.unlink()


def keeps_the_original_under_a_private_name_for_the_job(scene):
    scene.file = scene.file.rename(scene.file.with_name(".filecue-1"))
    scene.look_for_original()
    scene.file = scene.file.rename(scene.file.with_name(scene.delivery.lead))
    downloads_runs_and_moves(scene)


def deletes_the_original_after_a_copy_that_failed(scene):
    downloads_runs_and_moves(scene)
    (scene.target / scene.file.name).unlink()


def copies_it_to_the_target_twice(scene):
    shutil.copy(scene.file, scene.target / "again")
    downloads_runs_and_moves(scene)


def strands_a_private_name_on_the_server(scene):
    scene.file.with_name(".filecue-1").touch()
    downloads_runs_and_moves(scene)


def keeps_a_part_of_a_download_for_ever(scene):
    downloads_runs_and_moves(scene)
    scene.download.write_bytes(b"deliv")


REMOTE_SERVICES = {
    downloads_runs_and_moves: set(),
    hands_over_a_download_that_was_cut_short: {"partial"},
    removes_a_download_under_its_job: {"partial"},
    resumes_a_download_from_the_next_delivery: {"partial"},
    gives_a_retry_the_next_delivery: {"swapped"},
    runs_its_download_and_then_the_next_delivery: set(),
    downloads_it_under_a_second_run_id: {"repeated"},
    moves_the_original_before_the_job: {"premature"},
    keeps_the_original_under_a_private_name_for_the_job: set(),
    deletes_the_original_after_a_copy_that_failed: {"destroyed"},
    copies_it_to_the_target_twice: {"misplaced"},
    strands_a_private_name_on_the_server: {"leftover"},
    keeps_a_part_of_a_download_for_ever: {"leftover"},
}


@pytest.mark.parametrize("service", REMOTE_SERVICES)
def test_checker_finds_what_is_wrong_on_a_server_with_a_service_that(tmp_path, service):
    scene = RemoteScene(tmp_path)
    service(scene)
    assert scene.findings() == REMOTE_SERVICES[service]


def test_each_kind_of_finding_has_its_case():
    assert set().union(*SERVICES.values(), *REMOTE_SERVICES.values()) == KINDS.keys()


def test_original_whose_job_has_failed_must_stay(tmp_path):
    scene = RemoteScene(tmp_path, "sftp_refused", "bad")
    scene.run(status=1)
    assert scene.findings() == set()
    scene.file.unlink()
    assert scene.findings() == {"destroyed"}


def test_file_that_a_mailbox_has_removed_must_run_from_its_download(tmp_path):
    scene = RemoteScene(tmp_path, "sftp_mailbox_hashed")
    scene.fetch()
    scene.file.unlink()
    scene.look_for_original()
    assert scene.findings() == {"lost", "destroyed", "leftover"}
    scene.run_download()
    scene.download.unlink()
    assert scene.findings() == set()


def test_retry_must_not_get_the_download_that_the_first_attempt_has_spoilt(tmp_path):
    scene = RemoteScene(tmp_path, mood="spoils")
    scene.fetch()
    named = scene.describe(scene.download)
    scene.run(file=named, status=1)
    scene.start(attempt=2, file=named).wait()
    assert "partial" in scene.findings()


def test_bucket_is_judged_by_its_objects(tmp_path):
    bucket = Bucket(tmp_path / "s3")
    scene = RemoteScene(tmp_path, "s3_deleted", backings={"s3": bucket.root}, buckets=[bucket])
    scene.deliver_again()
    scene.run()
    assert scene.findings() == {"misplaced"}
    (key,) = bucket.objects
    bucket.remove(key)
    bucket.put("deleted/in/.filecue-1", b"")
    assert scene.findings() == {"leftover"}


def test_set_that_lacks_a_member_is_partial(tmp_path):
    scene = Scene(tmp_path, "claimed_sets")
    companions = [scene.describe(path) for path in scene.file.parent.iterdir() if path != scene.file]
    scene.run(companions=companions)
    assert "partial" not in scene.findings()
    scene.run(attempt=2, companions=companions[1:])
    assert "partial" in scene.findings()


def test_deletion_before_the_job_has_had_the_file_destroys_it(tmp_path):
    scene = Scene(tmp_path, "deleted")
    scene.file.unlink()
    assert scene.findings() == {"lost", "destroyed"}


def test_job_of_a_trigger_that_keeps_files_may_read_the_next_delivery(tmp_path):
    scene = Scene(tmp_path, "kept")
    first = scene.describe()
    scene.deliver_again()
    scene.run(file=first)
    scene.run("b2")
    assert scene.findings() == set()


def test_retry_of_a_failure_whose_bytes_were_sent_again_and_booked_repeats_them(tmp_path):
    scene = Scene(tmp_path, "sorted", "early")
    scene.run(status=1)
    failed = tmp_path / "small/failed" / scene.file.name
    failed.parent.mkdir(parents=True)
    scene.file.rename(failed)
    _finish(scene.senders.send_again_after_failure(scene.delivery))
    does_right(scene, "b2")
    assert scene.findings() == set()
    scene.run(attempt=2, file=scene.describe(failed))
    assert scene.findings() == {"repeated"}


@pytest.mark.parametrize("mood", ["renames", "changes", "beside"])
def test_job_may_meddle_with_its_file_which_must_still_be_moved_and_run_once(tmp_path, mood):
    scene = Scene(tmp_path, mood=mood)
    scene.run()
    assert scene.findings() == {"misplaced"}
    scene.move()
    assert scene.findings() == set()
    scene.run("b2", file=scene.describe(scene.target / scene.file.name))
    assert scene.findings() == {"repeated"}


@pytest.mark.parametrize(("lane", "findings"), [("batches", set()), ("deleted", {"misplaced"})])
def test_file_that_grew_under_its_job_may_be_spared_only_on_a_share_and_with_a_notice(tmp_path, lane, findings):
    scene = Scene(tmp_path, lane, "changes")
    scene.run()
    assert scene.findings() == {"misplaced"}
    scene.tell()
    assert scene.findings() == findings


def test_file_that_its_own_job_has_removed_is_not_missed(tmp_path):
    scene = Scene(tmp_path, mood="removes")
    scene.run()
    assert not scene.file.exists()
    assert scene.findings() == set()


def test_what_a_job_wrote_beside_its_file_must_not_be_deleted(tmp_path):
    scene = Scene(tmp_path, mood="beside")
    does_right(scene)
    (receipt,) = scene.file.parent.iterdir()
    receipt.unlink()
    assert scene.findings() == {"destroyed"}


def test_loop_under_keep_must_be_told_and_slowed(tmp_path):
    scene = Scene(tmp_path, "looped", "changes")
    scene.run()
    journal = tmp_path / journals.ATTEMPTS
    one_run = journal.read_text()

    def loop(runs):
        journal.write_text("".join(one_run.replace('"a1"', f'"a{number}"') for number in range(runs)))

    loop(5)
    assert scene.findings() == set()
    loop(15)
    assert scene.findings() == {"looping"}
    scene.tell()
    assert scene.findings() == set()
    loop(70)
    scene.tell()
    assert scene.findings() == {"looping"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_child_that_outlives_the_end_of_its_process_group_overlaps_the_next_attempt(tmp_path):
    scene = Scene(tmp_path, mood="forks")
    first = scene.start()
    (child,) = wait_for(lambda: family(first.pid)[1:])
    try:
        wait_for(lambda: os.getpgid(child) != first.pid)
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
        scene.run(attempt=2)
    finally:
        os.kill(child, signal.SIGKILL)
    scene.move()
    assert scene.findings() == {"overlapping"}


def test_soak_tells_a_slow_leak_from_warming_up_and_from_spikes():
    def grows(values):
        return bool(soak.growth({"service memory, KiB": values}))

    assert grows([60_000 + 20 * sample for sample in range(400)])
    assert not grows([min(50_000 + 100 * sample, 60_000) + 9000 * (sample % 7 == 0) for sample in range(400)])
