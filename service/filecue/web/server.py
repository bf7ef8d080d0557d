"""`/healthz`, `/readyz` and `/metrics`; the API; and the dashboard's files, which hold no data."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from filecue.config.fields import Address
from filecue.config.problems import ConfigError
from filecue.system.metrics import Metrics
from filecue.web import api
from filecue.web.openapi import PREFIX

# aiohttp quotes a malformed request in its log, and with it perhaps the token.
_SILENT = logging.getLogger("filecue.http")
_SILENT.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))
_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'; "
    "form-action 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "filecue",
}


class Observed(api.Operated, Protocol):
    metrics: Metrics

    def not_ready(self) -> str | None:
        """Why not, or None."""

    async def refresh_metrics(self) -> None: ...


@asynccontextmanager
async def serve(address: Address, service: Observed) -> AsyncIterator[Address]:
    """Yields the address that it listens on."""

    async def healthz(_: web.Request) -> web.Response:
        # A task that dies ends the process, so an answer from the event loop says it all.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = service.not_ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        await service.refresh_metrics()
        body = generate_latest(service.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def dashboard(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    application = web.Application(client_max_size=api.MOST_BODY_BYTES)
    application.on_response_prepare.append(add_headers)
    application.add_subapp(PREFIX, api.application(service))
    application.add_routes([web.get("/", dashboard), web.static("/static", _STATIC)])
    application.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, logger=_SILENT, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError([f"listen: can't listen on {address}: {cause}; choose another address or port"]) from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
