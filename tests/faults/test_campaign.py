"""The campaign's short form, and a real service that it must fail."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults import checker, trial
from tests.faults.installation import Installation
from tests.faults.senders import Senders
from tests.support.needs import need, need_program
from tests.support.remotes import find_sshd
from tests.support.service import wait_for

# All of them would take several times as long.
SOME_REMOTE_LANES = ["sftp_deleted", "sftp_moved", "sftp_mailbox_kept", "s3_moved", "s3_checksums", "s3_batches"]


def test_short_campaign_finds_nothing(tmp_path):
    need(sys.platform == "linux" and os.geteuid() == 0, "root on Linux, to mount file systems")
    need_program("bindfs")
    need_program("mkfs.ext4")
    need(find_sshd(), "the program sshd, from openssh-server")
    # In a process of its own, since it skews the clocks of all that it starts.
    command = [sys.executable, "-m", "tests.faults.campaign", "--seed", "1", "--kills", "10", "--calm", "3"]
    command += ["--life", "1.5", "--hurried", "--lanes", "local", *SOME_REMOTE_LANES]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | {"TMPDIR": str(tmp_path)}) as short:
        try:
            assert short.wait() == 0
        finally:
            short.terminate()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_service_that_has_lost_its_state_is_caught_repeating(tmp_path):
    service, senders, folders = (
        Installation(tmp_path),
        Senders(tmp_path, random.Random(0)),
        [tmp_path / "inbox", tmp_path / "disk"],
    )
    senders.prepare()
    try:
        trial.catch_up(service.start(), folders)
        service.stop()
        for path in tmp_path.glob("filecue.db*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        service.start()
        wait_for(lambda: "repeated" in {finding.kind for finding in checker.check(tmp_path, folders)})
    finally:
        service.end()
