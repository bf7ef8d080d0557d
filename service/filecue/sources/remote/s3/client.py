"""Signed requests to one bucket: their connections, time limits and retries, and whose trouble a failure is."""

import asyncio
import os
import random
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import NamedTuple, TypeVar

import aiohttp
from yarl import URL

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.learning import Traits
from filecue.sources.remote.s3.access import Access
from filecue.sources.remote.s3.errors import NoAnswerError, RefusalError, RequestError, holds_error
from filecue.sources.remote.s3.signing import Credentials, Request, encode_path, encode_query, signed_headers
from filecue.sources.remote.s3.traits import Trait
from filecue.system import tls
from filecue.system.proxies import proxy_for
from filecue.system.threads import in_thread

T = TypeVar("T")

_CONNECT_SECONDS = 10
# For how long an answer may make no progress.
_READ_SECONDS = 30
_CALLS_AT_ONCE = 32
_WRITES_AT_ONCE = 32
_TRIES = 3
_TRIES_IF_THROTTLED = 7
_FIRST_RETRY_SECONDS = 0.1
# No further try begins after this.
_RETRY_SECONDS = 10
# Stores allow 15 minutes.
_MOST_SKEW_SECONDS = 300
_BUFFER_BYTES = 128 * 1024


class Reply(NamedTuple):
    status: int
    # Their names are in lower case.
    headers: Mapping[str, str]
    body: bytes


class Download(NamedTuple):
    status: int
    headers: Mapping[str, str]
    # Returns what has arrived, and nothing at the end. Raises NoAnswerError.
    next_block: Callable[[], Awaitable[bytes]]


def parse_date(text: str | None) -> int | None:
    """Return the seconds since the epoch of a date in a header, or None if it is missing or malformed."""
    with suppress(ValueError, OverflowError):
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts else None
    return None


class Client:
    """Its requests raise Unreachable if the store can't be asked at all, and otherwise a RequestError."""

    def __init__(self, bucket: str, settings: Settings) -> None:
        self.bucket = bucket
        self.traits = Traits(f"s3://{bucket}")
        self._settings = settings
        self._ca_file = settings.ca_file
        self._access: Access | None = None
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        # A copy can take long, and must leave room for listings and looks.
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._session: aiohttp.ClientSession | None = None
        self._opening = asyncio.Lock()
        # By how many seconds the store's clock is ahead.
        self._skew = 0.0

    def vet(self) -> Access:
        """Read the settings and the files that they name, which blocks. Raises ValueError."""
        if self._access is None:
            if self._ca_file:
                self._vet_ca_file()
            self._access = Access(self.bucket, self._settings)
        return self._access

    async def access(self) -> Access:
        return (await self._open())[0]

    async def send(
        self,
        method: str,
        key: str | None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        *,
        seconds: float | None = None,
    ) -> Reply:
        """Make a request about a key, or about the bucket, and read its answer.

        With `seconds` it is a write that may take so long in all, even if the store sends nothing meanwhile.
        """

        async def attempt(credentials: Credentials) -> Reply:
            async with self._writes if seconds else self._calls:
                response = await self._request(credentials, method, key, query or {}, headers or {}, body, seconds)
                reply = await _read(response)
            if holds_error(reply.body):
                raise RefusalError(*reply)
            return reply

        return await self._with_retries(attempt)

    @asynccontextmanager
    async def download(self, key: str, headers: Mapping[str, str]) -> AsyncIterator[Download]:
        """Begin a GET. Only the wait for its headers counts among the calls that are under way."""

        async def attempt(credentials: Credentials) -> aiohttp.ClientResponse:
            async with self._calls:
                return await self._request(credentials, "GET", key, {}, headers, b"", None)

        async def next_block() -> bytes:
            with _link_errors():
                return await response.content.readany()

        async with await self._with_retries(attempt) as response:
            yield Download(response.status, _headers_of(response), next_block)

    @asynccontextmanager
    async def about(self, key: str) -> AsyncIterator[None]:
        """Turn a failure of the requests inside into Denied if the store still answers others, or else Unreachable."""
        try:
            yield
        except RequestError as failure:
            try:
                await self.send("GET", None, {"prefix": key, "max-keys": "1"})
            except RequestError as of_listing:
                if of_listing.is_of_store:
                    raise Unreachable(str(of_listing)) from None
            raise Denied(str(failure)) from None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _with_retries(self, attempt: Callable[[Credentials], Awaitable[T]]) -> T:
        keys = (await self.access()).keys
        credentials = await keys.current()
        give_up_at = time.monotonic() + _RETRY_SECONDS
        for tries in count(1):
            skew = self._skew
            try:
                return await attempt(credentials)
            except RequestError as failure:
                most_tries = _TRIES
                if isinstance(failure, RefusalError) and tries < _TRIES:
                    used = credentials
                    credentials = await keys.current(refused=used if failure.refuses_keys else None)
                    if self._corrects_clock(failure, skew) or credentials != used:
                        continue
                if isinstance(failure, RefusalError) and failure.is_throttled:
                    most_tries = _TRIES_IF_THROTTLED
                if not failure.is_passing or tries >= most_tries or time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2 ** (tries - 1) * random.uniform(0.5, 1))
        raise AssertionError

    def _corrects_clock(self, refusal: RefusalError, skew_used: float) -> bool:
        """Take over the store's time if the refused request was dated far from it. A HEAD gets no error code."""
        their_time = parse_date(refusal.headers.get("date"))
        if refusal.status not in (400, 401, 403) or their_time is None:
            return False
        skew = their_time - time.time()
        if abs(skew - skew_used) < _MOST_SKEW_SECONDS:
            return False
        self._skew = skew
        self.traits.learn(Trait.SKEWED_CLOCK)
        return True

    async def _request(
        self,
        credentials: Credentials,
        method: str,
        key: str | None,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        body: bytes,
        seconds: float | None,
    ) -> aiohttp.ClientResponse:
        """Send one request, and return a response with a good status and an unread body."""
        if key == "":
            raise Denied("an object can't have an empty key")
        access, session = await self._open()
        path = f"{access.path}/{encode_path(key)}" if key else access.path or "/"
        headers = {**headers, "host": access.host}
        if self._settings.requester_pays:
            headers["x-amz-request-payer"] = "requester"
        request = Request(method, path, encode_query(query), headers, body)
        address = f"{access.scheme}://{access.host}{path}?{request.query}".removesuffix("?")
        limits = aiohttp.ClientTimeout(seconds, _CONNECT_SECONDS, sock_read=None if seconds else _READ_SECONDS)
        with _link_errors():
            response = await session.request(
                method,
                URL(address, encoded=True),
                headers=signed_headers(request, credentials, access.region, time.time() + self._skew),
                data=body or None,
                allow_redirects=False,
                timeout=limits,
            )
        if response.status >= 300:
            raise RefusalError(*await _read(response))
        return response

    async def _open(self) -> tuple[Access, aiohttp.ClientSession]:
        async with self._opening:
            try:
                access = self._access or await in_thread(self.vet)
            except ValueError as error:
                raise Unreachable(str(error)) from None
            if not self._session:
                context = await in_thread(self._tls) if access.scheme == "https" else True
                host = URL(f"//{access.host}").host or ""
                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=context, limit=0, socket_factory=_probing_socket),
                    proxy=proxy_for(access.scheme, host) or proxy_for("all", host),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    skip_auto_headers=["Accept-Encoding", "Content-Type"],
                    auto_decompress=False,
                    read_bufsize=_BUFFER_BYTES,
                )
            return access, self._session

    def _vet_ca_file(self) -> None:
        try:
            self._tls()
        except ssl.SSLError:
            raise ValueError(f"s3.ca_file: {self._ca_file} holds no PEM certificate") from None
        except OSError as error:
            raise ValueError(f"s3.ca_file: can't read {self._ca_file}: {error.strerror}") from None

    def _tls(self) -> ssl.SSLContext:
        context = tls.client_context()
        if self._ca_file:
            context.load_verify_locations(self._ca_file)
        return context


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Make a socket that notices a dead link during a long and silent copy, and that no NAT forgets meanwhile."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS calls the first option TCP_KEEPALIVE.
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 15)
    return made


def _headers_of(response: aiohttp.ClientResponse) -> dict[str, str]:
    return {name.lower(): value for name, value in response.headers.items()}


async def _read(response: aiohttp.ClientResponse) -> Reply:
    async with response:
        with _link_errors():
            return Reply(response.status, _headers_of(response), await response.read())


@contextmanager
def _link_errors() -> Iterator[None]:
    """Raise Unreachable if no connection can be made, and NoAnswerError if one breaks."""
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        raise Unreachable(f"can't reach the store: {_why_unconnected(error)}") from None
    except TimeoutError:
        raise NoAnswerError("the store's answer timed out") from None
    except (aiohttp.ClientError, OSError):
        raise NoAnswerError("the connection to the store ended before its answer did") from None


def _why_unconnected(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        verdict = getattr(error.certificate_error, "verify_message", "")
        if "mismatch" in verdict:
            return "its certificate is for another name; check s3.endpoint"
        return (
            "its certificate has expired" if "expired" in verdict else "its certificate is not trusted; see s3.ca_file"
        )
    if isinstance(error, aiohttp.ClientSSLError):
        return "it doesn't speak TLS; is s3.endpoint meant to start with http://?"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name is unknown"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = os.strerror(error.errno).lower() if error.errno else "no answer"
        return f"{cause} at the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else cause
    return "timed out"
