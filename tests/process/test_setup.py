"""What a newcomer does first: the demo, the example config and installing."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from filecue.config.load import load
from tests.support.needs import need
from tests.support.service import clean_environment

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_the_demo_runs_each_file_once_and_whole(tmp_path):
    shown = run(sys.executable, CHECKOUT / "examples/demo.py", cwd=tmp_path)
    counted = sorted((name, int(lines)) for lines, name in re.findall(r"\| +(\d+) \S+/(\S+)\.csv", shown))
    assert counted == [("missed", 1), ("orders-0101", 4), ("orders-0102", 3), ("slow", 3)]


def test_the_example_config_works_as_it_is_and_with_its_comments_switched_on(filecue):
    shutil.copytree(CHECKOUT / "examples", filecue.home / "examples")
    text = (CHECKOUT / "config.example.toml").read_text()
    filecue.config.write_text(text)
    assert filecue.once() == 0
    assert len(filecue.log("run_succeeded")) == len(list(CHECKOUT.glob("examples/inbox/*.csv")))
    filecue.config.write_text(re.sub(r"(?m)^# (?=\w+ = )", "", text))
    assert load(str(filecue.config), {}).jobs["count"].timeout == 600


@pytest.mark.timeout(400)
def test_it_installs_from_git_and_works_outside_the_checkout(tmp_path):
    """pip builds the wheel from the last commit."""
    need((CHECKOUT / ".git").exists() and shutil.which("git"), "a git checkout")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(
        "venv/bin/pip",
        "install",
        "--no-compile",
        "-c",
        CHECKOUT / "requirements.lock",
        f"git+{CHECKOUT.as_uri()}",
        cwd=tmp_path,
    )
    shutil.copytree(CHECKOUT / "examples/inbox", tmp_path / "in")
    watch = ["watch", "in", "--once", "--settle", "0", "--state", "db", "--on-success", "delete", "--", "true"]
    run("venv/bin/filecue", *watch, cwd=tmp_path)
    assert not list((tmp_path / "in").iterdir())
