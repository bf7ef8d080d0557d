"""Disposal in a store with conditional requests, whose copies get new ETags as with SSE-KMS. A mock stands for it."""

import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import uuid4

import pytest

from tests.support.service import shell, wait_for


class Stored(NamedTuple):
    content: bytes
    tag: str
    time: int


def stored(content, age=0):
    return Stored(content, uuid4().hex, int(time.time()) - age)


class Encrypting(BaseHTTPRequestHandler):
    """Serves `server.objects`. `server.before(method, key)` is called first, and may say to drop the request."""

    def serve(self):
        objects, address = self.server.objects, urlsplit(self.path)
        key, query = unquote(address.path).removeprefix("/b/"), parse_qs(address.query)
        if self.server.before(self.command, key):
            return None
        if "list-type" in query:
            entries = (
                f"<Contents><Key>{name}</Key><Size>{len(content)}</Size><ETag>{tag}</ETag>"
                f"<LastModified>{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(when))}</LastModified></Contents>"
                for name, (content, tag, when) in objects.copy().items()
                if name.startswith(query["prefix"][0])
            )
            return self._reply(200, stored(f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()))
        if not self.server.has_conditions and (self.headers["If-Match"] or self.headers["If-None-Match"]):
            return self._reply(501, stored(b""))
        if self.command == "PUT":
            if self.headers["If-None-Match"] == "*" and key in objects:
                return self._reply(412, stored(b""))
            objects[key] = stored(objects[unquote(self.headers["x-amz-copy-source"]).partition("b/")[2]].content)
        elif self.command == "DELETE":
            if (tag := self.headers["If-Match"]) and tag != f'"{objects[key].tag}"':
                return self._reply(412, stored(b""))
            objects.pop(key, None)
        else:
            return self._reply(200 if key in objects else 404, objects.get(key, stored(b"")))
        return self._reply(200, stored(b""))

    do_GET = do_HEAD = do_PUT = do_DELETE = serve  # noqa: N815

    def _reply(self, status, found):
        self.send_response(status)
        self.send_header("Content-Length", str(len(found.content)))
        self.send_header("Last-Modified", formatdate(found.time, usegmt=True))
        self.send_header("ETag", f'"{found.tag}"')
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else found.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def store(filecue):
    with ThreadingHTTPServer(("127.0.0.1", 0), Encrypting) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        server.objects, server.before = {"in/a": stored(b"ours", age=60)}, lambda *_: False
        server.has_conditions = True
        server.keys = keys = {
            "endpoint": f"http://127.0.0.1:{server.server_port}",
            "access_key_id": "id",
            "secret_access_key": "key",
        }
        filecue.configure(shell("true"), path="s3://b/in", s3=keys, settle=0, on_success={"move": "/done"})
        yield server
        server.shutdown()


def kill_before(filecue, store, method, start):
    def before(*request):
        if request[0] != method or not request[1].startswith(start):
            return False
        filecue.process.kill()
        return True

    store.before = before
    filecue.spawn()
    wait_for(lambda: filecue.process.poll() is not None)
    store.before = lambda *_: False


def held(store):
    return sorted((key.partition("/")[0], each.content) for key, each in store.objects.items())


def test_copy_that_was_published_before_a_crash_is_not_made_again(filecue, store):
    kill_before(filecue, store, "DELETE", "in/.filecue-")
    assert filecue.once() == 0
    assert held(store) == [("done", b"ours")]


def test_object_of_the_same_size_that_came_meanwhile_is_not_taken_for_the_copy(filecue, store):
    kill_before(filecue, store, "PUT", "done/")
    store.objects["done/a"] = stored(b"else")
    assert filecue.once() == 0
    assert held(store) == [("done", b"else"), ("done", b"ours")]


def test_newer_version_that_was_copied_before_a_crash_arrives_once(filecue, store):
    kill_before(filecue, store, "DELETE", "in/a")
    (private,) = store.objects.keys() - {"in/a"}
    store.objects |= {"in/a": stored(b"next", age=30), private: stored(b"next")}
    filecue.start().wait_log("run_succeeded", 2)
    filecue.wait_runs("t", "succeeded", "succeeded")
    assert held(store) == [("done", b"next")]


@pytest.mark.parametrize(("disposal", "left"), [("delete", []), ({"move": "/done"}, [("done", b"newer")])])
def test_upload_just_before_the_deletion_gets_its_run(filecue, store, disposal, left):
    uploads = [{"in/a": stored(b"newer")}]
    store.before = lambda *request: request == ("DELETE", "in/a") and uploads and store.objects.update(uploads.pop())
    filecue.configure(shell("true"), path="s3://b/in", s3=store.keys, poll="50ms", on_success=disposal).start()
    filecue.wait_log("run_succeeded", 2)
    wait_for(lambda: held(store) == left)


def test_object_that_is_put_at_the_destination_during_the_move_stays(filecue, store):
    uploads = [{"done/a": stored(b"else")}]
    store.before = lambda *request: request == ("PUT", "done/a") and uploads and store.objects.update(uploads.pop())
    filecue.start().wait_log("file_moved")
    assert store.objects["done/a"].content == b"else"
    assert held(store) == [("done", b"else"), ("done", b"ours")]


def test_store_that_refuses_conditional_requests_gets_plain_ones(filecue, store):
    store.has_conditions = False
    assert filecue.once() == 0
    assert held(store) == [("done", b"ours")]
