import json
import os
from urllib.parse import unquote_to_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.actions.calls import Call
from filecue.config import fields
from filecue.config.load import load
from filecue.config.problems import ConfigError
from filecue.rules import messages
from filecue.rules.templates import Context, template
from tests.support.service import toml

URL = "http://127.0.0.1:1/x"
SMTP = {"host": "127.0.0.1", "from": "filecue@example.com"}
NATS = {"url": "nats://127.0.0.1:1", "subject": "files"}
AMQP = {"url": "amqp://127.0.0.1:1", "routing_key": "files"}
NAMES = st.binary(min_size=1).map(os.fsdecode) | st.text("./\\\"'%&=+?#*> \r\n\té", min_size=1)


def render(text, escape, value):
    return template(text, escape).render(Context({"trigger": "t", "files": [], "params": {"a": value}}, 0))


@settings(max_examples=60, deadline=None)
@given(NAMES)
def test_an_escaped_value_holds_nothing_special_and_can_be_read_back(name):
    special = {messages.for_url: "/?#&=+ ", messages.for_header: "", messages.for_subject: ".*># "}
    for escape, characters in special.items():
        text = render("{{ params.a }}", escape, name)
        assert text.isascii()
        assert text.isprintable()
        assert not set(text) & set(characters)
        assert unquote_to_bytes(text) == os.fsencode(name)
    assert json.loads(render('["{{ params.a }}", {{ params.a | tojson }}]', messages.for_json, name)) == [name, name]


def test_a_value_escaped_for_html_is_still_escaped_for_json():
    assert json.loads(render('"{{ params.a | e }}"', messages.for_json, "<\n\\")) == "&lt;\n\\"


async def test_whatever_a_client_raises_fails_only_the_attempt():
    async def send(_call):
        raise KeyError("hush")

    result = await Call(send, lambda text: text.replace("hush", "-")).wait()
    assert (result.outcome, result.detail) == ("failed", "the request went wrong: KeyError: '-'")


@pytest.fixture
def read(tmp_path):
    def read(job, smtp=SMTP, **variables):
        top = {"triggers": {"t": {"path": "in", "job": "j"}}, "jobs": {"j": job}} | ({"smtp": smtp} if smtp else {})
        path = tmp_path / "filecue.toml"
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in top.items()))
        return load(str(path), {f"FILECUE_JOBS__J__{name}": value for name, value in variables.items()})

    return read


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"webhook": "127.0.0.1/hush"}, "webhook.url: not a URL that starts with https://"),
        ({"webhook": "http://{{ file.name }}/hush"}, "host can't hold a placeholder"),
        ({"webhook": "http://me:hush/x@127.0.0.1/"}, "host or port is not valid"),
        ({"webhook": "http://a\\b/hush"}, "host or port is not valid"),
        ({"webhook": "http://a..b/hush"}, "host or port is not valid"),
        ({"webhook": {"url": URL, "secret": "hush!"}}, "secret: must be Base64"),
        ({"webhook": {"url": URL, "headers": {"A": "hush\nB: 1"}}}, "holds a line break"),
        ({"webhook": {"url": URL, "headers": {"A": "{{ hush"}}}, "bad template"),
        ({"webhook": {"url": URL, "body": {"a": "{{ fil.name }}"}}}, 'did you mean "file"?'),
        ({"webhook": {"url": URL, "ca_file": "ca.pem"}}, "write https://"),
        ({"webhook": URL, "env": {"A": "hush"}}, "env has no effect"),
        ({"nats": NATS | {"subject": "files.*"}}, "can't hold spaces or wildcards"),
        ({"nats": NATS | {"subject": "files..{{ file.name }}"}}, "empty part"),
        ({"nats": NATS | {"password": "hush"}}, "both user and password"),
        ({"amqp": AMQP | {"ca_file": "ca.pem"}}, "write amqps://"),
        ({"amqp": {"url": AMQP["url"]}}, "needs an exchange"),
        ({"email": "a@example.com, b@example.com"}, "not one mail address"),
        ({"email": "a@b:["}, "not one mail address"),
        ({"email": "a(@example.com"}, "not one mail address"),
        ({"email": {"to": "a@example.com", "from": "b@example.com"}}, "belongs in the top-level smtp"),
        ({"webhook": URL, "notify": {"jobs": "k"}}, 'notify.jobs: no job "k"'),
        ({"webhook": URL, "notify": {"on": "failure"}}, 'must be "failed"'),
        ({"webhook": URL + "/{{ file.name }}", "notify": {"jobs": "j"}}, "starts this job with no file"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(problem, job, expected):
    said = problem(job)
    assert expected in said
    assert "hush" not in said


@pytest.mark.parametrize("job", [{"email": "a@example.com"}, {"webhook": URL, "notify": ["a@example.com"]}])
def test_mail_needs_a_server(read, job):
    with pytest.raises(ConfigError, match="needs the top-level smtp"):
        read(job, smtp=None)


@pytest.mark.parametrize(("extra", "keys"), [("nats", NATS), ("amqp", AMQP)])
def test_a_missing_extra_gives_the_install_command(read, monkeypatch, extra, keys):
    monkeypatch.setattr(fields, "find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=rf"pip install '.*\[{extra}\]'"):
        read({extra: keys})


def test_variables_add_to_a_short_form(read):
    variables = {"WEBHOOK__SECRET": "abcd", "WEBHOOK__OK_STATUS": "[404,409]", "NOTIFY__ON": "succeeded"}
    job = read({"webhook": URL, "notify": ['"Doe, J." <j@example.com>']}, **variables).jobs["j"]
    assert (job.webhook.url, job.webhook.secret, job.webhook.ok_status) == (URL, "abcd", (404, 409))
    assert (job.notify.to, job.notify.on) == (('"Doe, J." <j@example.com>',), ("succeeded",))


def test_a_token_in_a_nats_url_is_a_credential(read):
    assert "hush" in read({"nats": NATS | {"url": "nats://hush@127.0.0.1:1"}}).credentials


def test_files_in_xml_are_one_path_a_line():
    context = Context({"trigger": "t", "files": [{"path": "/a\x1b"}, {"path": "/<b"}], "params": {}}, 0)
    assert template("{{ files }}", messages.for_xml).render(context) == "/a\\x1b\n/&lt;b"
