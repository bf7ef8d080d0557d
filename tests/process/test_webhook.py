import asyncio
import base64
import os
import re
import signal
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise
from urllib.parse import parse_qs, unquote_to_bytes
from xml.etree import ElementTree

from aiohttp import web
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook

from tests.support.receivers import HOST, Receiver, ended, hang_up, in_turn, kept, lay_out, lines, put
from tests.support.service import wait_for

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes....").decode()
ODD = 'a"\\ <b>&x=1?#%2F+é\r\nX-Evil: 1'


async def hang(_request):
    await asyncio.Event().wait()


def test_a_run_is_a_signed_cloud_event_and_values_stay_in_their_places(filecue, receiver):
    url = receiver.url

    def whole(name, content_type, body):
        return {"webhook": {"url": f"{url}/{name}", "headers": {"Content-Type": content_type}, "body": body}}

    jobs = {
        "event": {"webhook": f"{url}/event"},
        "table": {
            "webhook": {
                "url": url + "/table/{{ file.name }}?name={{ file.name }}",
                "method": "put",
                "headers": {"X-Name": "{{ file.name }}", "X-Api-Key": "placeholder"},
                "body": {"name": "{{ file.name }}", "files": "{{ files }}", "more": [1, True]},
            }
        },
        "text": {"webhook": {"url": f"{url}/text", "body": '{"a": "{{ file.name }}", "b": {{ file.name | tojson }}}'}},
        "bare": {"webhook": {"url": url + "/bare/{% raw %}kept{% endraw %}", "body": "{{ run }}"}},
        "form": whole("form", "application/x-www-form-urlencoded", "name={{ file.name }}"),
        "xml": whole("xml", "text/xml", '<file name="{{ file.name }}"/>'),
        "get": {"webhook": {"url": f"{url}/get", "method": "GET"}},
        "dots": {"webhook": url + "/dots/{{ file.name[1:] }}/x"},
    }
    filecue.env |= {
        "FILECUE_JOBS__EVENT__WEBHOOK__SECRET": SECRET,
        "FILECUE_JOBS__TABLE__WEBHOOK__HEADERS__X_API_KEY": "k",
    }
    lay_out(filecue, jobs).start()
    not_text = os.fsdecode(b"\xff.csv")
    for name in jobs:
        put(filecue, name, "a.." if name == "dots" else ODD)
    put(filecue, "event", not_text, "c")
    put(filecue, "table", not_text)
    for name in jobs.keys() - {"dots"}:
        ended(filecue, name, count={"event": 3, "table": 2}.get(name, 1))

    events = receiver.at("event")
    for request in events:
        Webhook(SECRET).verify(request.body, dict(request.headers))
        event = from_http_event(HTTPMessage(dict(request.headers), request.body))
        assert event.get_id() == event.get_data()["id"] == request.id == request.headers["webhook-id"]
        assert (event.get_type(), event.get_source()) == ("filecue.run", "/filecue/triggers/event")
        assert request.headers["Content-Type"] == "application/cloudevents+json"
    assert {request.json["data"]["files"][0]["relative"] for request in events} == {ODD, not_text, "c"}
    assert {request.id for request in events} == {line["run_id"] for line in ended(filecue, "event")}
    assert len({request.peer for request in events}) == 1

    for request in receiver.at("table"):
        name = request.json["name"]
        assert (request.method, request.json["files"][0]["relative"], request.json["more"]) == ("PUT", name, [1, True])
        in_path, in_query = re.fullmatch(r"/table/([^/?]+)\?name=([^&+#]+)", request.target).groups()
        assert {os.fsdecode(unquote_to_bytes(each)) for each in (in_path, in_query, request.headers["X-Name"])} == {
            name
        }
        assert request.headers.getall("X-Api-Key") == ["k"]
        assert "X-Evil" not in request.headers
    assert receiver.at("text")[0].json == {"a": ODD, "b": ODD}
    assert (receiver.at("bare")[0].target, receiver.at("bare")[0].json["job"]) == ("/bare/kept", "bare")
    assert parse_qs(receiver.at("form")[0].body.decode()) == {"name": [ODD]}
    assert ElementTree.fromstring(receiver.at("xml")[0].body).get("name") == ODD.replace("\r\n", r"\r\n")
    assert (receiver.at("get")[0].method, receiver.at("get")[0].body) == ("GET", b"")
    assert "would lead the URL elsewhere" in ended(filecue, "dots", "failed")[0]["reason"]
    assert receiver.at("dots") == receiver.at("x") == []


def test_each_kind_of_answer_succeeds_fails_or_waits(filecue, receiver):
    async def redirect(_request):
        return web.Response(status=307, headers={"Location": f"{receiver.url}/elsewhere"})

    async def quote(request):
        return web.Response(status=401, text=f"bad: {request.raw_path} {request.headers['Authorization']}")

    async def endless_body(request):
        await web.StreamResponse().prepare(request)
        await hang(request)

    waits = {f"wait{status}": in_turn(status, 200) for status in (408, 429, 502, 503, 504)}
    waits |= {"dropped": in_turn(hang_up, 200), "silent": in_turn(hang, 200)}
    receiver.answers = waits | {
        "listed": in_turn(409),
        "unlisted": in_turn(409),
        "retried": in_turn(500, 200),
        "moved": redirect,
        "bearer": quote,
        "basic": quote,
        "endless": endless_body,
        "once": hang_up,
        "busy_once": in_turn(503, 200),
    }
    jobs = {name: {"webhook": {"url": f"{receiver.url}/{name}"}} for name in receiver.answers}
    jobs["listed"]["webhook"]["ok_status"] = [409]
    jobs["retried"] |= {"retries": 1, "backoff": 0}
    jobs["silent"]["timeout"] = jobs["endless"]["timeout"] = "1s"
    jobs["once"]["on_interrupt"] = jobs["busy_once"]["on_interrupt"] = "fail"
    jobs["once"]["webhook"]["method"] = "PUT"
    jobs["bearer"]["webhook"] = {
        "url": f"{receiver.url}/bearer/hush-in-the-path-0123456789?token=hush-in-query",
        "headers": {"Authorization": "Bearer hush-in-header"},
    }
    jobs["basic"]["webhook"] = f"http://me:hush-login@{HOST}:{receiver.port}/basic"
    lay_out(filecue, jobs).start()
    for name in jobs:
        put(filecue, name, "a")

    for name in [*waits, "busy_once"]:
        (line,) = ended(filecue, name)
        assert [(each.id, each.json["data"]["attempt"]) for each in receiver.at(name)] == [(line["run_id"], 1)] * 2
    assert ended(filecue, "listed")[0]["reason"] == "status 409"
    assert ended(filecue, "unlisted", "failed")[0]["reason"].endswith("answered 409")
    assert ended(filecue, "retried")[0]["attempt"] == 2
    assert "redirects are not followed" in ended(filecue, "moved", "failed")[0]["reason"]
    assert 'on_interrupt is "fail"' in ended(filecue, "once", "failed")[0]["reason"]
    ended(filecue, "endless")
    assert [len(receiver.at(name)) for name in ("elsewhere", "once", "endless")] == [0, 1, 1]
    assert (
        ended(filecue, "bearer", "failed")[0]["output"] == "bad: /bearer/[redacted]?token=[redacted] Bearer [redacted]"
    )
    assert ended(filecue, "basic", "failed")[0]["output"] == "bad: /basic Basic [redacted]"
    filecue.stop()
    assert b"hush" not in kept(filecue)


def test_one_run_probes_for_the_job_and_retry_after_is_kept(filecue, receiver):
    def later(text):
        async def answer(_request):
            return web.Response(status=429, headers={"Retry-After": text()})

        return in_turn(answer, 200)

    receiver.answers = {
        "down": in_turn(503),
        "seconds": later(lambda: "1"),
        "date": later(lambda: format_datetime(datetime.now(UTC) + timedelta(seconds=2), usegmt=True)),
        "nonsense": later(lambda: "soon"),
        "long": later(lambda: "3000"),
    }
    jobs = {name: {"webhook": f"{receiver.url}/{name}"} for name in receiver.answers}
    jobs["down"]["concurrency"] = 8
    lay_out(filecue, jobs).start()
    put(filecue, "down", *map(str, range(40)))
    for name in jobs.keys() - {"down"}:
        put(filecue, name, "a", "b")
    wait_for(lambda: len(receiver.at("down")) >= 8 + 3)
    probes = receiver.at("down")[8:]
    assert len({probe.id for probe in probes}) == 1
    assert all(second.time - first.time > 0.2 for first, second in pairwise(probes[1:]))
    del receiver.answers["down"]
    ended(filecue, "down", count=40)
    assert len(lines(filecue, "destination_unreachable", "down")) == 1

    for name, least in {"seconds": 0.95, "date": 0.95, "nonsense": 0.2}.items():
        ended(filecue, name, count=2)
        refused, again, _ = receiver.at(name)
        assert again.id == refused.id
        assert again.time - refused.time > least

    # A mended config doesn't wait for the old destination's time.
    assert len(receiver.at("long")) == 1
    lay_out(filecue, jobs | {"long": {"webhook": f"{receiver.url}/mended"}})
    filecue.process.send_signal(signal.SIGHUP)
    ended(filecue, "long", count=2)


def test_a_burst_outlasts_a_crash_of_the_receiver_and_one_of_the_service(filecue, receiver):
    names, answered = {f"{number}.csv" for number in range(300)}, set()

    async def crash_once(_request):
        if len(receiver.requests) == 100:
            await receiver.crash()
        elif receiver.is_up:
            answered.add(receiver.requests[-1].json["subject"])
        return 200

    receiver.answers["j"] = crash_once
    lay_out(filecue, {"j": {"webhook": f"{receiver.url}/j", "concurrency": 8}}).start()
    put(filecue, "j", *names)
    (outage,) = filecue.wait_log("destination_unreachable")
    assert f'job "{outage["job"]}" can\'t reach its destination' in filecue.operate("status")
    filecue.kill()
    assert filecue.once() == 1
    filecue.start()
    filecue.wait_log("destination_unreachable", 3)
    receiver.start()
    wait_for(lambda: answered == names)
    filecue.wait_idle()
    assert len({request.id for request in receiver.requests}) == len(names)
    assert len(receiver.requests) <= len(names) + 16
    assert not filecue.log("run_failed")


def test_tls_is_verified_and_a_proxy_is_used(filecue, serve, receiver, certificate):
    secure = serve(Receiver(certificate.context()))
    jobs = {
        "trusting": {"webhook": {"url": f"{secure.url}/trusting", "ca_file": certificate.file}},
        "wary": {"webhook": f"{secure.url}/wary", "on_interrupt": "fail"},
        "misnamed": {"webhook": {"url": f"https://localhost:{secure.port}/misnamed", "ca_file": certificate.file}},
        # 127.0.0.1 itself never goes through a proxy.
        "proxied": {"webhook": f"http://127.0.0.2:{receiver.port}/proxied"},
    }
    filecue.env = {name: value for name, value in filecue.env.items() if not name.lower().endswith("_proxy")}
    filecue.env["HTTP_PROXY"] = f"{HOST}:{receiver.port}"
    lay_out(filecue, jobs).start()
    for name in jobs:
        put(filecue, name, "a")
    ended(filecue, "trusting")
    ended(filecue, "proxied")
    for name in ("wary", "misnamed"):
        (line,) = wait_for(lambda name=name: lines(filecue, "destination_unreachable", name))
        assert "certificate verify failed" in line["reason"]
    assert [request.target for request in secure.requests] == ["/trusting"]
    assert not filecue.log("run_failed")
