"""The `nats` action: the run, published to a JetStream stream that acknowledges it."""

import asyncio
import json
import os
import re
from contextlib import suppress
from functools import partial

from nats import errors
from nats.aio.client import Client
from nats.js.api import PubAck
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from filecue.actions.calls import Call, Caller, Send, cause, hang_up, tls
from filecue.config.jobs import Job
from filecue.rules import messages
from filecue.rules.runs import Result
from filecue.rules.templates import Context, RenderError, template

# A server that has lost power never closes its connection.
_ACK_SECONDS = 10.0
# Beyond its limits the server only hangs up, which looks like an outage. The client counts no headers, and no subject.
_HEADER_BYTES = 160
_LONGEST_SUBJECT = 3900
# The client gives the server's words in lower case, and only to its callback.
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "(.*)"')


class _Denied(Exception):
    """The user lacks a permission."""


class _Line:
    def __init__(self) -> None:
        self.client = Client()
        self.error: Exception | None = None
        # It may not subscribe to its answers, which the server says only once.
        self.is_deaf = False
        # Each with its subject.
        self._waiting: dict[asyncio.Task[PubAck], str] = {}
        self._denied: dict[asyncio.Task[PubAck], str] = {}

    async def publish(self, subject: str, body: bytes, stream: str | None, headers: dict[str, str]) -> PubAck:
        """The client alone would wait out its time for an answer on a connection that has closed."""
        self.error = None
        task = asyncio.create_task(self.client.jetstream().publish(subject, body, _ACK_SECONDS, stream, headers))
        self._waiting[task] = subject
        try:
            return await task
        except asyncio.CancelledError:
            ours = asyncio.current_task()
            if ours is None or ours.cancelling():
                raise
            if task in self._denied:
                raise _Denied(self._denied[task]) from None
            raise errors.ConnectionClosedError from None
        finally:
            del self._waiting[task]
            self._denied.pop(task, None)

    async def on_error(self, error: Exception) -> None:
        self.error = error
        if not (violation := _VIOLATION.search(str(error))):
            return
        if violation[1] == "subscription":
            self.is_deaf = True
            reason = 'the user may not subscribe to "_INBOX.>" for the answer; the stream may have the message'
            self._deny(set(self._waiting.values()), reason)
            return
        named = re.sub(r"\\(.)", r"\1", violation[2])
        subjects = {subject for subject in self._waiting.values() if subject.lower() == named}
        # Of subjects that differ only in case, one may be allowed. The other times out, and is then sent alone.
        if len(subjects) == 1:
            self._deny(subjects, f'the user may not publish to "{min(subjects)}"')

    def _deny(self, subjects: set[str], reason: str) -> None:
        for task, subject in self._waiting.items():
            if subject in subjects and task.cancel():
                self._denied[task] = reason

    async def on_close(self) -> None:
        for task in self._waiting:
            task.cancel()


class Nats(Caller[_Line]):
    def __init__(self, job: Job) -> None:
        assert job.nats
        super().__init__(job, "nats", job.nats.ca_file)
        self._settings = job.nats

    async def check(self) -> str | None:
        path = self._settings.credentials
        if path and not os.access(path, os.R_OK):
            return f"nats.credentials: can't read {path}; name a .creds file"
        return await super().check()

    def _prepare(self, context: Context) -> Send:
        subject = template(self._settings.subject, messages.for_subject).render(context)
        if "" in subject.split("."):
            raise RenderError(f'the subject "{subject}" has an empty part')
        if len(subject.encode()) > _LONGEST_SUBJECT:
            raise RenderError(f"the subject is longer than {_LONGEST_SUBJECT:,} bytes")
        return partial(self._send, subject, context.run["id"], json.dumps(context.run).encode())

    async def _send(self, subject: str, run_id: str, body: bytes, call: Call) -> Result:
        stream = self._settings.stream
        try:
            line = await self._connected()
        except (errors.Error, OSError, ValueError, ImportError) as error:
            return call.unanswered(f"can't reach NATS: {cause(error)}")
        if len(body) + _HEADER_BYTES + len(stream or "") > line.client.max_payload:
            return Result("failed", f"the server takes no message of {len(body):,} bytes")
        call.sent = True
        try:
            ack = await line.publish(subject, body, stream, {"Nats-Msg-Id": run_id, "Content-Type": "application/json"})
        except _Denied as error:
            return Result("failed", str(error))
        except NoStreamResponseError:
            # So it also answers while it starts.
            call.sent = False
            alone = subject != self._settings.subject and await _has_no_stream(line.client, subject)
            return Result("unreachable", f'no JetStream stream takes the subject "{subject}"', alone=alone)
        except APIError as error:
            return Result(
                "unreachable" if error.code == 503 else "failed", f"JetStream refused it: {error.description}"
            )
        except (errors.Error, OSError) as error:
            reason = cause(line.error or error)
            await hang_up(line.client.close())
            return call.unanswered(f"no answer from NATS: {reason}")
        return Result("succeeded", f"{ack.stream} has it as {ack.seq}" + (", from before" if ack.duplicate else ""))

    async def _connect(self) -> _Line:
        settings, line = self._settings, _Line()
        is_secure = settings.ca_file or any(url.startswith("tls:") for url in settings.url)
        try:
            await line.client.connect(
                list(settings.url),
                name="filecue",
                allow_reconnect=False,
                # Even so, the client would try each server for two minutes. 0 means for ever.
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=line.on_error,
                closed_cb=line.on_close,
                connect_timeout=5,
                tls=tls(settings.ca_file) if is_secure else None,
                token=settings.token,
                user=settings.user,
                password=settings.password,
                user_credentials=settings.credentials,
            )
        except BaseException as error:
            await hang_up(line.client.close())
            if isinstance(error, errors.NoServersError) and line.error:
                raise errors.Error(cause(line.error)) from None
            raise
        return line

    async def _disconnect(self, connection: _Line) -> None:
        await connection.client.close()

    def _is_broken(self, connection: _Line) -> bool:
        return connection.is_deaf or not connection.client.is_connected


async def _has_no_stream(client: Client, subject: str) -> bool:
    """Whether JetStream is there to say so."""
    with suppress(errors.Error, OSError):
        try:
            await client.jsm(timeout=1).find_stream_name_by_subject(subject)
        except NotFoundError:
            return True
    return False
