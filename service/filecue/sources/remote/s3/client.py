"""Requests to one bucket, and what their failures mean.

The client has no conditional deletion, no copy in parts, and no listing of keys that it can't name. Nor can it read an
object with a header that isn't ASCII. Those requests are sent from here. It still signs them, as only it knows the keys
of a role.
"""

import asyncio
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode
from zlib import crc32

import aiohttp
import obstore
from obstore.exceptions import GenericError, NotFoundError, PermissionDeniedError, PreconditionError
from obstore.store import S3Store
from yarl import URL

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.rules.values import Version
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import UNUSABLE, Changed, Denied
from filecue.sources.remote.s3.stores import CONNECT_SECONDS, READ_SECONDS, make_store
from filecue.system.proxies import proxy_for
from filecue.system.threads import in_thread

SECOND = 10**9
# The headers that an object keeps, besides its metadata.
HEADERS = {"Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Language", "Content-Type"}
METADATA = "x-amz-meta-"
_CALLS_AT_ONCE = 32
_SIGNED_FOR = timedelta(minutes=15)
_ODD_KEY = re.compile(r'Path "(.*?)"(?: contained|:)', re.DOTALL)
_ADVICE = {
    "NoSuchBucket": "check the bucket's name",
    "InvalidAccessKeyId": "check s3.access_key_id",
    "SignatureDoesNotMatch": "check s3.secret_access_key",
    "AuthorizationHeaderMalformed": "check s3.region",
}
_CAUSES = {
    "Connection refused": "connection refused",
    "Connection reset": "connection reset",
    "dns error": "its name is unknown",
    "InvalidCertificate|invalid peer certificate|VERIFY_FAILED": "its certificate is not trusted; see s3.ca_file",
    "InvalidContentType": "it doesn't speak TLS; is s3.endpoint meant to start with http://?",
    "redirect without LOCATION": "the bucket is in another region; set s3.region",
    "[Ii]nvalid list response": "its answer is no listing; check s3.endpoint",
    "api/token": "there are no keys, and no role; set s3.access_key_id and s3.secret_access_key",
    "timed out|TimedOut": "timed out",
}


class OddKeyError(Exception):
    """The client has met a key that it can't name."""


class RefusalError(Exception):
    """Worded as the client's own errors are."""

    def __init__(self, status: int, answer: bytes) -> None:
        super().__init__(f"status code: {status}: {answer[:4096].decode(errors='replace')}")
        self.status = status


class Head(NamedTuple):
    meta: Any
    # Those of `HEADERS`, and the metadata without its prefix.
    attributes: Mapping[str, str]


def _head_of(reply: aiohttp.ClientResponse) -> Head:
    given = reply.headers
    modified = parsedate_to_datetime(given["Last-Modified"])
    meta = {"size": reply.content_length, "last_modified": modified, "e_tag": given.get("ETag")}
    names = [name for name in map(str.lower, given) if name.startswith(METADATA)]
    names += [name for name in HEADERS if name in given]
    return Head(meta, {name.removeprefix(METADATA): given[name] for name in names})


def version_of(meta: Any) -> Version:
    """A listing has milliseconds and a HEAD hasn't. The ETag takes their place, and so counts wherever mtime does."""
    tag = crc32((meta["e_tag"] or "").strip('"').encode()) % SECOND
    return Version(meta["size"], int(meta["last_modified"].timestamp()) * SECOND + tag, 0)


def _explain(error: Exception) -> str:
    """Its text holds the request, and can hold the key's id."""
    text = str(error)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        return "; ".join(filter(None, [f"the store answered {code[1]}", _ADVICE.get(code[1])]))
    if status := re.search(r"status code: (\d{3}[\w ]*)", text):
        return f"the store answered {status[1].strip()}"
    if bad := _ODD_KEY.search(text):
        return f'the key "{bad[1]}" {UNUSABLE}'
    cause = next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, text)), "no answer")
    return f"can't reach the store: {cause}"


class Client:
    """Its requests, and those to its stores, belong inside a `call`."""

    def __init__(self, bucket: str, settings: Settings) -> None:
        self.bucket = bucket
        self._make_store = partial(make_store, bucket, settings)
        self._ca_file = settings.ca_file
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._session: aiohttp.ClientSession | None = None
        self._proxy: str | None = None
        self._opening = asyncio.Lock()

    @cached_property
    def store(self) -> S3Store:
        return self._make_store()

    @asynccontextmanager
    async def call(self, *, of_root: bool = False, lists: bool = False) -> AsyncIterator[None]:
        try:
            self.store  # noqa: B018
        except ValueError as error:
            raise Unreachable(str(error)) from None
        try:
            async with self._calls:
                yield
        except Denied:
            raise
        # A panic of the client has no class that can be imported.
        except Exception as error:
            if lists and _ODD_KEY.search(str(error)):
                raise OddKeyError from None
            is_answer = isinstance(
                error, FileNotFoundError | NotFoundError | PermissionDeniedError | PreconditionError | ValueError
            )
            raise (
                Denied if (is_answer or re.search("status code: 40[034]", str(error))) and not of_root else Unreachable
            )(_explain(error)) from None

    async def head(self, key: str) -> Head | None:
        """A call in itself."""
        async with self.call():
            with suppress(FileNotFoundError, NotFoundError):
                if found := await self._head(key):
                    return Head(found.meta, {k: v for k, v in found.attributes.items() if k != "Storage-Class"})
                async with self._request("HEAD", key) as reply:
                    return _head_of(reply)
        return None

    async def read(self, key: str, version: Version, offset: int) -> AsyncGenerator[bytes, None]:
        """Yield the object's bytes from the offset on, as they arrive. Only the wait for the headers takes a slot."""
        if offset and offset >= version.size:
            if await self.version(key) != version:
                raise Changed("it has changed")
            return
        async with AsyncExitStack() as stack:
            async with self.call():
                wanted = {"Range": f"bytes={offset}-"} if offset else {}
                try:
                    reply = await stack.enter_async_context(self._request("GET", key, headers=wanted))
                except RefusalError as refusal:
                    if refusal.status in (404, 416):
                        raise Changed("it has changed") from None
                    raise
            position, meta = 0, _head_of(reply).meta
            if part := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", "")):
                position, meta["size"] = int(part[1]), int(part[2])
            # One GET is of one version throughout.
            if version_of(meta) != version:
                raise Changed("it has changed")
            if position > offset:
                raise Denied("the store sends another part of it than was asked for")
            try:
                async for block in reply.content.iter_any():
                    unwanted = max(offset - position, 0)
                    position += len(block)
                    if unwanted < len(block):
                        yield block[unwanted:]
            except (aiohttp.ClientError, OSError) as error:
                raise Unreachable(_explain(error)) from None
            if position != version.size:
                raise Unreachable(f"the download ended after {position:,} of {version.size:,} bytes")

    async def version(self, key: str) -> Version | None:
        found = await self.head(key)
        return version_of(found.meta) if found else None

    async def store_for(
        self, key: str, query: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> S3Store:
        """One for a single request to this key. It has a connection of its own, and asks for a role's keys anew."""
        address = (await obstore.sign_async(self.store, "GET", key, _SIGNED_FOR)).partition("?")[0]
        url = f"{address}?{urlencode(query, quote_via=quote)}" if query else ""
        return await in_thread(partial(self._make_store, url, headers))

    async def send(
        self,
        method: Literal["GET", "POST", "DELETE"],
        key: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> bytes:
        """The headers are not signed, so none may start with `x-amz-`. Raises RefusalError."""
        async with self._request(method, key, query, headers, body) as reply:
            return await reply.read()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _head(self, key: str) -> "obstore.GetResult | None":
        """None if the object has a header that isn't ASCII."""
        try:
            return await obstore.get_async(self.store, key, options={"head": True})
        except GenericError as error:
            if "contained non UTF-8 characters" not in str(error):
                raise
        return None

    @asynccontextmanager
    async def _request(
        self,
        method: Literal["GET", "HEAD", "POST", "DELETE"],
        key: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        signer = await self.store_for(key, query) if query else self.store
        url = URL(await obstore.sign_async(signer, method, key, _SIGNED_FOR), encoded=True)
        session = self._session or await self._open(url)
        async with session.request(
            method, url, headers=headers, data=body, allow_redirects=False, proxy=self._proxy
        ) as reply:
            if reply.status >= 300:
                raise RefusalError(reply.status, await reply.read())
            yield reply

    async def _open(self, url: URL) -> aiohttp.ClientSession:
        async with self._opening:
            if not self._session:
                context = await in_thread(self._tls) if url.scheme == "https" else True
                # As for the client's own requests, ALL_PROXY applies too.
                self._proxy = proxy_for(url.scheme, url.host or "") or proxy_for("all", url.host or "")
                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=context, limit=0),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    skip_auto_headers=["Accept-Encoding", "Content-Type"],
                    auto_decompress=False,
                    timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=READ_SECONDS),
                )
            return self._session

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Trust what the client trusts: an intermediate CA, and one that lacks extensions which Python 3.13 demands.
        context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        if self._ca_file:
            context.load_verify_locations(self._ca_file)
        return context
