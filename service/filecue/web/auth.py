"""Who may use the API: the bearer of its token, or of a cookie that was traded for it."""

import hashlib
import hmac
import secrets
from contextlib import suppress

import aiofiles
from aiohttp import web

from filecue.system import presence

SESSION_SECONDS = 7 * 86400
# A page from another origin can't set this header, even one on another port, which counts as the same site.
BROWSER_HEADER = "X-Requested-With"


async def ensure_token(folder: str, configured: str | None, shared: str | None) -> str:
    """`shared` is that of all replicas."""
    if known := configured if shared else presence.token(folder, configured):
        return known
    token = shared or secrets.token_urlsafe(32)
    async with aiofiles.open(f"{folder}/{presence.TOKEN_FILE}", "w", opener=presence.private) as file:
        await file.write(token + "\n")
    return token


def _equal(one: str, other: str) -> bool:
    digests = (hashlib.sha256(each.encode(errors="surrogateescape")).digest() for each in (one, other))
    return hmac.compare_digest(*digests)


def cookie_name(request: web.Request) -> str:
    """Cookies are shared between the ports of a host, which may be different services."""
    port = request.host.rpartition(":")[2]
    return f"filecue_{port if port.isascii() and port.isdigit() else 80}"


def session(token: str, expires: int) -> str:
    """It doesn't hold the token, and ends when that changes."""
    return f"{expires}.{hmac.new(token.encode(), b'session %d' % expires, 'sha256').hexdigest()}"


def has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and _equal(given.strip(), token)


def has_session(request: web.Request, token: str, wall: float) -> bool:
    with suppress(ValueError):
        cookie = request.cookies.get(cookie_name(request), "")
        expires = int(cookie.partition(".")[0])
        is_own_page = request.method == "GET" or BROWSER_HEADER in request.headers
        return is_own_page and wall < expires and _equal(cookie, session(token, expires))
    return False
