"""The examples do what their comments say."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.mounts import fill
from tests.support.service import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(filecue):
    """Makes a copy of an example the installation's config, without what trying it by hand has left."""

    def copy(name, watched):
        home = filecue.home / name
        (home / watched).mkdir(parents=True)
        assert (EXAMPLES / name / watched).is_dir()
        for file in [EXAMPLES / name / "filecue.toml", *(EXAMPLES / name).glob("*.sh")]:
            shutil.copy(file, home)
        filecue.config = home / "filecue.toml"
        filecue.env["FILECUE_LISTEN"] = "127.0.0.1:0"
        return home

    return copy


def sh(home, *arguments):
    subprocess.run(["sh", *arguments], cwd=home, check=True, timeout=30)


def test_checksum_example_books_a_cut_off_file_only_after_its_repair(filecue, example):
    home = example("checksum", "in")
    filecue.start()
    sh(home, "send.sh", "monday")
    sh(home, "send.sh", "tuesday", "--cut")
    wait_for(lambda: any("sha256 checksum" in line["reason"] for line in filecue.log("file_waiting")))
    filecue.wait_log("run_succeeded")
    sh(home, "send.sh", "tuesday")
    wait_for(lambda: len(list(home.glob("done/*"))) == 6 and not os.listdir(home / "in"))
    assert (home / "booked.txt").read_text().split() == ["monday,100", "monday,250", "tuesday,100", "tuesday,250"]


def test_instrument_example_analyses_and_archives_the_complete_run(filecue, example):
    home = example("instrument", "runs")
    filecue.start()
    sh(home, "instrument.sh", "run-001")
    wait_for((home / "archive/run-001/RTAComplete.txt").exists)
    assert (home / "results.txt").read_text() == "run-001: 4 reads\n"


def test_low_disk_example_raises_one_alarm_for_a_full_disk(filecue, example, mounts):
    home = example("low-disk", "data")
    disk = mounts.tmpfs(home / "data", "1m")
    assert (filecue.once(), (home / "alarms.txt").exists()) == (0, False)
    fill(disk)
    assert filecue.once() == filecue.once() == 0
    assert (home / "alarms.txt").read_text() == f"{disk} has 0% free\n"


def test_low_disk_example_can_be_tried_with_a_raised_threshold(filecue, example):
    home = example("low-disk", "data")
    filecue.env["FILECUE_TRIGGERS__LOW_DISK__WHEN"] = "<= 100%"
    assert filecue.once() == 0
    assert (home / "alarms.txt").read_text().endswith("% free\n")
