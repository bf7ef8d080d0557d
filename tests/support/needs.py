"""What a test needs of the machine. Without it the test skips, except in CI, where it fails."""

import os
import shutil

import pytest


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_program(name):
    need(shutil.which(name), f"the program {name}")
