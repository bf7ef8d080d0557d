"""`/api/v1`: the endpoints of `operations`, behind the token."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import parse_qsl

from aiohttp import web

from filecue.operations.endpoints import ENDPOINTS, Endpoint
from filecue.operations.scene import Refused, Scene
from filecue.store.database import Database, StateError
from filecue.system import jsontext
from filecue.system.clock import Clock
from filecue.web import auth, openapi
from filecue.web.openapi import PREFIX

MOST_BODY_BYTES = 64 * 1024
# Longer ones are compressed, on a thread. An open dashboard fetches 800 bytes a trigger every two seconds.
_LONG_REPLY_BYTES = 64 * 1024
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Operated(Protocol):
    token: str
    # None until the triggers have been built.
    scene: Scene | None


def _refusal(status: int, reason: str) -> web.Response:
    return web.json_response(
        {"error": reason}, status=status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else None
    )


def _answer(reply: object) -> web.Response:
    body = jsontext.compact(reply)
    response = web.Response(body=body, content_type="application/json", zlib_executor_size=_LONG_REPLY_BYTES)
    if len(body) > _LONG_REPLY_BYTES:
        response.enable_compression()
    return response


async def _unless_away(database: Database, reply: Awaitable[object]) -> object:
    """The store would wait for as long as the outage lasts."""
    work = asyncio.ensure_future(reply)
    try:
        while not (await asyncio.wait([work], timeout=0.2))[0]:
            if database.trouble:
                raise Refused(503, f"the state can't be written: {database.trouble}; an action may still take effect")
        return work.result()
    finally:
        work.cancel()


def application(service: Operated) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
        if not (auth.has_token(request, service.token) or auth.has_session(request, service.token, Clock().wall())):
            return _refusal(
                401, "send the API token as Authorization: Bearer; `filecue dashboard` prints a sign-in link"
            )
        try:
            return await handler(request)
        except Refused as error:
            return _refusal(error.status, str(error))
        except StateError as error:
            return _refusal(503, str(error))
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the body is longer than the limit of {MOST_BODY_BYTES // 1024} KiB")
        except web.HTTPClientError as error:
            return _refusal(error.status, f"{error.reason}; {PREFIX}/openapi.json lists what there is")

    def serve(endpoint: Endpoint) -> web.RouteDef:
        async def handler(request: web.Request) -> web.Response:
            scene = service.scene
            if scene is None:
                raise Refused(503, "the service is starting")
            database = scene.store.database
            # A full disk can still be read, and a server that is away can't.
            if database.trouble and (endpoint.method == "POST" or database.is_shared):
                raise Refused(503, f"the state can't be written: {database.trouble}")
            subject = next(iter(request.match_info.values()), "")
            reply = endpoint.call(scene, _actor(request), subject, await _parameters(request))
            return _answer(await (_unless_away(database, reply) if database.is_shared else reply))

        return web.route(endpoint.method, endpoint.path, handler)

    async def sign_in(request: web.Request) -> web.Response:
        if not auth.has_token(request, service.token):
            raise Refused(401, "only the token starts a session")
        response, cookie = (
            web.Response(status=204),
            auth.session(service.token, int(Clock().wall()) + auth.SESSION_SECONDS),
        )
        is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        response.set_cookie(
            auth.cookie_name(request),
            cookie,
            max_age=auth.SESSION_SECONDS,
            httponly=True,
            samesite="Strict",
            secure=is_secure,
        )
        return response

    async def sign_out(request: web.Request) -> web.Response:
        response = web.Response(status=204)
        response.del_cookie(auth.cookie_name(request))
        return response

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(openapi.document())

    api = web.Application(middlewares=[guard])
    api.add_routes(
        [
            *map(serve, ENDPOINTS),
            web.post("/session", sign_in),
            web.delete("/session", sign_out),
            web.get("/openapi.json", describe),
        ]
    )
    return api


async def _parameters(request: web.Request) -> dict[str, object]:
    # From the raw text, so that a path keeps bytes that are no UTF-8.
    query = parse_qsl(request.raw_path.partition("?")[2], keep_blank_values=True, errors="surrogateescape")
    return {**dict(query), **(await _body(request) if request.can_read_body else {})}


async def _body(request: web.Request) -> dict[str, object]:
    try:
        body = json.loads(await request.read() or "{}")
    except (ValueError, RecursionError, web.RequestPayloadError):
        body = None
    if not isinstance(body, dict):
        raise Refused(400, "the body must be a JSON object of parameters")
    return body


def _actor(request: web.Request) -> str:
    """There is one token, so this is the client's own word, and its address."""
    claimed = request.headers.get("X-Filecue-Actor", "")[:100]
    return f"{claimed or ('api' if 'Authorization' in request.headers else 'dashboard')} from {request.remote}"
