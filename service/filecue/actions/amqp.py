"""The `amqp` action: the run as a persistent message, which the broker confirms."""

import asyncio
import json
import logging
import math
import time
from contextlib import suppress
from functools import partial

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractExchange
from aio_pika.exceptions import (
    AMQPError,
    ChannelClosed,
    ChannelInvalidStateError,
    ChannelNotFoundEntity,
    DeliveryError,
    PublishError,
)

from filecue.actions.calls import Call, Caller, Send, cause, hang_up, tls
from filecue.actions.outbox import Outbox
from filecue.config.jobs import Job
from filecue.rules import messages
from filecue.rules.runs import Result
from filecue.rules.templates import Context, RenderError, template

_LONGEST_KEY = 255
# For so long after a confirmation, the broker is taken to have no alarm, so that a burst goes at full speed.
_BURST_SECONDS = 0.1
_BLOCKED = "the broker takes no messages while it is low on memory or disk; see its alarms"
_ENDED = "the connection to the broker has ended"
_LINK_ERRORS = (AMQPError, ChannelInvalidStateError, OSError, RuntimeError)

# Each failure is reported as the attempt's result; the libraries' own lines would repeat it, with the URL.
for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class _Line:
    """A connection with its channel, and whether the broker has blocked it over an alarm."""

    def __init__(self, connection: AbstractConnection, channel: AbstractChannel, exchange: AbstractExchange) -> None:
        assert connection.transport
        self._connection = connection
        self._transport = connection.transport
        self._channel = channel
        self._exchange = exchange
        self._rehearsal: asyncio.Task[None] | None = None
        self._rehearsal_channel: AbstractChannel | None = None
        self._last_confirmed = -math.inf

    @property
    def is_broken(self) -> bool:
        return self._connection.is_closed or self._channel.is_closed

    async def is_blocked(self) -> bool:
        # The library offers only a way to wait for the end of a block.
        try:
            async with asyncio.timeout(0):
                await self._transport.ready()
        except TimeoutError:
            return True
        return False

    async def wait_until_unblocked(self, key: str) -> None:
        """Return once the broker would take a message with this routing key at once, as far as can be known."""
        await self._transport.ready()
        # Other brokers may hang up on a transaction.
        is_rabbitmq = self._transport.connection.server_properties.get("product") == "RabbitMQ"
        if is_rabbitmq and time.monotonic() > self._last_confirmed + _BURST_SECONDS:
            if not self._rehearsal or self._rehearsal.done():
                self._rehearsal = asyncio.create_task(self._rehearse(key))
            await asyncio.wait([self._rehearsal])

    async def publish(self, message: aio_pika.Message, key: str) -> None:
        await self._exchange.publish(message, key, mandatory=True)
        self._last_confirmed = time.monotonic()

    async def close(self) -> None:
        if self._rehearsal:
            self._rehearsal.cancel()
        await self._connection.close()

    async def _rehearse(self, key: str) -> None:
        """Publish in a transaction and roll it back, so that no queue gets anything.

        RabbitMQ tells a connection of an alarm only when that publishes. A real message would by then lie in the
        broker's buffer, where neither a cancel nor a restart could take it back.
        """
        # The real message will meet the same error, and report it.
        with suppress(*_LINK_ERRORS):
            if not self._rehearsal_channel or self._rehearsal_channel.is_closed:
                self._rehearsal_channel = await self._connection.channel(publisher_confirms=False)
            exchange = await self._rehearsal_channel.get_exchange(self._exchange.name, ensure=False)
            transaction = self._rehearsal_channel.transaction()
            await transaction.select()
            await exchange.publish(aio_pika.Message(b"rehearsal"), key, mandatory=False)
            await transaction.rollback()


class Amqp(Caller[_Line]):
    def __init__(self, job: Job) -> None:
        assert job.amqp
        super().__init__(job, "amqp", job.amqp.ca_file)
        self._settings = job.amqp
        self._is_at_most_once = job.on_interrupt == "fail"
        self._outbox = Outbox()

    async def close(self) -> None:
        await self._outbox.close()
        await super().close()

    def _prepare(self, context: Context) -> Send:
        key = template(self._settings.routing_key, messages.for_subject).render(context)
        if len(key.encode()) > _LONGEST_KEY:
            raise RenderError(f"the routing key is longer than {_LONGEST_KEY} bytes")
        message = aio_pika.Message(
            json.dumps(context.run).encode(),
            content_type="application/json",
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            message_id=context.run["id"],
            app_id="filecue",
        )
        return partial(self._outbox.send, context.run, partial(self._send, key, message), gives_up=self._gives_up)

    async def _gives_up(self, call: Call) -> bool:
        """Say whether the attempt should end now because the connection is blocked, so that its run shows why."""
        if not (self._connection and await self._connection.is_blocked()):
            return False
        call.why_silent = _BLOCKED
        # To end it in doubt would fail such a run, so it waits for as long as its timeout allows.
        return not (call.sent and self._is_at_most_once)

    async def _send(self, key: str, message: aio_pika.Message, call: Call) -> Result:
        try:
            line = await self._connected()
            await line.wait_until_unblocked(key)
            if line.is_broken:
                return call.unanswered(_ENDED)
            call.sent = True
            await line.publish(message, key)
        except PublishError:
            return Result("failed", f'no queue takes the routing key "{key}"')
        except DeliveryError:
            return Result("failed", "the broker refused it; its queue may be full")
        except ChannelNotFoundEntity:
            return Result("failed", f'there is no exchange "{self._settings.exchange}"')
        except ChannelClosed as error:
            # All that are under way on the channel get this error. One about a size names that of its cause.
            if "message size" in str(error) and f" {len(message.body)} " not in str(error):
                return call.unanswered("the broker has closed the channel over another message")
            return Result("failed", f"the broker refused it: {cause(error)}")
        except _LINK_ERRORS as error:
            # The library drops the broker's own words for this.
            is_shut_out = "Connection.OpenOk" in str(error)
            why = "its virtual host is missing or down, or the user has no access" if is_shut_out else cause(error)
            return call.unanswered(f"can't reach the broker: {why}")
        except asyncio.CancelledError:
            # The library cancels its waiters when the connection ends.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return call.unanswered(_ENDED)
        return Result("succeeded")

    async def _connect(self) -> _Line:
        url = self._settings.url
        context = tls(self._settings.ca_file) if url.startswith("amqps:") else None
        connection = await aio_pika.connect(url, ssl_context=context, timeout=10)
        try:
            channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
            name = self._settings.exchange
            return _Line(connection, channel, await channel.get_exchange(name) if name else channel.default_exchange)
        except BaseException:
            await hang_up(connection.close())
            raise

    async def _disconnect(self, connection: _Line) -> None:
        await connection.close()

    def _is_broken(self, connection: _Line) -> bool:
        return connection.is_broken
