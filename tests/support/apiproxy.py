"""A proxy on loopback in front of a test cluster's API server. It injects faults, and stands in for kubelets' logs."""

import http.client
import json
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    # Like "create jobs", "watch jobs" or "get log".
    kind: str
    query: dict[str, str]
    time: float


def status(code, **headers):
    """A fault: this answer, from the proxy itself."""
    body = json.dumps({"kind": "Status", "code": code, "message": "injected"}).encode()
    return lambda handler: handler.answer(code, body, **headers)


def lose_request(handler):
    """A fault: the connection is closed, and the API server hears nothing."""


def lose_reply(handler):
    """A fault: the API server does it, and the connection is closed."""
    with closing(handler.forward()) as upstream:
        upstream.getresponse().read()


def expired(handler):
    """A fault: how the API server ends a watch whose version is too old."""
    event = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}
    handler.answer(200, json.dumps(event).encode() + b"\n")


def empty(handler):
    """A fault: a watch that ends at once."""
    handler.answer(200, b"")


class ApiProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cluster = cluster
        self.tls = ssl.create_default_context(cafile=cluster.ca)
        self.requests = []
        # By kind: what happens to its next requests, one each.
        self.faults = {}
        # By container: its log, in lines.
        self.logs = {}
        # The open watches' connections to the API server.
        self.watches = set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def kubeconfig(self, direct, path):
        """Writes the same credentials with this proxy as their server."""
        settings = json.loads(direct.read_text())
        settings["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        path.write_text(json.dumps(settings))
        return path

    def seen(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def cut_watches(self):
        for connection in list(self.watches):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self):
        self.shutdown()
        self.cut_watches()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """HTTP/1.0, so each reply ends with its connection."""

    def serve(self):
        proxy, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        resource, *below = url.path.partition("/namespaces/")[2].split("/")[1:]
        reading = "get" if below else "watch" if "watch" in query else "list"
        verb = {"GET": reading, "POST": "create"}.get(self.command, self.command.lower())
        kind = f"{verb} {below[1] if below[1:] else resource}"
        proxy.requests.append(Request(kind, query, time.monotonic()))
        with suppress(OSError, http.client.HTTPException):
            if proxy.faults.get(kind):
                proxy.faults[kind].pop(0)(self)
            elif kind == "get log":
                lines = proxy.logs.get(query["container"], [])[-int(query.get("tailLines", 0)) :]
                self.answer(200, "".join(f"{line}\n" for line in lines).encode())
            else:
                self.relay(is_watch=verb == "watch")

    do_GET = do_POST = do_PATCH = do_DELETE = serve  # noqa: N815

    def forward(self):
        upstream = http.client.HTTPSConnection("127.0.0.1", self.server.cluster.port, context=self.server.tls)
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        upstream.request(self.command, self.path, self.body or None, headers)
        return upstream

    def relay(self, is_watch):
        with closing(self.forward()) as upstream:
            connection, reply = upstream.sock, upstream.getresponse()
            if not is_watch:
                return self.answer(reply.status, reply.read())
            self.server.watches.add(connection)
            try:
                self.send_response(reply.status)
                self.end_headers()
                while data := reply.read1():
                    self.wfile.write(data)
            finally:
                self.server.watches.discard(connection)
        return None

    def answer(self, code, body, **headers):
        self.send_response(code)
        for name, value in {"Content_Type": "application/json", "Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
