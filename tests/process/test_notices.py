import signal
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from tests.support.receivers import MailServer, lay_out, lines, put
from tests.support.service import HOLD, shell, wait_for

OPS, OWNER = "ops@example.com", "owner@example.com"
FAILS = ["sh", "-c", "echo no good; exit 3"]


def told(server, address):
    return [notice for mail in server.to(address) for notice in mail.run["notices"]]


def events(server, address):
    return [notice["event"] for notice in told(server, address)]


def test_a_thousand_failures_make_a_digest(filecue, serve, receiver):
    async def refuse(_request):
        return web.Response(status=500, text="x" * 3000 + "the end")

    server, receiver.answers["j"] = serve(MailServer()), refuse
    job = {"webhook": f"{receiver.url}/j", "concurrency": 32, "notify": [OPS]}
    lay_out(filecue, {"j": job}, {"smtp": server.settings})
    put(filecue, "j", *map(str, range(1000)))
    # The last digest isn't due for a minute, but a single pass leaves none behind.
    assert filecue.once() == 1
    assert len(server.mails) <= 2
    found = told(server, OPS)
    assert sorted(notice["run_id"] for notice in found) == sorted(line["run_id"] for line in filecue.log("run_failed"))
    assert len(found) == 1000
    assert found[0]["output"] == "x" * 1993 + "the end"
    largest = max(server.mails, key=lambda mail: len(mail.raw))
    count = len(largest.run["notices"])
    assert largest.message["Subject"] == f"[filecue] j: {count:,} failed"
    assert f"and {count - 50:,} more" in largest.text
    assert len(largest.raw) < 1_000_000


@pytest.mark.each_store
def test_each_audience_hears_what_it_asked_for(filecue, serve, receiver):
    server = serve(MailServer())
    server.refusals["full@example.com"] = "452 try later"
    quick = {"digest": "100ms"}
    jobs = {
        "fails": {
            "command": FAILS,
            "retries": 1,
            "backoff": 0,
            "notify": {"to": OPS, "jobs": ["hook", "broken"]} | quick,
        },
        "quiet": {"command": ["true"], "notify": {"to": "quiet@example.com"} | quick},
        "glad": {"command": ["true"], "notify": {"to": "glad@example.com", "on": "succeeded", "digest": "1s"}},
        "full": {"command": FAILS, "notify": {"to": "full@example.com"} | quick},
        "hook": {"webhook": f"{receiver.url}/hook"},
        "broken": {"command": FAILS, "notify": {"to": "broken@example.com"} | quick},
    }
    triggers = {
        "fails": {"notify": [OWNER]},
        "chain": {"job": ["quiet", "glad"], "notify": {"to": "chain@example.com", "on": "succeeded"} | quick},
        "hook": None,
        "broken": None,
    }
    lay_out(filecue, jobs, {"smtp": server.settings}, **triggers).start()
    # Set only now, so that a slow start can't miss it.
    expect = {"files": 1, "by": f"{datetime.now(UTC) + timedelta(seconds=3.5):%H:%M:%S}"}
    lay_out(filecue, jobs, {"smtp": server.settings}, **triggers, late={"job": "quiet", "expect": expect})
    filecue.process.send_signal(signal.SIGHUP)
    # One audience's full mailbox holds back no other's mail.
    put(filecue, "full", "a")
    wait_for(lambda: lines(filecue, "run_waiting", "_mail"))
    for name in ("fails", "quiet", "glad"):
        put(filecue, name, "a")

    (mail,) = wait_for(lambda: server.to(OPS))
    assert mail.to == [OPS, OWNER]
    (notice,) = mail.run["notices"]
    (failure,) = lines(filecue, "run_failed", "fails")
    expected = {"event": "failed", "trigger": "fails", "job": "fails", "output": "no good\n"}
    assert notice.items() >= (expected | {key: failure[key] for key in ("run_id", "path", "reason")}).items()
    assert "| no good" in mail.text
    (request,) = wait_for(lambda: receiver.at("hook"))
    assert (request.json["type"], request.json["data"]["notices"]) == ("filecue.notice", [notice])
    assert (request.json["data"]["event"], request.json["data"]["files"]) == ("notice", [])

    wait_for(lambda: server.to("glad@example.com"))
    put(filecue, "glad", "b", "c")
    wait_for(lambda: len(told(server, "glad@example.com")) == 3)
    first, second = server.to("glad@example.com")[:2]
    assert second.time - first.time > 0.5
    put(filecue, "chain", "a")
    wait_for(lambda: server.to("chain@example.com"))
    assert [notice["job"] for notice in told(server, "chain@example.com")] == ["glad"]
    wait_for(lambda: server.to("quiet@example.com"))
    assert events(server, "quiet@example.com") == ["missed"]
    assert lines(filecue, "run_failed", "broken")
    assert not server.to("broken@example.com")
    server.refusals = {}
    wait_for(lambda: server.to("full@example.com"))


@pytest.mark.each_store
def test_notices_of_a_source_are_sent_once_across_outages_and_restarts(filecue, serve):
    server = serve(MailServer())
    job = {"command": FAILS, "notify": {"to": OPS, "digest": "100ms"}}
    lay_out(filecue, {"j": job}, {"smtp": server.settings}, j={"poll": "100ms"}).start()
    server.stop()
    put(filecue, "j", "a")
    filecue.wait_log("destination_unreachable")
    (filecue.inbox / "j").rename(filecue.inbox / "away")
    filecue.kill()
    server.start()
    filecue.start()
    wait_for(lambda: events(server, OPS) == ["failed", "source_down"])
    assert server.mails[-1].message["Subject"].startswith(f"[filecue] j: {filecue.inbox}/j is down: ")
    filecue.wait_idle()
    filecue.stop()
    assert filecue.once() == 1
    assert events(server, OPS) == ["failed", "source_down"]
    (filecue.inbox / "away").rename(filecue.inbox / "j")
    filecue.start()
    wait_for(lambda: events(server, OPS) == ["failed", "source_down", "source_up"])


def test_a_notice_goes_out_while_its_trigger_is_paused(filecue, receiver):
    jobs = {
        "j": shell(f"{HOLD}; exit 1", notify={"jobs": "hook", "digest": 0}),
        "hook": {"webhook": f"{receiver.url}/hook"},
    }
    lay_out(filecue, jobs, hook=None).start()
    put(filecue, "j", "a")
    filecue.wait_log("run_started")
    filecue.operate("pause", "j")
    filecue.wait_log("trigger_steered")
    filecue.release()
    (request,) = wait_for(lambda: receiver.at("hook"))
    assert [notice["event"] for notice in request.json["data"]["notices"]] == ["failed"]


def test_a_notice_never_joins_another_audience_after_pruning(filecue, serve):
    server = serve(MailServer())
    jobs = {
        "ours": {"command": ["true"], "notify": {"to": OPS, "on": "succeeded", "digest": 0}},
        "theirs": {"command": ["true"], "notify": {"to": OWNER, "on": "succeeded", "digest": "1s"}},
    }
    lay_out(filecue, jobs, {"smtp": server.settings, "history": "100ms"}).start()
    put(filecue, "ours", "a")
    wait_for(lambda: server.mails)
    wait_for(lambda: not filecue.query("SELECT 1 FROM firings"))
    put(filecue, "theirs", "a")
    wait_for(lambda: lines(filecue, "run_succeeded", "theirs"))
    put(filecue, "ours", "b")
    wait_for(lambda: server.to(OWNER) and len(told(server, OPS) + told(server, OWNER)) == 3)
    assert [notice["job"] for notice in told(server, OWNER)] == ["theirs"]
