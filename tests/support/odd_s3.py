"""An S3 server in this process, whose oddities can be switched on by name and combined.

with OddS3("weak_etags", "small_pages") as server:
    server.put("in/a", "text")
"""

import gzip
import hashlib
import posixpath
import re
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote
from uuid import uuid4
from xml.etree.ElementTree import fromstring
from xml.sax.saxutils import escape

import pytest

from tests.support.remotes import as_bytes

ODDITIES = {
    "weak_etags": 'HEAD and GET give W/"…"',
    "unquoted_etags": "listings give ETags without quotes",
    "no_etag_in_head": "HEAD and GET give no ETag",
    "no_etag_in_listing": "listings give no ETag",
    "no_last_modified": "HEAD and GET give no Last-Modified",
    "rounded_times": "HEAD and GET round the time to the nearest second",
    "times_apart": "HEAD is a second ahead of the listing, and GET a second behind it",
    "no_length": "HEAD has no Content-Length, and GET is chunked",
    "unzips": "an object with Content-Encoding gzip is unpacked for a client that doesn't accept that",
    "ignores_range": "GET always answers 200 with the whole object",
    "encrypts": "an ETag says nothing of the content, and a copy gets a new one, as with SSE-KMS",
    "refuses_conditions": "a write with If-Match or If-None-Match gets 501",
    "ignores_conditions": "a write with If-Match or If-None-Match is made in any case",
    "fails_conditions": "a write with any condition gets 412, even if it holds",
    "wants_bare_etags": "a deletion whose If-Match has quotes gets 412",
    "no_copy": "a copy gets 501",
    "small_pages": "a listing has three entries a page",
    "empty_pages": "every other page of a listing is empty, and says that more follows",
    "ignores_list_v2": "every listing is of version 1, and goes on only from a marker",
    "refuses_list_v2": "a listing of version 2 gets 501",
    "stuck_token": "a listing of version 2 gives its first page and the same token for ever",
    "unsorted": "a page is in reverse order, and has its first entry twice",
    "ignores_encoding": "listings are never URL-encoded",
    "encodes_silently": "a listing that is URL-encoded doesn't say so",
    "lagging_listings": "a deleted object is listed for another second",
    "slow_down": "every seventh request gets 503 SlowDown",
    "skewed_clock": "its clock is an hour ahead, and it refuses requests that are dated otherwise",
    "hides_missing": "HEAD and GET of a missing key get 403",
    "requester_pays": "a request without x-amz-request-payer gets 403",
    "virtual_hosted": "the bucket has to be in the host's name",
    "tidies_paths": "`//`, `.` and `..` in a request's path are resolved, as by a proxy",
}
_KEPT_HEADERS = re.compile(r"x-amz-meta-.*|cache-control|expires|content-(type|encoding|language|disposition)")
_BLOCK = 1024**2


class Zeros:
    """The content of an object of any size, which takes no memory."""

    def __init__(self, size):
        self._size = size

    def __len__(self):
        return self._size

    def __getitem__(self, part):
        return bytes(len(range(self._size)[part]))


class Stored(NamedTuple):
    content: bytes | Zeros
    tag: str
    time: float
    # Those that are kept with it, in lower case.
    headers: dict


class Answer(NamedTuple):
    status: int
    body: bytes | Zeros = b""
    headers: dict | None = None
    # The connection ends after so many bytes of the body.
    cut_at: int | None = None


# The connection ends, and the request has no effect.
HANG_UP = Answer(0)


def error(status, code):
    return Answer(status, f"<Error><Code>{code}</Code><Message>As the test asked.</Message></Error>".encode())


def _xml(name, inner):
    return Answer(200, f'<{name} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{inner}</{name}>'.encode())


class Request(NamedTuple):
    # "LIST" for a listing, whose key is its prefix. Otherwise that of HTTP.
    method: str
    key: str
    query: dict
    headers: dict
    body: bytes


class OddS3:
    """It serves the same objects in every bucket. Its oddities can be changed while it runs."""

    kind = "s3"
    bucket = "files"
    key_id, secret = "odd-key-id", "odd-secret-key"

    def __init__(self, *oddities, host="127.0.0.1", certificate=None):
        assert set(oddities) <= ODDITIES.keys(), oddities
        self.oddities = set(oddities)
        self.objects = {}
        # By method and key.
        self.requests = Counter()
        # It is called with each Request. If it returns an Answer, that is sent and the request has no effect.
        self.before = lambda request: None
        # It is called with each Request that has had its effect, and its Answer. It may return another Answer.
        self.after = lambda request, answer: None
        self.uploads = {}
        self.connections = set()
        self._deleted = {}
        self._numbers = count(1)
        self._lock = threading.RLock()
        self._host, self._certificate, self.port = host, certificate, 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._http = _Server((self._host, self.port), _Handler)
        self._http.store, self.port = self, self._http.server_port
        if self._certificate:
            self._http.socket = self._certificate.context().wrap_socket(self._http.socket, server_side=True)
        self.endpoint = f"{'https' if self._certificate else 'http'}://{self._host}:{self.port}"
        self.keys = {"s3": {"endpoint": self.endpoint, "access_key_id": self.key_id, "secret_access_key": self.secret}}
        if "requester_pays" in self.oddities:
            self.keys["s3"]["requester_pays"] = True
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def url(self, path):
        return f"s3://{self.bucket}/{path}"

    def make_folder(self, path):
        pass

    def put(self, path, content, headers=None, age=0):
        content = as_bytes(content)
        is_opaque = "encrypts" in self.oddities or isinstance(content, Zeros)
        tag = uuid4().hex if is_opaque else hashlib.md5(content).hexdigest()
        with self._lock:
            self.objects[path] = Stored(content, tag, self.now() - age, dict(headers or {}))

    def remove(self, path):
        with self._lock:
            self.objects.pop(path, None)

    def names(self, folder):
        return sorted(self._below(folder))

    def contents(self, folder):
        return {name: stored.content.decode() for name, stored in self._below(folder).items()}

    def _below(self, folder):
        prefix = f"{folder}/" if folder else ""
        return {key.removeprefix(prefix): each for key, each in self.objects.copy().items() if key.startswith(prefix)}

    def now(self):
        return time.time() + (3600 if "skewed_clock" in self.oddities else 0)

    def answer(self, request):
        with self._lock:
            self.requests[request.method, request.key] += 1
        answer = self.before(request) or self._refusal(request)
        if answer:
            return answer
        with self._lock:
            answer = getattr(self, f"_{request.method.lower()}")(request)
        return self.after(request, answer) or answer

    def _refusal(self, request):
        odd, headers = self.oddities, request.headers
        if "slow_down" in odd and next(self._numbers) % 7 == 0:
            return error(503, "SlowDown")
        if "skewed_clock" in odd:
            dated = datetime.fromisoformat(headers["x-amz-date"])
            if abs(dated.timestamp() - self.now()) > 900:
                return error(403, "RequestTimeTooSkewed")
        if "requester_pays" in odd and headers.get("x-amz-request-payer") != "requester":
            return error(403, "AccessDenied")
        if "virtual_hosted" in odd and not headers["host"].startswith(f"{self.bucket}."):
            return error(403, "SecondLevelDomainForbidden")
        if "refuses_conditions" in odd and headers.keys() & {"if-match", "if-none-match"}:
            return error(501, "NotImplemented")
        if "wants_bare_etags" in odd and '"' in headers.get("if-match", ""):
            return error(412, "PreconditionFailed")
        if "fails_conditions" in odd and headers.keys() & {"if-match", "if-none-match", "x-amz-copy-source-if-match"}:
            return error(412, "PreconditionFailed")
        return None

    def _list(self, request):
        odd, query = self.oddities, request.query
        is_v2 = "list-type" in query and "ignores_list_v2" not in odd
        if is_v2 and "refuses_list_v2" in odd:
            return error(501, "NotImplemented")
        token = "" if "stuck_token" in odd else query.get("continuation-token", "")
        after = bytes.fromhex(token.lstrip("-")).decode() if is_v2 else query.get("marker", "")
        entries = self._entries(request.key, query.get("delimiter"), after)
        size = min(int(query.get("max-keys", 1000)), 3 if "small_pages" in odd else 1000)
        page, is_truncated = entries[:size], len(entries) > size
        is_encoded = "encoding-type" in query and "ignores_encoding" not in odd
        encode = (lambda key: quote_plus(key, safe="/")) if is_encoded else _as_xml_text

        if is_v2 and entries and "empty_pages" in odd and not token.startswith("-"):
            page, is_truncated, more = [], True, f"<NextContinuationToken>-{token}</NextContinuationToken>"
        elif is_truncated and is_v2:
            more = f"<NextContinuationToken>{page[-1][0].encode().hex()}</NextContinuationToken>"
        elif is_truncated and "delimiter" in query:
            more = f"<NextMarker>{encode(page[-1][0])}</NextMarker>"
        else:
            more = ""
        if "unsorted" in odd:
            page = page[::-1] + page[:1]
        more += f"<IsTruncated>{str(is_truncated).lower()}</IsTruncated>"
        if is_encoded and "encodes_silently" not in odd:
            more += "<EncodingType>url</EncodingType>"
        return _xml("ListBucketResult", more + "".join(self._entry(encode(key), stored) for key, stored in page))

    def _entries(self, prefix, delimiter, after):
        """Return each key with its object, and each common prefix with None."""
        ghosts = {key: stored for key, (stored, until) in self._deleted.items() if time.monotonic() < until}
        entries = {}
        for key, stored in (ghosts | self.objects).items():
            if not key.startswith(prefix):
                continue
            if delimiter and delimiter in key[len(prefix) :]:
                entries[key[: key.index(delimiter, len(prefix)) + 1]] = None
            else:
                entries[key] = stored
        return [(key, entries[key]) for key in sorted(entries) if key > after]

    def _entry(self, key, stored):
        if stored is None:
            return f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
        tag = stored.tag if "unquoted_etags" in self.oddities else f"&quot;{stored.tag}&quot;"
        tag = "" if "no_etag_in_listing" in self.oddities else f"<ETag>{tag}</ETag>"
        modified = datetime.fromtimestamp(stored.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        about = f"<LastModified>{modified}</LastModified>{tag}<Size>{len(stored.content)}</Size>"
        return f"<Contents><Key>{key}</Key>{about}<StorageClass>STANDARD</StorageClass></Contents>"

    def _head(self, request):
        odd, stored = self.oddities, self.objects.get(request.key)
        if stored is None:
            return error(403, "AccessDenied") if "hides_missing" in odd else error(404, "NoSuchKey")
        headers, content, modified = dict(stored.headers), stored.content, stored.time
        if "rounded_times" in odd:
            modified = round(modified)
        if "times_apart" in odd:
            modified += 1 if request.method == "HEAD" else -1
        if "no_last_modified" not in odd:
            headers["last-modified"] = formatdate(int(modified), usegmt=True)
        if "no_etag_in_head" not in odd:
            headers["etag"] = f'W/"{stored.tag}"' if "weak_etags" in odd else f'"{stored.tag}"'
        if "encrypts" in odd:
            headers["x-amz-server-side-encryption"] = "aws:kms"
        if "no_length" in odd:
            headers["transfer-encoding"] = "chunked"
        is_zipped = headers.get("content-encoding") == "gzip"
        if "unzips" in odd and is_zipped and "gzip" not in request.headers.get("accept-encoding", ""):
            del headers["content-encoding"]
            headers |= {"x-goog-stored-content-encoding": "gzip", "transfer-encoding": "chunked"}
            content = gzip.decompress(content)
        return Answer(200, content, headers)

    def _get(self, request):
        answer = self._head(request)
        if answer.status == 200 and _is_archived(self.objects[request.key]):
            return error(403, "InvalidObjectState")
        is_unzipped = answer.status == 200 and "x-goog-stored-content-encoding" in answer.headers
        if answer.status != 200 or "range" not in request.headers or "ignores_range" in self.oddities or is_unzipped:
            return answer
        size = len(answer.body)
        start, end = _bounds(request.headers["range"], size)
        if start >= size:
            return error(416, "InvalidRange")
        body = Zeros(end - start) if isinstance(answer.body, Zeros) else answer.body[start:end]
        return Answer(206, body, answer.headers | {"content-range": f"bytes {start}-{end - 1}/{size}"})

    def _put(self, request):
        headers, content, kept = request.headers, request.body, _kept(request.headers)
        original = None
        if "x-amz-copy-source" in headers:
            original = self.objects.get(self.key_in(headers["x-amz-copy-source"].removeprefix("/").partition("/")[2]))
            if refusal := self._copy_refusal(original, headers.get("x-amz-copy-source-if-match")):
                return refusal
            content = original.content
            if "x-amz-copy-source-range" in headers:
                content = content[slice(*_bounds(headers["x-amz-copy-source-range"], len(content)))]
            if headers.get("x-amz-metadata-directive") != "REPLACE":
                kept = _kept(original.headers)
        if "uploadId" in request.query:
            number = int(request.query["partNumber"])
            self.uploads[request.query["uploadId"]][0][number] = content
            if original:
                return _xml("CopyPartResult", f"<ETag>part{number}</ETag>")
            return Answer(200, headers={"etag": f"part{number}"})
        if refusal := self._write(request, content, kept):
            return refusal
        tag = f'"{self.objects[request.key].tag}"'
        return _xml("CopyObjectResult", f"<ETag>{tag}</ETag>") if original else Answer(200, headers={"etag": tag})

    def _copy_refusal(self, original, wanted_tag):
        if "no_copy" in self.oddities:
            return error(501, "NotImplemented")
        if original is None:
            return error(404, "NoSuchKey")
        if _is_archived(original):
            return error(403, "InvalidObjectState")
        if wanted_tag and wanted_tag.strip('"') != original.tag and "ignores_conditions" not in self.oddities:
            return error(412, "PreconditionFailed")
        return None

    def _post(self, request):
        if "uploads" in request.query:
            upload = uuid4().hex
            self.uploads[upload] = ({}, _kept(request.headers))
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        parts, kept = self.uploads[request.query["uploadId"]]
        numbers = [int(each.text) for each in fromstring(request.body).iterfind(".//{*}PartNumber")]
        if refusal := self._write(request, b"".join(parts[number] for number in numbers), kept):
            return refusal
        del self.uploads[request.query["uploadId"]]
        tag = f"{uuid4().hex}-{len(numbers)}"
        self.objects[request.key] = self.objects[request.key]._replace(tag=tag)
        return _xml("CompleteMultipartUploadResult", f'<ETag>"{tag}"</ETag>')

    def _write(self, request, content, kept):
        """Store the object, or return the refusal."""
        must_be_free = request.headers.get("if-none-match") == "*" and "ignores_conditions" not in self.oddities
        if must_be_free and request.key in self.objects:
            return error(412, "PreconditionFailed")
        if sum(len(name + value) for name, value in kept.items() if name.startswith("x-amz-meta-")) > 2048:
            return error(400, "MetadataTooLarge")
        self.put(request.key, content, kept)
        return None

    def _delete(self, request):
        if "uploadId" in request.query:
            self.uploads.pop(request.query["uploadId"], None)
            return Answer(204)
        stored, wanted_tag = self.objects.get(request.key), request.headers.get("if-match")
        if wanted_tag and "ignores_conditions" not in self.oddities:
            if stored is None:
                return error(404, "NoSuchKey")
            if wanted_tag.strip('"') != stored.tag:
                return error(412, "PreconditionFailed")
        if stored and "lagging_listings" in self.oddities:
            self._deleted[request.key] = (stored, time.monotonic() + 1)
        self.remove(request.key)
        return Answer(204)

    def key_in(self, path):
        """Return the key that the rest of a path after its bucket names."""
        key = unquote(path)
        return posixpath.normpath(f"/./{key}")[1:] if "tidies_paths" in self.oddities else key


def _is_archived(stored):
    return stored.headers.get("x-amz-storage-class") == "GLACIER" and "x-amz-restore" not in stored.headers


def _kept(headers):
    return {name: value for name, value in headers.items() if _KEPT_HEADERS.fullmatch(name)}


def _bounds(wanted, size):
    start, _, last = wanted.removeprefix("bytes=").partition("-")
    return int(start), min(int(last) + 1, size) if last else size


def _as_xml_text(key):
    """Write control characters as AWS does, although XML 1.0 allows few of them."""
    return re.sub(r"[\x00-\x1f]", lambda found: f"&#x{ord(found[0]):x};", escape(key))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.store.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.store.connections.discard(self.connection)

    def serve(self):
        answer = self.server.store.answer(self._request())
        if answer is HANG_UP:
            self.close_connection = True
        else:
            self._send(answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve  # noqa: N815

    def _request(self):
        store, headers = self.server.store, {name.lower(): value for name, value in self.headers.items()}
        # A proxy is sent the whole URL. `self.path` would lack the second of two leading slashes.
        path, _, search = re.sub("^https?://[^/]*", "", self.requestline.split()[1]).partition("?")
        query = dict(parse_qsl(search, keep_blank_values=True))
        is_hosted = headers["host"].startswith(f"{store.bucket}.")
        rest = path[1:] if is_hosted else path[1:].partition("/")[2]
        body = self.rfile.read(int(headers.get("content-length", 0)))
        if self.command == "GET" and not rest:
            return Request("LIST", query.get("prefix", ""), query, headers, body)
        return Request(self.command, store.key_in(rest), query, headers, body)

    def _send(self, answer):
        headers = dict(answer.headers or {})
        is_chunked = "transfer-encoding" in headers
        if not is_chunked and headers.get("connection") != "close":
            headers.setdefault("content-length", str(len(answer.body)))
        self.send_response(answer.status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "HEAD":
            return
        size = len(answer.body) if answer.cut_at is None else answer.cut_at
        for start in range(0, size, _BLOCK):
            block = answer.body[start : min(start + _BLOCK, size)]
            self.wfile.write(b"%x\r\n%s\r\n" % (len(block), block) if is_chunked else block)
        if answer.cut_at is not None:
            self.close_connection = True
        elif is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def date_time_string(self, timestamp=None):
        return formatdate(self.server.store.now(), usegmt=True)

    def log_message(self, *_):
        pass


def _variant(name, oddities, *marks):
    return pytest.param(lambda _folder: OddS3(*oddities), id=f"s3-{name}", marks=marks)


_COMBINED = {
    "vague": ["weak_etags", "rounded_times", "no_length", "ignores_range", "encrypts", "small_pages", "empty_pages"],
    "plain": ["no_etag_in_head", "times_apart", "refuses_conditions", "no_copy", "ignores_list_v2", "small_pages"],
    "strict": ["skewed_clock", "hides_missing", "requester_pays", "slow_down", "fails_conditions", "unsorted"],
}
# These show only where a listing has several pages.
_OF_PAGING = {"ignores_list_v2", "stuck_token"}
# For the contract suite. Each is a `pytest.param` of a function that takes a folder and gives a server's context.
VARIANTS = [
    *(_variant(name, oddities) for name, oddities in _COMBINED.items()),
    *(
        _variant(name, [name, "small_pages"] if name in _OF_PAGING else [name], pytest.mark.each_oddity)
        for name in ODDITIES
        # A bucket's host name needs a proxy in the service's environment, so that has a test of its own.
        if name != "virtual_hosted"
    ),
]
