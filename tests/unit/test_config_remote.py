import pytest

from filecue.config import fields
from filecue.config.load import load
from filecue.sources import kinds
from tests.support.service import toml

SFTP = {"path": "sftp://user@127.0.0.1/in"}
KEYS = {"endpoint": "http://127.0.0.1:9", "access_key_id": "id", "secret_access_key": "hunter22"}
S3 = {"path": "s3://bucket/in", "s3": KEYS}
CONTROL = {"type": "control", "working_folder": "work"}
FOLDER = {"unit": "folder", "patterns": "END"}


@pytest.fixture
def read(tmp_path):
    def read(keys, **environment):
        path = tmp_path / "filecue.toml"
        path.write_text(f'jobs.j.command = ["true"]\ntriggers.t = {toml({"job": "j"} | keys)}')
        return load(str(path), environment).triggers["t"]

    return read


@pytest.mark.parametrize(
    ("keys", "key", "advice"),
    [
        (S3 | {"type": "condition", "check": "free_space", "when": "< 1GiB"}, "check", "used_space"),
        (S3 | {"type": "condition", "check": "used_space", "when": "> 5%"}, "check", "number of bytes"),
        (S3 | FOLDER | {"on_success": "delete"}, "unit", "let the job"),
        (S3 | FOLDER | {"working_folder": "work"}, "unit", "let the job"),
        (S3 | {"on_success": {"move": "s3://other/done"}}, "on_success", "within one"),
        (SFTP | {"working_folder": "s3://bucket/work"}, "working_folder", "within one"),
        ({"path": "in", "on_failure": {"move": "s3://bucket/failed"}}, "on_failure", "within one"),
        (SFTP | {"on_success": {"move": "/in"}}, "on_success", "own path"),
        (SFTP | {"detect": "probe"}, "detect", "set poll"),
        (SFTP | {"s3": KEYS}, "s3", "no effect"),
        ({"path": "in", "download_to": "copies"}, "download_to", "working_folder"),
        (SFTP | {"download_to": "s3://bucket/x"}, "download_to", "local folder"),
        ({"path": "sftp://user:hunter22@127.0.0.1/in"}, "path", "sftp.password"),
        ({"path": "s3://id:hunter22@bucket/in"}, "path", "keys under s3"),
        (S3 | {"s3": KEYS | {"endpoint": "127.0.0.1:9"}}, "s3.endpoint", "https://"),
    ],
)
def test_mistake_is_named_with_a_way_out(problem, keys, key, advice):
    said = problem(keys)
    assert f"triggers.t.{key}" in said
    assert advice in said
    assert "hunter22" not in said


@pytest.mark.parametrize(("keys", "extra"), [(SFTP, "sftp"), (S3, "s3")])
def test_missing_extra_gives_the_install_command(problem, monkeypatch, keys, extra):
    monkeypatch.setattr(fields, "find_spec", lambda _: None)
    assert f"pip install '.[{extra}]'" in problem(keys)


@pytest.mark.parametrize(
    ("keys", "start"),
    [
        (S3 | {"s3": KEYS | {"access_key_id": "two\nlines"}}, "s3.access_key_id"),
        (S3 | {"s3": KEYS | {"region": "us east"}}, "s3.region"),
        (S3 | {"s3": KEYS | {"endpoint": "http://127.0.0.1:99999"}}, "s3.endpoint"),
        (S3 | {"s3": KEYS | {"secret_access_key": None}}, "s3.secret_access_key: missing"),
        (S3 | {"s3": KEYS | {"ca_file": "filecue.toml"}}, "s3.ca_file"),
        (SFTP | {"sftp": {"host_key": "SHA256:abc"}}, "sftp.host_key"),
        (SFTP | {"sftp": {"known_hosts": "missing"}}, "sftp.known_hosts"),
        (SFTP | {"sftp": {"known_hosts": "/dev/null", "key": "hunter22"}}, "sftp.key"),
    ],
)
def test_unusable_login_is_refused_before_any_connection(read, monkeypatch, keys, start):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    monkeypatch.setattr(kinds, "_backends", {})
    trigger = read(keys)
    with pytest.raises(ValueError, match=f"^{start}") as caught:
        kinds.backend_for(trigger.urls[0], trigger)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "settle"),
    [
        (S3, 0),
        (S3 | {"settle": 3}, 3),
        (S3 | FOLDER, 10),
        (SFTP, 10),
        (SFTP | {"settle": 0}, 1),
        (S3 | CONTROL | {"settle": 0}, 1),
    ],
)
def test_settle_suits_the_source(read, keys, settle):
    assert read(keys).at_source(keys["path"]).rule.settle == settle


@pytest.mark.parametrize(
    ("move", "target"), [("done", "/in/done"), ("../done", "/done"), ("/done", "/done"), ("~/done", "/~/done")]
)
def test_move_target_lies_on_the_server(read, move, target):
    assert read(SFTP | {"on_success": {"move": move}}).targets == [f"sftp://user@127.0.0.1{target}"]


def test_password_from_a_variable_stays_text(read):
    assert read(SFTP, FILECUE_TRIGGERS__T__SFTP__PASSWORD="007").sftp.password == "007"
