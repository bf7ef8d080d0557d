import json
import signal
import ssl

import pytest

from tests.support.brokers import PASSWORD, add_stream, channel, stored, taken
from tests.support.receivers import HOST, ended, kept, lay_out, lines, put, reason
from tests.support.service import free_port, wait_for

BURST = [f"{number}.csv" for number in range(200)]


def kill_in_a_burst(filecue, server, job):
    """Half of the burst is acknowledged, and some of the rest is sent but never answered."""
    put(filecue, job, *BURST[:100])
    ended(filecue, job, count=100)
    server.freeze()
    put(filecue, job, *BURST[100:])
    earlier = {line["run_id"] for line in lines(filecue, "run_succeeded", job)}
    wait_for(lambda: {line["run_id"] for line in lines(filecue, "run_started", job)} - earlier)
    server.kill()
    # Well before any time limit would end the attempts.
    wait_for(lambda: lines(filecue, "destination_unreachable", job), 8)


def test_nats_stores_each_run_once_across_a_crash_of_the_server(filecue, nats_server):
    server = nats_server()
    add_stream(server, "files")
    urls = [f"nats://{HOST}:{port}" for port in (free_port(), server.port)]
    lay_out(filecue, {"j": {"nats": {"url": urls, "subject": "files.{{ trigger }}"}, "concurrency": 8}}).start()
    kill_in_a_burst(filecue, server, "j")
    server.start()
    ended(filecue, "j", count=len(BURST))
    found = stored(server, "files")
    assert sorted(json.loads(each.data)["files"][0]["relative"] for each in found) == sorted(BURST)
    assert all(
        (each.subject, each.headers["Nats-Msg-Id"]) == ("files.j", json.loads(each.data)["id"]) for each in found
    )
    assert not filecue.log("run_failed")
    filecue.stop()


def test_nats_tells_refusals_from_outages_and_drops_a_repeat(filecue, nats_server):
    server = nats_server("--auth", PASSWORD, config="max_payload: 4096")
    add_stream(server, "files", token=PASSWORD)
    url = f"nats://{HOST}:{server.port}"

    def job(subject="files.x", params=None, timeout=None, **keys):
        return {
            "nats": {"url": url, "token": PASSWORD, "subject": subject} | keys,
            "params": params,
            "timeout": timeout,
        }

    jobs = {
        "named": job("files.{{ file.name }}", stream="files"),
        "repeat": job(timeout="200ms"),
        "elsewhere": job(stream="other"),
        "large": job(params={"pad": "x" * 5000}),
        "nearly": job(),
        "early": job("later.x"),
        "mixed": job("{{ file.stem }}.x"),
        "down": job(url=f"nats://{HOST}:{free_port()}"),
        "stranger": job(token="wrong-token"),
        "plain": job(url=f"tls://{HOST}:{server.port}"),
    }
    lay_out(filecue, jobs, nearly={"params": {"pad": "x" * (3740 - len(str(filecue.inbox)))}}).start()
    put(filecue, "named", "a.b *>\r\nPUB x")
    for name in jobs.keys() - {"named"}:
        put(filecue, name, "later.csv" if name == "mixed" else "a")
    assert "expected stream does not match" in reason(filecue, "run_failed", "elsewhere")
    assert "takes no message of 5," in reason(filecue, "run_failed", "large")
    # The body alone would fit.
    assert "takes no message of 4,0" in reason(filecue, "run_failed", "nearly")
    assert "no JetStream stream" in reason(filecue, "destination_unreachable", "early")
    assert "refused" in reason(filecue, "destination_unreachable", "down")
    assert "Authorization" in reason(filecue, "destination_unreachable", "stranger")
    assert "secure" in reason(filecue, "destination_unreachable", "plain")

    # A subject that no stream takes holds back no run of another subject.
    assert "later.x" in reason(filecue, "run_waiting", "mixed")
    put(filecue, "mixed", "files.csv")
    ended(filecue, "mixed")
    add_stream(server, "later", token=PASSWORD)
    for name, count in {"mixed": 2, "early": 1, "named": 1, "repeat": 1}.items():
        ended(filecue, name, count=count)

    server.freeze()
    before = len(lines(filecue, "destination_unreachable", "repeat"))
    put(filecue, "repeat", "b")
    wait_for(lambda: lines(filecue, "destination_unreachable", "repeat")[before:])
    server.signal(signal.SIGCONT)
    assert "from before" in ended(filecue, "repeat", count=2)[1]["reason"]
    subjects = sorted(each.subject for each in stored(server, "files", token=PASSWORD))
    assert subjects == ["files.a%2Eb%20%2A%3E%0D%0APUB%20x", *["files.x"] * 3]
    filecue.stop()
    assert PASSWORD.encode() not in kept(filecue)


def test_nats_verifies_tls_and_logs_in(filecue, nats_server, certificate):
    tls = ("--tls", "--tlscert", certificate.file, "--tlskey", certificate.key)
    server = nats_server(*tls, "--user", "writer", "--pass", PASSWORD)
    login = {"user": "writer", "password": PASSWORD}
    add_stream(server, "files", tls=ssl.create_default_context(cafile=certificate.file), **login)
    keys = {"url": f"tls://{HOST}:{server.port}", "subject": "files.x"}
    jobs = {
        "trusting": {"nats": keys | login | {"ca_file": certificate.file}},
        "in_url": {
            "nats": keys | {"url": f"tls://writer:{PASSWORD}@{HOST}:{server.port}", "ca_file": certificate.file}
        },
        "wary": {"nats": keys | login},
    }
    lay_out(filecue, jobs).start()
    for name in jobs:
        put(filecue, name, "a")
    ended(filecue, "trusting")
    ended(filecue, "in_url")
    assert "certificate verify failed" in reason(filecue, "destination_unreachable", "wary")
    filecue.stop()
    assert PASSWORD.encode() not in kept(filecue)


@pytest.mark.xdist_group("rabbitmq")
def test_amqp_counts_only_what_is_routed_and_confirmed_and_loses_nothing_in_a_crash(filecue, rabbitmq, certificate):
    async def declare(channel):
        for name in ("burst", "secure"):
            await channel.declare_queue(name, durable=True)
        await channel.declare_queue("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
        queue = await channel.declare_queue("topics", durable=True)
        await queue.bind(await channel.declare_exchange("files", "topic", durable=True), "new.*")

    def job(routing_key="secure", **keys):
        return {"amqp": {"url": rabbitmq.url, "routing_key": routing_key} | keys}

    channel(rabbitmq, declare)
    jobs = {
        "burst": job("burst") | {"concurrency": 8},
        "named": job("new.{{ file.name }}", exchange="files"),
        "trusting": job(url=rabbitmq.tls_url, ca_file=certificate.file),
        "wary": job(url=rabbitmq.tls_url),
        "unroutable": job("nowhere"),
        "full": job("full"),
        "no_exchange": job(exchange="missing"),
        "large": job() | {"params": {"pad": "x" * 10_000}},
        "forbidden": job(url=rabbitmq.url.replace("writer", "reader")),
        "no_vhost": job(url=rabbitmq.url + "missing"),
        "stranger": job(url=rabbitmq.url.replace("writer", "nobody")),
    }
    lay_out(filecue, jobs).start()
    for name in jobs.keys() - {"burst"}:
        put(filecue, name, "a.b #*")
    assert 'no queue takes the routing key "nowhere"' in reason(filecue, "run_failed", "unroutable")
    assert "may be full" in reason(filecue, "run_failed", "full")
    assert 'no exchange "missing"' in reason(filecue, "run_failed", "no_exchange")
    assert "larger than" in reason(filecue, "run_failed", "large")
    assert "ACCESS_REFUSED" in reason(filecue, "run_failed", "forbidden")
    assert "ACCESS_REFUSED" in reason(filecue, "destination_unreachable", "stranger")
    assert "certificate verify failed" in reason(filecue, "destination_unreachable", "wary")
    assert "virtual host" in reason(filecue, "destination_unreachable", "no_vhost")
    ended(filecue, "named")
    ended(filecue, "trusting")

    kill_in_a_burst(filecue, rabbitmq, "burst")
    rabbitmq.start()
    ended(filecue, "burst", count=len(BURST))
    # This job's connection broke while it was idle.
    put(filecue, "named", "b")
    ended(filecue, "named", count=2)
    found = taken(rabbitmq, "burst")
    runs = {each.message_id: json.loads(each.body) for each in found}
    assert sorted(run["files"][0]["relative"] for run in runs.values()) == sorted(BURST)
    assert all(run_id == run["id"] for run_id, run in runs.items())
    assert {(each.delivery_mode, each.content_type) for each in found} == {(2, "application/json")}
    assert [each.routing_key for each in taken(rabbitmq, "topics")] == ["new.a%2Eb%20%23%2A", "new.b"]
    assert len(taken(rabbitmq, "secure")) == 1
    assert len(filecue.log("run_failed")) == 5
    filecue.stop()
    assert PASSWORD.encode() not in kept(filecue)


def test_nats_fails_only_the_attempts_that_lack_a_permission(filecue, nats_server):
    rights = {
        "admin": {},
        "writer": {"publish": {"deny": ["files.Secret", "files.é"]}},
        "deaf": {"subscribe": {"deny": [">"]}},
    }
    users = [{"user": name, "password": PASSWORD, "permissions": each} for name, each in rights.items()]
    server = nats_server(config=f"authorization: {json.dumps({'users': users}, ensure_ascii=False)}")
    add_stream(server, "files", user="admin", password=PASSWORD)

    def job(user, subject):
        keys = {"url": f"nats://{HOST}:{server.port}", "subject": subject, "user": user, "password": PASSWORD}
        return {"nats": keys, "concurrency": 8}

    jobs = {
        "mixed": job("writer", "files.{{ file.stem }}"),
        "accent": job("writer", "files.é"),
        "deaf": job("deaf", "files.deaf"),
    }
    lay_out(filecue, jobs)
    put(filecue, "mixed", "a.1", "Secret.1", "b.1", "Secret.2", "c.1")
    put(filecue, "accent", "a")
    put(filecue, "deaf", "a")
    filecue.start().wait_log("run_failed", 4, timeout=8)
    ended(filecue, "mixed", count=3)
    assert [line["reason"] for line in lines(filecue, "run_failed", "mixed")] == [
        'the user may not publish to "files.Secret"'
    ] * 2
    assert "may not publish" in reason(filecue, "run_failed", "accent")
    assert "may not subscribe" in reason(filecue, "run_failed", "deaf")
    # The server says so only once a connection.
    put(filecue, "deaf", "b")
    filecue.wait_log("run_failed", 5, timeout=8)
    assert not filecue.log("destination_unreachable")
