"""CPU time, user and system, of one check of a condition over 200,000 unchanged files with a warm cache.

Each check is held against filecue's own `files` pass over the same tree, and is measured in the same way: CPU
time divided by the rise of the counter of passes, from one lull to a later one. No condition holds, so none
starts a job. Afterwards each must report the value that the tree has.

The figures with a target, `file_count` and `used_space`, are the median of three interleaved rounds, each the mean
of three checks. Those that look at each file get one round, and are shown for information.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from benchmarks import full_pass
from benchmarks.recorder import recording
from benchmarks.report import CPU, Row, Target, Unmeasured
from benchmarks.rounds import Contender, Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Tree, Workspace

PASS = "a files pass"
_COUNT = {"check": "file_count", "when": "== 0"}
TALLIES: dict[str, Mapping[str, object]] = {
    "file_count": _COUNT,
    "used_space": {"check": "used_space", "when": "> 0"},
}
OF_EACH_FILE: dict[str, Mapping[str, object]] = {
    "file_size": {"check": "file_size", "when": "> 0"},
    "file_age": {"check": "file_age", "when": "> 30d"},
    "changed": _COUNT | {"changed": True},
    "stable_for": _COUNT | {"stable_for": "1h"},
}


def run(workspace: Workspace) -> Iterator[Row]:
    tree = workspace.tree(full_pass.FILES, 200)
    for checks, target, rounds in ((TALLIES, Target(1), 3), (OF_EACH_FILE, None, 1)):
        contenders: dict[str, Contender] = {name: partial(_check, tree, keys) for name, keys in checks.items()}
        contenders[PASS] = partial(full_pass.own_pass, tree)
        results = interleave(workspace, f"CPU for a check, {tree}", contenders, 1 if workspace.quick else rounds)
        yield from (results.row(f"CPU for a {name} check, {tree}", CPU, PASS, target, ours=name) for name in checks)


def _check(tree: Tree, keys: Mapping[str, object], scratch: Path) -> Samples:
    trigger = {"type": "condition", "settle": None, "poll": "500ms", "recursive": True, **keys}
    with (
        recording(scratch) as recorder,
        filecue(scratch, tree.root, {"command": recorder.command}, **trigger) as service,
    ):
        spent = full_pass.cpu_per_pass(service)
        if service.metric("filecue_checks_total", result="false") < full_pass.PASSES:
            raise Unmeasured("its checks did not come to false")
        value = service.metric("filecue_condition_value")
        # The files are empty, and none is new.
        is_right = value > 0 if keys["check"] == "file_age" else value == tree.files * (keys["check"] == "file_count")
        if not is_right:
            raise Unmeasured(f"measured {value:,.0f} in {tree}")
    return {CPU: [spent]}
