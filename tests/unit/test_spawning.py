import os
import subprocess
import sys

# In a process of its own, as a spawner takes over the folder, PATH and standard input.
SCRIPT = r"""
import os
from filecue.actions.spawning import Spawner

spawner, empty = Spawner(".", {"PATH": os.defpath, "A": "inherited", "B": "inherited"}), os.open(os.devnull, 0)
for words, variables in eval(os.environ["STARTS"]):
    try:
        os.waitpid(spawner.spawn(words, variables, empty, 1), 0)
    except (OSError, ValueError) as error:
        print(type(error).__name__, flush=True)
"""


def output(folder, *starts):
    environment = os.environ | {"STARTS": ascii(starts)}
    return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder, env=environment).splitlines()


def test_each_process_has_its_own_variables_in_place_of_the_inherited(tmp_path):
    lines = output(tmp_path, (["env"], {"A": "first=\udcff"}), (["env"], {"A": ""}), (["env"], {"B": "é"}))
    assert [line for line in lines if not line.startswith(b"PATH=")] == [
        *(b"A=first=\xff", b"B=inherited"),
        *(b"A=", b"B=inherited"),
        *("B=é".encode(), b"A=inherited"),
    ]


def test_a_nul_makes_no_further_argument_or_variable(tmp_path):
    assert output(tmp_path, (["echo", "a\0b"], {"A": ""}), (["env"], {"A": "a\0C=b"})) == [b"ValueError"] * 2


def test_an_empty_name_is_no_program_that_may_yet_come(tmp_path):
    assert output(tmp_path, ([""], {"A": ""})) == [b"ValueError"]


def test_the_program_is_looked_for_on_the_path_of_each_process(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "tool").write_text(f"#!/bin/sh\necho {name}")
        (tmp_path / name / "tool").chmod(0o755)
    starts = [(["tool"], variables) for variables in ({"PATH": "a"}, {"PATH": "b"}, {"A": ""})]
    assert output(tmp_path, *starts) == [b"a", b"b", b"FileNotFoundError"]
