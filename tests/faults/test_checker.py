"""The checker can fail in each of its ways. Here the test plays a service, with the real sender and the real job."""

import fcntl
import hashlib
import json
import random
import subprocess

import pytest

from tests.faults import checker, soak
from tests.faults.lanes import WITNESS
from tests.faults.senders import Senders


class Scene:
    """One delivery, which its job is to see before it is moved."""

    def __init__(self, home, lane="sent_afar"):
        self.home = home
        list(Senders(home, random.Random(0)).deliver(lane))
        self.delivery = json.loads((home / "deliveries.jsonl").read_text())
        self.file, self.target = home / self.delivery["source"] / self.delivery["name"], home / "share/sent"
        self.target.mkdir(parents=True)

    def run(self, run="a1", attempt=1, event="created", companions=(), given=None):
        digest = given or hashlib.sha256(self.file.read_bytes()).hexdigest()
        file = {"relative": self.file.name, "path": str(self.file), "event": event, "sha256": digest}
        file["companions"] = [{"path": str(path)} for path in companions]
        about = {"id": run, "attempt": attempt, "job": self.delivery["jobs"][0], "files": [file]}
        subprocess.run(WITNESS, input=json.dumps(about), text=True, cwd=self.home, check=True)

    def move(self, name=None):
        self.file.rename(self.target / (name or self.file.name))

    def findings(self):
        return {kind for kind, _ in checker.check(self.home, [self.home / "disk", self.home / "share"])}


def does_right(scene):
    scene.run()
    scene.run(attempt=2)
    scene.move()


def skips_the_job(scene):
    scene.move()


def takes_an_interrupted_attempt_for_done(scene):
    scene.run()
    journal = scene.home / "attempts.jsonl"
    journal.write_text(journal.read_text()[:-5])
    scene.move()


def starts_the_job_on_half_a_file(scene):
    whole = scene.file.read_bytes()
    scene.file.write_bytes(whole[:10])
    scene.run(given=scene.delivery["digests"][0])
    scene.file.write_bytes(whole)
    does_right(scene)


def hashes_half_a_file(scene):
    scene.run(given=hashlib.sha256(scene.file.read_bytes()[:10]).hexdigest())
    does_right(scene)


def gives_a_second_run_id(scene):
    scene.run("b2")
    does_right(scene)


def deletes_what_it_should_move(scene):
    scene.run()
    scene.file.unlink()


def moves_only_a_part(scene):
    scene.run()
    scene.file.write_bytes(scene.file.read_bytes()[:10])
    scene.move()


def starts_an_attempt_beside_another(scene):
    with (scene.home / "attempts.locks").open("ab") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX)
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


def leaves_a_copy(scene):
    (scene.target / "copy").write_bytes(scene.file.read_bytes())
    does_right(scene)


SERVICES = {
    does_right: set(),
    skips_the_job: {"lost"},
    takes_an_interrupted_attempt_for_done: {"lost"},
    starts_the_job_on_half_a_file: {"partial"},
    hashes_half_a_file: {"partial"},
    gives_a_second_run_id: {"repeated"},
    deletes_what_it_should_move: {"destroyed"},
    moves_only_a_part: {"destroyed", "misplaced"},
    starts_an_attempt_beside_another: {"overlapping"},
    reports_a_deletion_that_never_was: {"imagined"},
    lists_a_file_that_no_condition_counts: {"imagined"},
    never_moves: {"misplaced"},
    leaves_it_under_a_private_name: {"misplaced"},
    leaves_a_copy: {"misplaced"},
}


@pytest.mark.parametrize("service", SERVICES)
def test_checker_finds_what_is_wrong_with_a_service_that(tmp_path, service):
    scene = Scene(tmp_path)
    service(scene)
    assert scene.findings() == SERVICES[service]


def test_each_kind_of_finding_has_its_case():
    assert set().union(*SERVICES.values()) == checker.KINDS.keys()


def test_set_that_lacks_a_member_is_partial(tmp_path):
    scene = Scene(tmp_path, "claimed_sets")
    companions = [path for path in scene.file.parent.iterdir() if path != scene.file]
    scene.run(companions=companions)
    assert "partial" not in scene.findings()
    scene.run(attempt=2, companions=companions[1:])
    assert "partial" in scene.findings()


def test_deletion_before_the_job_has_had_the_file_destroys_it(tmp_path):
    scene = Scene(tmp_path, "deleted")
    scene.file.unlink()
    assert scene.findings() == {"lost", "destroyed"}


def test_soak_tells_a_slow_leak_from_warming_up_and_from_spikes():
    def grows(values):
        return bool(soak.growth({"service memory, KiB": values}))

    assert grows([60_000 + 20 * sample for sample in range(400)])
    assert not grows([min(50_000 + 100 * sample, 60_000) + 9000 * (sample % 7 == 0) for sample in range(400)])
