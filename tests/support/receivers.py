"""An HTTP server and a mail server on loopback, which keep what they are sent, and certificates for them."""

import asyncio
import email
import email.policy
import json
import ssl
import subprocess
import threading
import time
from contextlib import closing
from typing import NamedTuple

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP, AuthResult

from tests.support.needs import need_program
from tests.support.service import free_port, wait_for

HOST = "127.0.0.1"
LOGIN = {"username": "sender", "password": "mail-pa55word"}


def lay_out(filecue, jobs, top=None, **triggers):
    """Each job gets a trigger of its name, on a folder of its name in `in/`, unless `triggers` has None for it."""
    made = {}
    for name in {**jobs, **triggers}:
        if (keys := triggers.get(name, {})) is not None:
            (filecue.inbox / name).mkdir(exist_ok=True)
            made[name] = {"path": filecue.inbox / name, "job": name, "settle": 0} | keys
    return filecue.configure(top={"triggers": made, "jobs": jobs} | (top or {}))


def put(filecue, folder, *names):
    """Each file arrives whole."""
    filecue.put(*(filecue.inbox / folder / name for name in names), content="x")


def lines(filecue, event, job):
    return [line for line in filecue.log(event) if line.get("job") == job]


def ended(filecue, job, outcome="succeeded", count=1):
    wait_for(lambda: filecue.metric("runs_total", job=job, outcome=outcome) >= count)
    wait_for(lambda: len(lines(filecue, f"run_{outcome}", job)) >= count)
    return lines(filecue, f"run_{outcome}", job)


def reason(filecue, event, job):
    return wait_for(lambda: lines(filecue, event, job))[0]["reason"]


def kept(filecue):
    """All that the service has written down."""
    return b"".join(
        path.read_bytes() for name in ("filecue.db*", "log.jsonl") for path in filecue.home.glob(name) if path.is_file()
    )


class Certificate(NamedTuple):
    """It is its own authority."""

    file: str
    key: str

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.file, self.key)
        return context


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    need_program("openssl")
    folder = tmp_path_factory.mktemp("tls")
    made = Certificate(str(folder / "cert.pem"), str(folder / "key.pem"))
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -addext"
    arguments = [f"subjectAltName=IP:{HOST}", "-out", made.file, "-keyout", made.key]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return made


class Server:
    """It runs on a thread of its own, and keeps its port when it is stopped and started."""

    def __init__(self, context):
        self.port, self._context = free_port(), context
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listener, self._protocols = None, []

    @property
    def is_up(self):
        return self._listener is not None

    def start(self):
        self._call(self._start())
        return self

    def stop(self):
        self._call(self.crash())

    def close(self):
        self.stop()
        self._call(self._end_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def crash(self):
        """Whatever is under way gets no answer."""
        if self._listener:
            self._listener.close()
        self._listener = None
        while self._protocols:
            if transport := self._protocols.pop().transport:
                transport.abort()

    async def _start(self):
        def accept():
            self._protocols.append(self._protocol())
            return self._protocols[-1]

        self._listener = await self._loop.create_server(accept, HOST, self.port, ssl=self._context)

    async def _end_tasks(self):
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _call(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(30)


class TlsFront(Server):
    """Takes TLS, and passes the plain bytes to and from another port."""

    def __init__(self, certificate, target):
        super().__init__(certificate.context())
        self._target = target

    def _protocol(self):
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._forward)
        protocol.transport = None
        return protocol

    async def _forward(self, requests, to_client):
        answers, to_server = await asyncio.open_connection(HOST, self._target)
        await asyncio.gather(_copy(requests, to_server), _copy(answers, to_client))


async def _copy(reader, writer):
    with closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


class Request(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes
    peer: int
    time: float

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def id(self):
        return self.headers["Idempotency-Key"]


class Receiver(Server):
    """`answers` has, by the first part of the path, an async function that gives a status or a response."""

    def __init__(self, context=None):
        super().__init__(context)
        self.url = f"{'https' if context else 'http'}://{HOST}:{self.port}"
        self.requests, self.answers = [], {}

    def at(self, name):
        return [each for each in list(self.requests) if _first_part(each.target) == name]

    def _protocol(self):
        return web.Server(self._handle, access_log=None)()

    async def _handle(self, request):
        peer = request.transport.get_extra_info("peername")[1]
        body = await request.content.read()
        self.requests.append(Request(request.method, request.raw_path, request.headers, body, peer, time.monotonic()))
        answer = self.answers.get(_first_part(request.raw_path))
        reply = await answer(request) if answer else 200
        return web.Response(status=reply) if isinstance(reply, int) else reply


def in_turn(*replies):
    """The last one stays."""
    left = list(replies)

    async def answer(request):
        reply = left.pop(0) if left[1:] else left[0]
        return await reply(request) if callable(reply) else reply

    return answer


async def hang_up(request):
    request.transport.abort()
    return 200


def _first_part(target):
    return target.partition("?")[0].split("/")[1]


class Mail(NamedTuple):
    to: list
    raw: bytes
    is_encrypted: bool
    time: float

    @property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def text(self):
        return self.message.get_body().get_content()

    @property
    def run(self):
        return json.loads(next(self.message.iter_attachments()).get_content())


class MailServer(Server):
    """With a certificate, it demands TLS and a login. `refusals` has its answers to some recipients."""

    def __init__(self, certificate=None, *, implicit=False):
        super().__init__(certificate.context() if implicit else None)
        self._starttls = certificate.context() if certificate and not implicit else None
        self._has_login = bool(certificate)
        self.mails, self.refusals, self.crash_at = [], {}, None
        # While it is false, a mail is kept but its answer is held back, as by a slow virus scan.
        self.is_answering = True
        self.settings = {"host": HOST, "port": self.port, "from": "Files <filecue@example.com>"}
        if certificate:
            self.settings |= LOGIN | {"ca_file": certificate.file, "security": "tls" if implicit else None}

    def to(self, address):
        return [mail for mail in list(self.mails) if address in mail.to]

    def _protocol(self):
        def authenticate(_server, _session, _envelope, _mechanism, given):
            is_right = [given.login.decode(), given.password.decode()] == list(LOGIN.values())
            return AuthResult(success=is_right, handled=False)

        return SMTP(
            self,
            hostname="test",
            tls_context=self._starttls,
            require_starttls=bool(self._starttls),
            auth_required=self._has_login,
            auth_require_tls=bool(self._starttls),
            authenticator=authenticate,
            loop=self._loop,
        )

    async def handle_RCPT(self, _server, _session, envelope, address, _options):  # noqa: N802
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, _session, envelope):  # noqa: N802
        if len(self.mails) == self.crash_at:
            self.crash_at = None
            await self.crash()
            return "451 gone"
        if "spam@example.com" in envelope.rcpt_tos:
            return "554 looks like spam"
        is_encrypted = bool(server.transport.get_extra_info("ssl_object"))
        self.mails.append(Mail(envelope.rcpt_tos, envelope.content, is_encrypted, time.monotonic()))
        while not self.is_answering:
            await asyncio.sleep(0.02)
        return "250 OK"


@pytest.fixture
def serve():
    """Starts a server, and closes it after the test."""
    servers = []

    def start(server):
        servers.append(server)
        return server.start()

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def receiver(serve):
    return serve(Receiver())
