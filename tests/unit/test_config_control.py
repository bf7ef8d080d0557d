"""What a config may say of control triggers and working folders."""

import pytest

from filecue.config.load import load
from tests.support.service import toml

CONTROL = {"type": "control", "path": "in", "patterns": "*.trg", "working_folder": "work", "job": "j"}
FILES = {"type": None, "working_folder": None}


@pytest.fixture
def read(tmp_path):
    """Each trigger is given by how it differs from `CONTROL`."""

    def read(**triggers):
        path = tmp_path / "filecue.toml"
        tables = {name: CONTROL | keys for name, keys in triggers.items()}
        path.write_text(f'jobs.j.command = ["true"]\ntriggers = {toml(tables)}\n')
        return load(str(path), {})

    return read


def test_defaults(read, tmp_path):
    trigger = read(a={}).triggers["a"]
    assert (trigger.settle, trigger.default_poll, trigger.unknown_params) == (1, 60, "fail")
    assert trigger.working_folder == str(tmp_path / "work")
    assert trigger.on_success.kind is trigger.on_failure.kind is None


@pytest.mark.parametrize(
    ("keys", "key", "cause"),
    [
        ({"working_folder": None}, "working_folder", "missing"),
        ({"batch": True}, "batch", 'for type = "files"'),
        ({"events": "deleted"}, "events", 'for type = "files"'),
        ({"existing": "ignore"}, "existing", 'for type = "files"'),
        ({"unknown_params": "skip"}, "unknown_params", '"ignore"'),
        (FILES | {"unknown_params": "ignore"}, "unknown_params", 'for type = "control"'),
        ({"working_folder": "in"}, "working_folder", "own path"),
        ({"working_folder": "x/../in/"}, "working_folder", "own path"),
        ({"path": ["in", "work"]}, "working_folder", "own path"),
        ({"working_folder": "in/work", "recursive": True}, "working_folder", "subfolder that the trigger watches"),
        ({"on_success": {"move": "in"}}, "on_success", "own path"),
        ({"on_failure": {"move": "./in/"}}, "on_failure", "own path"),
        ({"on_success": {"move": "in/{{ file.stem }}"}, "recursive": True}, "on_success", "subfolder"),
        ({"on_success": {"move": "work"}}, "on_success", "in working_folder already"),
    ],
)
def test_trigger_that_cannot_work_is_refused(problem, keys, key, cause):
    found = problem(a=keys)
    assert found.startswith(f"triggers.a.{key}: ")
    assert cause in found


@pytest.mark.parametrize("keys", [{}, {"recursive": True, "exclude": ["work", "done"]}])
def test_subfolders_that_are_not_watched_may_take_its_files(read, keys):
    assert read(a={"working_folder": "in/work", "on_success": {"move": "in/done"}} | keys)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {}),
        ({}, {"patterns": "go.trg"}),
        ({}, {"patterns": "GO.TRG"}),
        ({}, {"patterns": "billing-*"}),
        ({}, {"patterns": "*.{go,trg}"}),
        ({}, {"path": ["other", "in"]}),
        ({"recursive": True}, {"path": "in/sub"}),
    ],
)
def test_two_control_triggers_that_could_claim_one_file_are_refused(problem, one, other):
    assert "could claim the same file" in problem(a=one, b=other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"patterns": "*.go"}),
        ({}, {"path": "in/sub"}),
        ({"exclude": "go.trg"}, {"patterns": "go.trg"}),
        ({"patterns": "a-*"}, {"patterns": "b-*"}),
        ({"case_sensitive": True}, {"case_sensitive": True, "patterns": "*.TRG"}),
    ],
)
def test_control_triggers_with_files_of_their_own_may_share_their_folders(read, one, other):
    assert read(a=one, b=other)


def test_files_trigger_that_would_lose_its_files_to_a_claim_is_refused(problem):
    assert problem(a={}, b=FILES).startswith('triggers.a.working_folder: takes away files that trigger "b"')


@pytest.mark.parametrize("other", [{"working_folder": "work2"}, FILES | {"on_success": "delete"}])
def test_working_folder_that_another_trigger_would_empty_is_refused(problem, other):
    assert problem(a={}, b=other | {"path": "work"}).startswith('triggers.a.working_folder: trigger "b" would take')


def test_chain_may_go_on_but_not_round(read, problem):
    stages = {"a": {"on_success": {"move": "b"}}, "b": {"path": "b", "on_success": {"move": "c"}}}
    assert read(**stages, c={"path": "c"})
    assert "a -> b -> c -> a" in problem(**stages, c={"path": "c", "on_success": {"move": "in"}})
