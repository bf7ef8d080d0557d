"""The `amqp` action: the run as a persistent message, which the broker confirms."""

import asyncio
import json
import logging
from functools import partial
from typing import NamedTuple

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
from filecue.config.jobs import Job
from filecue.rules import messages
from filecue.rules.runs import Result
from filecue.rules.templates import Context, RenderError, template

_LONGEST_KEY = 255

# Each failure is reported as the attempt's result; the libraries' own lines would repeat it, with the URL.
for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class _Line(NamedTuple):
    connection: AbstractConnection
    channel: AbstractChannel
    exchange: AbstractExchange


class Amqp(Caller[_Line]):
    def __init__(self, job: Job) -> None:
        assert job.amqp
        super().__init__(job, "amqp", job.amqp.ca_file)
        self._settings = job.amqp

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
        return partial(self._send, key, message)

    async def _send(self, key: str, message: aio_pika.Message, call: Call) -> Result:
        try:
            line = await self._connected()
            call.sent = True
            await line.exchange.publish(message, key, mandatory=True)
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
        except (AMQPError, ChannelInvalidStateError, OSError, RuntimeError) as error:
            # The library drops the broker's own words for this.
            is_shut_out = "Connection.OpenOk" in str(error)
            why = "its virtual host is missing or down, or the user has no access" if is_shut_out else cause(error)
            return call.unanswered(f"can't reach the broker: {why}")
        except asyncio.CancelledError:
            # The library cancels its waiters when the connection ends.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return call.unanswered("the connection to the broker has ended")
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
        await connection.connection.close()

    def _is_broken(self, connection: _Line) -> bool:
        return connection.connection.is_closed or connection.channel.is_closed
