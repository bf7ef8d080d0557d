"""A destination that puts messages off gets one copy of each."""

import json

import pytest

from tests.support.brokers import add_stream, alarm, channel, purge_stream, stored, taken
from tests.support.hurried import hurry
from tests.support.receivers import HOST, MailServer, ended, lay_out, lines, put, reason
from tests.support.relay import Relay
from tests.support.service import wait_for

BLOCKED = "low on memory or disk"
TO = "team@example.com"


def amqp_job(rabbitmq, queue, port=None, **keys):
    channel(rabbitmq, lambda channel: channel.declare_queue(queue, durable=True))
    url = rabbitmq.url.replace(f":{rabbitmq.plain_port}/", f":{port or rabbitmq.plain_port}/")
    return {"amqp": {"url": url, "routing_key": queue}} | keys


def names_in(rabbitmq, queue):
    return sorted(json.loads(message.body)["files"][0]["relative"] for message in taken(rabbitmq, queue))


def wait_for_reason(filecue, trigger, words):
    """Return the first of the trigger's runs whose reason has these words."""
    return wait_for(lambda: [run for run in filecue.runs(trigger=trigger) if words in (run["reason"] or "")])[0]


def wait_for_tries(filecue, job, count):
    """Wait until the job's runs have been tried so many more times."""
    before = len(lines(filecue, "run_started", job))
    wait_for(lambda: len(lines(filecue, "run_started", job)) >= before + count)


def stall_at_next_message(relay):
    def watch(data):
        if b"application/json" in data:
            relay.mishap = lambda data: None
            relay.passing.clear()
            relay.passing.wait()

    relay.mishap = watch


@pytest.mark.xdist_group("rabbitmq")
def test_nothing_is_published_during_an_alarm_so_cancel_and_restart_leave_no_copy(filecue, rabbitmq):
    jobs = {
        "connected": amqp_job(rabbitmq, "connected"),
        "fresh": amqp_job(rabbitmq, "fresh", timeout="500ms", concurrency=4),
        "careful": amqp_job(rabbitmq, "careful", on_interrupt="fail"),
    }
    lay_out(filecue, jobs, fresh={"order": "name"}).start()
    put(filecue, "connected", "before")
    ended(filecue, "connected")
    with alarm(rabbitmq, "memory"):
        put(filecue, "connected", "cancelled")
        put(filecue, "fresh", *"abcdef")
        put(filecue, "careful", "a")
        waiting = {name: wait_for_reason(filecue, name, BLOCKED) for name in jobs}
        assert BLOCKED in filecue.operate("explain", filecue.inbox / "careful/a")
        filecue.operate("runs", "cancel", waiting["connected"]["id"])
        filecue.wait_runs("connected", "succeeded", "cancelled")
        filecue.stop()
        filecue.start()
        wait_for_tries(filecue, "fresh", 2)
    ended(filecue, "fresh", count=6)
    ended(filecue, "careful")
    assert {name: names_in(rabbitmq, name) for name in jobs} == {
        "connected": ["before"],
        "fresh": list("abcdef"),
        "careful": ["a"],
    }
    filecue.stop()


@pytest.mark.xdist_group("rabbitmq")
def test_messages_that_an_alarm_catches_on_their_way_arrive_once(filecue, rabbitmq):
    with Relay(rabbitmq.plain_port) as first, Relay(rabbitmq.plain_port) as second:
        jobs = {
            "hasty": amqp_job(rabbitmq, "hasty", first.port, timeout="500ms", concurrency=4),
            "at_most_once": amqp_job(rabbitmq, "at_most_once", second.port, timeout="2m", on_interrupt="fail"),
        }
        lay_out(filecue, jobs).start()
        for relay in (first, second):
            stall_at_next_message(relay)
        put(filecue, "hasty", *"abcdef")
        put(filecue, "at_most_once", "a")
        wait_for(lambda: not first.passing.is_set() and not second.passing.is_set())
        with alarm(rabbitmq, "disk"):
            first.passing.set()
            second.passing.set()
            wait_for_reason(filecue, "hasty", BLOCKED)
            wait_for_tries(filecue, "hasty", 1)
        ended(filecue, "hasty", count=6)
        ended(filecue, "at_most_once")
        filecue.stop()
    assert names_in(rabbitmq, "hasty") == list("abcdef")
    assert names_in(rabbitmq, "at_most_once") == ["a"]


def test_a_full_nats_stream_holds_the_run_and_then_gets_it_once(filecue, nats_server):
    server = nats_server()
    add_stream(server, "files", limits={"max_msgs": 1, "discard": "new"})
    lay_out(filecue, {"j": {"nats": {"url": f"nats://{HOST}:{server.port}", "subject": "files.x"}}}).start()
    put(filecue, "j", "first")
    ended(filecue, "j")
    put(filecue, "j", "second")
    assert "maximum messages exceeded" in reason(filecue, "destination_unreachable", "j")
    purge_stream(server, "files")
    ended(filecue, "j", count=2)
    assert [json.loads(each.data)["files"][0]["relative"] for each in stored(server, "files")] == ["second"]


def test_a_mail_that_the_server_is_slow_to_accept_is_sent_once(filecue, serve):
    server = serve(MailServer())
    server.is_answering = False
    lay_out(filecue, {"j": {"email": TO, "timeout": "300ms"}}, {"smtp": server.settings}).start()
    put(filecue, "j", "a")
    wait_for(lambda: server.mails)
    wait_for_tries(filecue, "j", 2)
    server.is_answering = True
    ended(filecue, "j")
    assert len(server.mails) == 1


def test_a_mail_that_is_never_answered_is_sent_again_and_holds_up_no_shutdown(filecue, serve):
    server = serve(MailServer())
    server.is_answering = False
    hurry(filecue, {"actions.email:_ANSWER_SECONDS": 0.5})
    lay_out(filecue, {"j": {"email": TO, "timeout": "300ms"}}, {"smtp": server.settings}).start()
    put(filecue, "j", "a")
    wait_for(lambda: len(server.mails) >= 2)
    filecue.stop()
