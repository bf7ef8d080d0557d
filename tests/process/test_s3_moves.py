"""Disposal in a store with conditional requests, whose copies get new ETags as with SSE-KMS."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.needs import need, need_program
from tests.support.odd_s3 import HANG_UP, Answer, OddS3, error
from tests.support.receivers import Certificate
from tests.support.service import Filecue, free_port, shell, wait_for


@contextmanager
def serving(filecue, host="127.0.0.1", certificate=None, **more_keys):
    with OddS3("encrypts", host=host, certificate=certificate) as server:
        server.put("in/a", "ours", age=60)
        server.keys["s3"] |= more_keys
        filecue.configure(shell("true"), path="s3://b/in", **server.keys, settle=0, on_success={"move": "/done"})
        yield server


@pytest.fixture
def store(filecue):
    with serving(filecue) as server:
        yield server


def kill_before(filecue, store, method, start):
    def kill(request):
        if request.method != method or not request.key.startswith(start):
            return None
        filecue.process.kill()
        return HANG_UP

    store.before = kill
    filecue.spawn()
    wait_for(lambda: filecue.process.poll() is not None)
    store.before = lambda _: None


def upload_before(store, method, key, content, answer=None):
    """Put an object at this key just before the first such request, which then gets the `answer` if there is one."""

    def upload(request):
        if (request.method, request.key) != (method, key):
            return None
        store.before = lambda _: None
        store.put(key, content)
        return answer

    store.before = upload


def held(store):
    return sorted((key.partition("/")[0], each.content) for key, each in store.objects.copy().items())


def test_copy_that_was_published_before_a_crash_is_not_made_again(filecue, store):
    kill_before(filecue, store, "DELETE", "in/.filecue-")
    assert filecue.once() == 0
    assert held(store) == [("done", b"ours")]


@pytest.mark.parametrize("target", ["in/.filecue-", "done/"])
@pytest.mark.parametrize(
    ("body", "reason"),
    [(b"", "has not made the copy"), (error(200, "AccessDenied").body, "AccessDenied")],
    ids=["empty", "error"],
)
def test_copy_that_fails_inside_a_200_costs_no_original(filecue, store, target, body, reason):
    store.before = lambda request: request.method == "PUT" and request.key.startswith(target) and Answer(200, body)
    (failure, *_) = filecue.start().wait_log("disposal_failed")
    assert reason in failure["reason"]
    assert (held(store), filecue.log("file_moved")) == ([("in", b"ours")], [])

    store.before = lambda _: None
    filecue.wait_log("file_moved")
    assert held(store) == [("done", b"ours")]


@pytest.mark.parametrize("content", ["ou", "junk"], ids=["short", "right size"])
def test_bad_copy_from_before_a_crash_costs_no_original(filecue, store, content):
    kill_before(filecue, store, "DELETE", "in/a")
    (private,) = store.objects.keys() - {"in/a"}
    store.put(private, content)
    filecue.start().wait_log("file_moved")
    assert held(store) == [("done", b"ours")]


def test_object_of_the_same_size_that_came_meanwhile_is_not_taken_for_the_copy(filecue, store):
    kill_before(filecue, store, "PUT", "done/")
    store.put("done/a", "else")
    assert filecue.once() == 0
    assert held(store) == [("done", b"else"), ("done", b"ours")]


def test_newer_version_that_was_copied_before_a_crash_arrives_once(filecue, store):
    kill_before(filecue, store, "DELETE", "in/a")
    (private,) = store.objects.keys() - {"in/a"}
    store.put("in/a", "next", age=30)
    store.put(private, "next")
    filecue.start().wait_log("run_succeeded", 2)
    filecue.wait_runs("t", "succeeded", "succeeded")
    assert held(store) == [("done", b"next")]


@pytest.mark.parametrize(("disposal", "left"), [("delete", []), ({"move": "/done"}, [("done", b"newer")])])
def test_upload_just_before_the_deletion_gets_its_run(filecue, store, disposal, left):
    upload_before(store, "DELETE", "in/a", "newer")
    filecue.configure(shell("true"), path="s3://b/in", **store.keys, poll="50ms", on_success=disposal).start()
    filecue.wait_log("run_succeeded", 2)
    wait_for(lambda: held(store) == left)


def test_object_that_is_put_at_the_destination_during_the_move_stays(filecue, store):
    upload_before(store, "PUT", "done/a", "else")
    filecue.start().wait_log("file_moved")
    assert store.objects["done/a"].content == b"else"
    assert held(store) == [("done", b"else"), ("done", b"ours")]


def stages(store, **consumer):
    """`in` is moved to `next`, where another trigger takes it."""
    common = store.keys | {"job": "j", "poll": "50ms"}
    return {
        "first": common | {"path": "s3://b/in", "on_success": {"move": "/next"}},
        "second": common | {"path": "s3://b/next", "on_success": {"move": "/done"}} | consumer,
    }


def runs_of(filecue, trigger):
    return len([line for line in filecue.log("run_succeeded") if line["trigger"] == trigger])


CONTROL = {"type": "control", "working_folder": "/work"}


@pytest.mark.parametrize("consumer", [CONTROL, {}], ids=["control", "files"])
def test_copy_is_not_taken_by_the_next_stage_before_a_crashed_move_has_ended(filecue, store, consumer):
    triggers = stages(store, **consumer)
    filecue.configure(shell("true"), top={"triggers": triggers})
    kill_before(filecue, store, "DELETE", "in/.filecue-")
    # With a state of its own, the next stage gets there first.
    (filecue.home / "other").mkdir()
    other, looks = Filecue(filecue.home / "other"), []
    store.before = lambda request: request.key.startswith("in/.filecue-") and looks.append(request)
    try:
        other.configure(shell("true"), top={"triggers": {"second": triggers["second"]}}).start()
        wait_for(lambda: looks or other.log("file_moved"))
        assert not other.log("run_succeeded")
        (private,) = store.objects.keys() - {"next/a"}
        assert f"s3://b/{private}" in other.operate("explain", "s3://b/next/a")
        triggers["second"]["patterns"] = "nothing"
        assert filecue.configure(shell("true"), top={"triggers": triggers}).once() == 0
        other.wait_log("file_moved")
    finally:
        other.close()
    assert (runs_of(filecue, "second"), runs_of(other, "second"), held(store)) == (0, 1, [("done", b"ours")])


@pytest.mark.parametrize(
    ("method", "key", "signals"), [("PUT", "next/", 2), ("DELETE", "in/.filecue-", 1)], ids=["like one", "its own"]
)
def test_signal_at_the_destination_of_a_crashed_move_is_told_from_its_copy(filecue, store, method, key, signals):
    filecue.configure(shell("true"), top={"triggers": stages(store, **CONTROL)})
    kill_before(filecue, store, method, key)
    if "next/a" not in store.objects:
        store.put("next/a", "ours")
    filecue.start()
    wait_for(lambda: all(folder == "done" for folder, _ in held(store)))
    filecue.wait_idle()
    assert (runs_of(filecue, "second"), held(store)) == (signals, [("done", b"ours")] * signals)


@pytest.mark.parametrize("note", ["x" * 2000, "é"], ids=["no room", "not ASCII"])
def test_copy_that_could_not_be_marked_is_not_made_again(filecue, store, note):
    store.objects["in/a"].headers["x-amz-meta-note"] = note
    filecue.configure(shell("true"), top={"triggers": stages(store, patterns="nothing")})
    kill_before(filecue, store, "DELETE", "in/.filecue-")
    assert filecue.once() == 0
    assert held(store) == [("next", b"ours")]
    assert store.objects["next/a"].headers == {"x-amz-meta-note": note}


def test_mark_that_was_copied_along_to_another_bucket_holds_nothing_up(filecue, store):
    filecue.configure(shell("true"), top={"triggers": stages(store)})
    kill_before(filecue, store, "DELETE", "in/.filecue-")
    # As in a replica of the bucket, which deletions don't reach.
    replica = stages(store, path="s3://replica/next")["second"]
    filecue.configure(shell("true"), top={"triggers": {"replica": replica}}).start().wait_log("file_moved", timeout=10)
    assert runs_of(filecue, "replica") == 1


def test_deletion_that_is_put_off_keeps_its_condition(filecue, store):
    upload_before(store, "DELETE", "in/a", "newer", error(429, "TooManyRequests"))
    filecue.configure(shell("true"), path="s3://b/in", **store.keys, poll="50ms", on_success="delete").start()
    wait_for(lambda: not store.objects)
    filecue.wait_log("run_succeeded", 2, timeout=5)


def test_store_that_refuses_conditional_requests_gets_plain_ones(filecue, store):
    store.oddities.add("refuses_conditions")
    assert filecue.once() == 0
    assert held(store) == [("done", b"ours")]


def issue(folder, name, extension, issuer=None):
    """With as few extensions as many a private CA has."""
    made = Certificate(str(folder / f"{name}.pem"), str(folder / f"{name}.key"))
    command = f"openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    signed = ["-CA", issuer.file, "-CAkey", issuer.key] if issuer else []
    arguments = ["-addext", extension, "-out", made.file, "-keyout", made.key, *signed]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return made


def test_private_ca_that_is_good_for_a_listing_is_good_for_a_deletion(filecue):
    need_program("openssl")
    home, is_ca = filecue.home, "basicConstraints=critical,CA:TRUE"
    issuing = issue(home, "issuing", is_ca, issue(home, "root", is_ca))
    certificate = issue(home, "store", "subjectAltName=IP:127.0.0.1", issuing)
    with serving(filecue, certificate=certificate, ca_file=issuing.file) as store:
        filecue.start()
        wait_for(lambda: filecue.log("file_moved") or filecue.log("disposal_failed"))
        assert held(store) == [("done", b"ours")]


@pytest.mark.parametrize("is_direct", [True, False], ids=["NO_PROXY with a network", "ALL_PROXY"])
def test_deletion_goes_the_same_way_as_the_listing(filecue, is_direct):
    need(sys.platform == "linux", "a second loopback address")
    filecue.env = {name: value for name, value in filecue.env.items() if not name.lower().endswith("_proxy")}
    closed = f"http://127.0.0.2:{free_port()}"
    with serving(filecue, "127.0.0.2", **({} if is_direct else {"endpoint": closed})) as store:
        # The mock answers as a proxy would.
        through = {"ALL_PROXY": f"http://127.0.0.2:{store.port}"}
        filecue.env |= {"HTTP_PROXY": closed, "NO_PROXY": "localhost, 127.0.0.0/8"} if is_direct else through
        filecue.start()
        wait_for(lambda: filecue.log("file_moved") or filecue.log("disposal_failed"))
        assert held(store) == [("done", b"ours")]
