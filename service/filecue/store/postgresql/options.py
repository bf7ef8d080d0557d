"""The options of a libpq URL that asyncpg doesn't know, and would pass on to the server as settings."""

import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from filecue.store.postgresql import certificates

_CONNECT_SECONDS = 5.0
# The timeouts of statements and the renewals of the lease already show a dead connection.
_NEEDLESS = ("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout")


class Address(NamedTuple):
    url: str
    connect_seconds: float
    tls: ssl.SSLContext | None


def for_asyncpg(url: str) -> Address:
    """Return the URL without those options, or with others that do the same. Raises ValueError and OSError."""
    start, _, query = url.partition("?")
    given = parse_qsl(query, strict_parsing=True) if query else []
    options = {name: value for name, value in given if name not in _NEEDLESS}
    seconds = _connect_seconds(options.pop("connect_timeout", "0"))
    if options.get("gssencmode") in ("disable", "prefer"):
        del options["gssencmode"]
    if options.pop("channel_binding", None) == "require":
        # asyncpg can't bind a login to its channel. A verified certificate rules out a man in the middle as well.
        options["sslmode"] = "verify-full"
        options.setdefault("sslrootcert", "system")
    if options.get("sslrootcert") == "system":
        options |= {"sslrootcert": _system_authorities(), "sslmode": "verify-full"}
    url = f"{start}?{urlencode(options, quote_via=quote)}" if options else start
    return Address(url, seconds, certificates.context_for(options))


def _connect_seconds(text: str) -> float:
    """libpq waits for ever at 0, which would keep a replica from trying the next host."""
    if not text.isdecimal():
        raise ValueError("connect_timeout must be a number of seconds")
    return int(text) or _CONNECT_SECONDS


def _system_authorities() -> str:
    file = ssl.get_default_verify_paths().cafile
    if not file:
        raise ValueError("this system has no file of certificate authorities; name one with sslrootcert")
    return file
