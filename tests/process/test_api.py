"""The HTTP API: its document, its token, bad requests and secrets."""

import gzip
import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from filecue.web import api
from tests.support.service import HOLD, shell, wait_for

PREFIX = "/api/v1"


def operations(document):
    return {(method.upper(), path.removeprefix(PREFIX)) for path, each in document["paths"].items() for method in each}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_the_server_does_just_what_its_document_says_and_refuses_bad_input(filecue):
    triggers = {"t": {"on_failure": {"move": "failed"}}, "slow": {"job": "hold"}}
    filecue.configure_each(triggers, {"j": shell("echo no; false"), "hold": shell(HOLD)}).put("t/a", "slow/a")
    (failed,) = filecue.start().wait_runs("t", "failed")
    (running,) = filecue.wait_runs("slow", "running")
    document, answered = filecue.api("GET", "/openapi.json"), set()

    def call(method, path, status, subject="t", query="", body=None, headers=None):
        target = f"{PREFIX}{path.format(name=subject, id=subject)}?{query}"
        found, sent, text = filecue.request(method, target, bearer(filecue.token) | (headers or {}), body)
        assert found == status, (target, text)
        described = document["paths"][PREFIX + path][method.lower()]["responses"][str(status)]
        if "content" in described or text:
            schema = described["content"][sent.get_content_type()]["schema"]
            Draft202012Validator(schema | {"components": document["components"]}).validate(json.loads(text))
        if status < 300:
            answered.add((method, path))

    routes = api.application(None).router.routes()
    assert {(each.method, each.resource.canonical) for each in routes if each.method != "HEAD"} == operations(document)
    for schema in document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
        # So that a field which the document lacks fails too.
        schema["additionalProperties"] = False

    for method, path in operations(document):
        call(method, path, 401, headers={"Authorization": ""})
        call(method, path, 401, headers=bearer(filecue.token[:-1]))
        if "{" in path:
            call(method, path, 404, "%ff%00%1b")
        if "parameters" in document["paths"][PREFIX + path][method.lower()]:
            call(method, path, 400, query="%ff=1")

    for path in ("/triggers", "/triggers/{name}", "/runs", "/activity", "/openapi.json"):
        call("GET", path, 200)
    call("GET", "/explain", 200, query="path=a")
    for run in (failed, running):
        call("GET", "/runs/{id}", 200, run["id"])
    steps = {"scan": 200, "accept": 200, "pause": 200, "start": 409, "resume": 200, "stop": 200}
    for verb, status in [*steps.items(), ("resume", 409), ("start", 200)]:
        call("POST", f"/triggers/{{name}}/{verb}", status)
    for verb, run, other in (("dismiss", failed, running), ("retry", failed, running), ("cancel", running, failed)):
        call("POST", f"/runs/{{id}}/{verb}", 409, other["id"])
        call("POST", f"/runs/{{id}}/{verb}", 200, run["id"])
        filecue.wait_runs("t", "failed")
    for verb in ("cancel", "dismiss", "retry"):
        call("POST", f"/runs/{verb}", 400)
        call("POST", f"/runs/{verb}", 200, body=b'{"outcome": ["failed"]}')
    call("GET", "/actions", 200, query="limit=1")
    call("POST", "/session", 204, headers={"Host": "a:b:c"})
    call("DELETE", "/session", 204)
    assert answered == operations(document)

    for query in ("limit=0", "limit=x", f"cursor={2**70}", "outcome=good", "since=nan", "path=%00", "job=%ff"):
        call("GET", "/runs", 400, query=query)
    for query in ("since=0001-01-01T00:00%2B23:00", "until=9999-12-31", "path=[*", "path=/", "path=%ff", "cursor="):
        call("GET", "/runs", 200, query=query)
    call("GET", "/runs", 404, query="job='")
    for path in ("/", ".", "..", "../t/a", "a/b", "%ff", "%0a", "x" * 300, f"{filecue.home}/t/{'x' * 300}/y"):
        call("GET", "/explain", 200, query=f"path={path}")
    for query, status in (("range=0", 400), ("range=1ms", 200), ("range=999d", 200), ("trigger=none", 404)):
        call("GET", "/activity", status, query=query)
    bodies = [{"path": "\ud800"}, {"path": "*" * 60_000}, {"path": ["a"]}, {"outcome": 1}, {"since": {}}, []]
    for body in (*(json.dumps(each).encode() for each in bodies), b"{", b"\xff", b"[" * 60_000):
        call("POST", "/runs/retry", 400, body=body)
    call("POST", "/runs/retry", 413, body=b" " * 70_000)
    assert filecue.api("GET", "/none", status=404)["error"]
    assert filecue.api("PUT", "/runs", status=405)["error"]


def test_a_long_reply_is_compressed_for_a_client_that_takes_that(filecue):
    filecue.configure_each({f"t{number}": {} for number in range(120)}, {"j": shell("true")}).start()
    with closing(HTTPConnection(filecue.log("started")[0]["listen"], timeout=10)) as connection:
        connection.request("GET", f"{PREFIX}/triggers", headers=bearer(filecue.token) | {"Accept-Encoding": "gzip"})
        packed = connection.getresponse().read()
    assert len(packed) < 10_000
    assert (
        len(json.loads(gzip.decompress(packed))["triggers"]) == len(filecue.api("GET", "/triggers")["triggers"]) == 120
    )


@pytest.mark.each_store
def test_a_bare_name_is_explained_with_the_runs_of_each_source_that_has_had_it(filecue):
    triggers = {
        "file": {"on_success": "delete"},
        "folder": {"unit": "folder", "patterns": ["done"], "on_success": "delete"},
        "other": {},
    }
    filecue.configure_each(triggers, {"j": shell("true")}).put("file/x", "folder/x/done", "other/y")
    filecue.start()
    runs = {name: [run["id"] for run in filecue.wait_runs(name, "succeeded")] for name in ("file", "folder")}
    found = filecue.api("GET", "/explain", path="x")["triggers"]
    assert {each["trigger"]: [run["id"] for run in each["runs"]] for each in found} == runs


def test_the_token_is_private_and_the_cookie_serves_only_its_own_page(filecue):
    token, listen = filecue.start().token, filecue.log("started")[0]["listen"]
    assert len(token) >= 32
    assert Path(f"{filecue.state}-work/api-token").stat().st_mode & 0o777 == 0o600
    assert filecue.operate("dashboard") == f"http://{listen}/#token={token}\n"
    for path in (f"/triggers?token={token}", "/none", "/"):
        assert filecue.get(PREFIX + path)[0] == 401

    cookie, *attributes = filecue.request("POST", f"{PREFIX}/session", bearer(token))[1]["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    assert token not in cookie

    def with_cookie(method, path, cookie=cookie, **headers):
        return filecue.request(method, PREFIX + path, {"Cookie": cookie} | headers)[0]

    own_page = {"X-Requested-With": "filecue"}
    assert with_cookie("GET", "/triggers") == 200
    assert with_cookie("GET", "/triggers", cookie.replace("=", "=9")) == 401
    assert with_cookie("POST", "/triggers/t/scan") == 401
    assert with_cookie("POST", "/triggers/t/scan", **own_page) == 200
    assert with_cookie("POST", "/session", **own_page) == 401

    host, _, port = listen.rpartition(":")
    with socket.create_connection((host, port), timeout=10) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {token}\0\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)

    filecue.configure(top={"api_token": "the-new-token"}).reload()
    assert filecue.request("GET", f"{PREFIX}/triggers", bearer("the-new-token"))[0] == 200
    assert filecue.request("GET", f"{PREFIX}/triggers", bearer(token))[0] == 401
    assert with_cookie("GET", "/triggers") == 401
    filecue.stop()
    for each in (token, "the-new-token"):
        assert each not in json.dumps(filecue.log())


def test_no_reply_and_no_log_holds_a_secret_even_if_a_job_prints_it(filecue):
    filecue.put("secrets/FILECUE_JOBS__J__ENV__PEM", content="hush-first-line\nhush-second-line\n")
    filecue.env |= {"FILECUE_SECRETS_DIR": str(filecue.home / "secrets"), "FILECUE_API_TOKEN": "hush-token"}
    env = {"DB_PASSWORD": "hush-password", "URL": "db://me:hush-url@db/", "UNSHOWN": "hush-plain"}
    script = f'echo "$DB_PASSWORD $URL hush-token"; cat; echo; echo "$PEM" | head -1; echo shown; {HOLD}; false'
    jobs = {
        "j": shell(script, env=env, params={"api_key": "hush-param"}),
        "cut": shell('echo "$DB_PASSWORD"; false', env={"DB_PASSWORD": "a-long-hush-cut"}, max_output=10),
    }
    filecue.configure_each({"t": {}, "cut": {"job": "cut"}}, jobs).put("t/a", "cut/a")
    (run,) = filecue.start().wait_runs("t", "running")
    filecue.wait_runs("cut", "failed")

    def replies():
        paths = ("/triggers", "/runs", "/actions", "/openapi.json", f"/runs/{run['id']}")
        found = [filecue.api("GET", "/explain", path="a"), *(filecue.api("GET", path) for path in paths)]
        return json.dumps(found) + filecue.get("/metrics")[1]

    wait_for(lambda: "shown" in replies())
    live = replies()
    filecue.release()
    filecue.wait_log("run_failed", 2)
    ended = replies()
    filecue.stop()
    for text in (live, ended, json.dumps(filecue.log()), filecue.operate("runs", "show", run["id"])):
        assert "[redacted] db://me:[redacted]@db/ [redacted]" in text
        assert "hush" not in text


def test_secret_stays_hidden_after_it_has_left_the_config(filecue):
    script = f'echo "is $PASSWORD"; [ "$FileName" = "$PWD/in/ended" ] || {HOLD}'
    filecue.configure(shell(script, env={"PASSWORD": "hush-hush"})).start().deliver("ended")
    filecue.wait_log("run_succeeded")
    filecue.deliver("running")
    wait_for(lambda: any(line["path"].endswith("running") for line in filecue.log("run_started")))
    filecue.configure(shell(script, env={"PASSWORD": "another"})).reload()
    filecue.release()
    for line in filecue.wait_log("run_succeeded", 2):
        assert "is [redacted]" in filecue.operate("runs", "show", line["run_id"])
