"""The `nats` action: the run, published to a JetStream stream that acknowledges it."""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from nats import errors
from nats.aio.client import Client
from nats.js.errors import APIError, NoStreamResponseError

from filecue.actions.calls import Call, Caller, cause, tls
from filecue.config.jobs import Job
from filecue.rules import messages
from filecue.rules.runs import Result
from filecue.rules.templates import Context, RenderError, template

# A server that has lost power never closes its connection.
_ACK_SECONDS = 10.0


class Nats(Caller[Client]):
    def __init__(self, job: Job) -> None:
        assert job.nats
        super().__init__("nats", job.nats.ca_file)
        self._settings = job.nats
        self._last_error: Exception | None = None

    def _prepare(self, context: Context) -> Callable[[Call], Awaitable[Result]]:
        subject = template(self._settings.subject, messages.for_subject).render(context)
        if "" in subject.split("."):
            raise RenderError(f'the subject "{subject}" has an empty part')
        return partial(self._send, subject, context.run["id"], json.dumps(context.run).encode())

    async def _send(self, subject: str, run_id: str, body: bytes, call: Call) -> Result:
        try:
            client = await self._connected()
            call.sent, self._last_error = True, None
            headers = {"Nats-Msg-Id": run_id, "Content-Type": "application/json"}
            ack = await client.jetstream().publish(subject, body, _ACK_SECONDS, self._settings.stream, headers)
        except NoStreamResponseError:
            # So it also answers while it starts.
            return Result("unreachable", f'no JetStream stream takes the subject "{subject}"')
        except errors.MaxPayloadError:
            return Result("failed", f"the server takes no message of {len(body):,} bytes")
        except APIError as error:
            return Result(
                "unreachable" if error.code == 503 else "failed", f"JetStream refused it: {error.description}"
            )
        except (errors.Error, OSError, ValueError, ImportError) as error:
            if call.sent:
                await self.close()
            return call.unanswered(f"can't reach NATS: {cause(self._last_error or error)}")
        return Result("succeeded", f"{ack.stream} has it as {ack.seq}" + (", from before" if ack.duplicate else ""))

    async def _connect(self) -> Client:
        async def remember(error: Exception) -> None:
            self._last_error = error

        settings, client = self._settings, Client()
        is_secure = settings.ca_file or any(url.startswith("tls:") for url in settings.url)
        await client.connect(
            list(settings.url),
            name="filecue",
            allow_reconnect=False,
            error_cb=remember,
            connect_timeout=5,
            tls=tls(settings.ca_file) if is_secure else None,
            token=settings.token,
            user=settings.user,
            password=settings.password,
            user_credentials=settings.credentials,
        )
        return client

    async def _disconnect(self, connection: Client) -> None:
        await connection.close()

    def _is_broken(self, connection: Client) -> bool:
        return not connection.is_connected
