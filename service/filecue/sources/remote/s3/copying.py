"""A copy inside the store, to a key that is free. It counts as made only when it has been seen whole."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Changed, Denied
from filecue.sources.remote.s3 import metadata
from filecue.sources.remote.s3.client import Client, Reply
from filecue.sources.remote.s3.comparing import Comparer
from filecue.sources.remote.s3.errors import RefusalError, RequestError
from filecue.sources.remote.s3.facts import bare_tag
from filecue.sources.remote.s3.objects import Found, Objects
from filecue.sources.remote.s3.reading import Reader
from filecue.sources.remote.s3.signing import encode_path
from filecue.sources.remote.s3.traits import Trait

# The most that AWS copies in one request.
_LARGEST_WHOLE = 5 * 10**9
_SMALLEST_PART = 256 * 1024**2
# Where the store makes no copies, parts of this size pass through memory, for so many objects at once.
_SMALLEST_UPLOAD = 8 * 1024**2
_UPLOADS_AT_ONCE = 2
_MOST_PARTS = 10_000
# A store may send nothing until it has copied all. It gets this long, and a second more for each megabyte.
_LEAST_SECONDS = 900


class Copier:
    def __init__(self, client: Client, objects: Objects, reader: Reader, comparer: Comparer) -> None:
        self._client = client
        self._objects = objects
        self._reader = reader
        self._comparer = comparer
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)

    async def copy(self, original: Found, key: str, more: Mapping[str, str] | None = None) -> None:
        """Copy this version of an object, with `more` metadata if that fits. Raises Denied if the key is taken."""
        if more and not metadata.can_add(original.headers, more):
            more = None
        async with self._client.about(key):
            claimed_tag = bare_tag(await self._make(original, key, more or {}))
        copy = await self._objects.find(key)
        if copy is None:
            raise Denied(f"the store has not made the copy {key}, although it reported no error")
        is_ours = bool(claimed_tag) and claimed_tag == copy.facts.tag
        if await self._comparer.is_whole_copy(original, copy, is_reported=is_ours):
            return
        # Each further try would leave another cut copy in the target.
        if is_ours or await self._comparer.is_start_of(copy, original):
            await self._objects.delete_if_unchanged(copy)
        raise Denied(f"its copy at {key} doesn't hold the same {original.version.size:,} bytes")

    async def _make(self, original: Found, key: str, more: Mapping[str, str]) -> str:
        """Make the copy in the best way that the store allows. Return the ETag that it reports, if any."""
        traits, kept = self._client.traits, metadata.kept_headers(original.headers, more)
        if Trait.NO_COPY not in traits:
            try:
                return await self._copy_in_store(original, key, kept, replaces_metadata=bool(more))
            except RefusalError as refusal:
                if not (refusal.is_unsupported or refusal.status == 405):
                    raise
        async with self._uploads:
            etag = await self._upload(original, key, kept)
        traits.learn(Trait.NO_COPY)
        return etag

    async def _copy_in_store(self, original: Found, key: str, kept: dict[str, str], *, replaces_metadata: bool) -> str:
        size = original.version.size
        if size <= _LARGEST_WHOLE:
            headers = self._source(original)
            if replaces_metadata:
                headers |= kept | {"x-amz-metadata-directive": "REPLACE"}
            try:
                reply = await self._write(original, "PUT", key, {}, headers, is_final=True)
                return _text_in(reply, "CopyObjectResult", "ETag")
            except RequestError as failure:
                # A gateway that ends silent requests lets the shorter ones for parts through.
                if not failure.is_cut_off or size <= _SMALLEST_PART:
                    raise
        return await self._in_parts(original, key, kept, partial(self._copy_parts, original, key))

    async def _upload(self, original: Found, key: str, kept: dict[str, str]) -> str:
        if original.version.size > _SMALLEST_UPLOAD:
            return await self._in_parts(original, key, kept, partial(self._upload_parts, original, key))
        content = b"".join([part async for part in self._read_parts(original)])
        reply = await self._write(original, "PUT", key, {}, kept, content, is_final=True)
        return reply.headers.get("etag", "")

    async def _in_parts(
        self, original: Found, key: str, kept: dict[str, str], add_parts: Callable[[str], Awaitable[list[str]]]
    ) -> str:
        """Make a multipart upload. `add_parts` is given its id, and returns the ETags of the parts."""
        begun = await self._client.send("POST", key, {"uploads": ""}, kept)
        upload = _text_in(begun, "InitiateMultipartUploadResult", "UploadId")
        if not upload:
            raise Denied(f"the store has not begun the copy {key}, although it reported no error")
        try:
            whole = Element("CompleteMultipartUpload")
            for number, etag in enumerate(await add_parts(upload), 1):
                part = SubElement(whole, "Part")
                SubElement(part, "PartNumber").text = str(number)
                SubElement(part, "ETag").text = etag
            reply = await self._write(original, "POST", key, {"uploadId": upload}, {}, tostring(whole), is_final=True)
            etag = _text_in(reply, "CompleteMultipartUploadResult", "ETag")
            if not (etag or await self._objects.exists(key)):
                raise Denied(f"the store has not completed the copy {key}, although it reported no error")
            return etag
        except Exception:
            with suppress(RequestError, Unreachable):
                await self._client.send("DELETE", key, {"uploadId": upload})
            raise

    async def _copy_parts(self, original: Found, key: str, upload: str) -> list[str]:
        size, etags = original.version.size, list[str]()
        step = _part_size(size, _SMALLEST_PART)
        for number, start in enumerate(range(0, size, step), 1):
            query = {"uploadId": upload, "partNumber": str(number)}
            wanted = {"x-amz-copy-source-range": f"bytes={start}-{min(start + step, size) - 1}"}
            reply = await self._write(original, "PUT", key, query, self._source(original) | wanted)
            etag = _text_in(reply, "CopyPartResult", "ETag")
            if not etag:
                raise Denied(f"the store has not copied part {number} of {key}, although it reported no error")
            etags.append(etag)
        return etags

    async def _upload_parts(self, original: Found, key: str, upload: str) -> list[str]:
        etags: list[str] = []
        async with aclosing(self._read_parts(original)) as parts:
            async for part in parts:
                query = {"uploadId": upload, "partNumber": str(len(etags) + 1)}
                reply = await self._write(original, "PUT", key, query, {}, part)
                etags.append(reply.headers.get("etag", ""))
        return etags

    async def _read_parts(self, original: Found) -> AsyncGenerator[bytes, None]:
        """Yield the content in parts that all have the same size, but for the last."""
        step, gathered = _part_size(original.version.size, _SMALLEST_UPLOAD), bytearray()
        async with aclosing(self._reader.read(original.key, original.version, 0)) as blocks:
            async for block in blocks:
                gathered += block
                while len(gathered) >= step:
                    yield bytes(gathered[:step])
                    del gathered[:step]
        if gathered:
            yield bytes(gathered)

    def _source(self, original: Found) -> dict[str, str]:
        return {"x-amz-copy-source": encode_path(f"{self._client.bucket}/{original.key}")}

    async def _write(
        self,
        original: Found,
        method: str,
        key: str,
        query: dict[str, str],
        headers: dict[str, str],
        body: bytes = b"",
        *,
        is_final: bool = False,
    ) -> Reply:
        """Send one step of a copy, with those of its conditions that the store takes.

        A step that reads the original is bound to its ETag, and the one that `is_final` to the key being free.
        """
        traits, seconds = self._client.traits, _LEAST_SECONDS + original.version.size / 10**6
        conditions = {}
        if "x-amz-copy-source" in headers and original.facts.tag:
            conditions["x-amz-copy-source-if-match"] = f'"{original.facts.tag}"'
        if is_final and Trait.NO_CONDITIONAL_COPY not in traits:
            conditions["if-none-match"] = "*"
        # Each is given up by itself before both are.
        choices = [conditions, *({name: value} for name, value in conditions.items() if len(conditions) > 1), {}]
        for chosen in choices:
            try:
                reply = await self._client.send(method, key, query, headers | chosen, body, seconds=seconds)
            except RefusalError as refusal:
                if not chosen or not (refusal.is_unsupported or refusal.status == 412):
                    raise
                await self._check_conditions(original, key)
                continue
            if "if-none-match" in conditions and "if-none-match" not in chosen:
                traits.learn(Trait.NO_CONDITIONAL_COPY)
            return reply
        raise AssertionError

    async def _check_conditions(self, original: Found, key: str) -> None:
        """Look for what a refused condition was to rule out. Some stores fail one that holds."""
        if await self._objects.exists(key):
            raise Denied(f"{key} is taken")
        if not await self._objects.is_unchanged(original):
            raise Changed("it changed as it was being copied")


def _part_size(size: int, least: int) -> int:
    return max(least, math.ceil(size / _MOST_PARTS))


def _text_in(reply: Reply, document: str, name: str) -> str:
    """Return a value from an answer, or nothing if the answer is another or is cut short."""
    try:
        root = fromstring(reply.body.strip())
    except ParseError:
        return ""
    return root.findtext(f"{{*}}{name}", "") if root.tag.endswith(document) else ""
