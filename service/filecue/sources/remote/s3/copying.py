"""A copy inside the store, to a key that is free."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import obstore
from obstore.exceptions import AlreadyExistsError

from filecue.sources.remote.backend import Denied
from filecue.sources.remote.s3.client import HEADERS, METADATA, Client, Head, RefusalError

# The most that AWS copies in one request.
_LARGEST_WHOLE = 5 * 10**9
_SMALLEST_PART = 256 * 1024**2
# As many as one answer lists.
_MOST_PARTS = 1000
_MOST_METADATA = 2000


def _metadata(attributes: Mapping[str, str]) -> dict[str, str]:
    return {METADATA + name: value for name, value in attributes.items() if name not in HEADERS}


def can_add(original: Head, more: Mapping[str, str]) -> bool:
    """To add metadata, all that it has must be sent again. That has to fit, and the client signs only ASCII."""
    attributes = {**original.attributes, **more}
    size = sum(len(name + value) for name, value in _metadata(attributes).items())
    return size <= _MOST_METADATA and all(map(str.isascii, attributes.values()))


class Copier:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._refuses_conditions = False

    async def copy(self, old: str, new: str, size: int, more: Mapping[str, str] | None = None) -> None:
        """`more` is metadata to add, if it can be. Raises Denied if the store finds the key taken."""
        client, is_whole = self._client, size <= _LARGEST_WHOLE
        if is_whole and not more:
            async with client.call():
                return await self._if_free(new, partial(obstore.copy_async, client.store, old, new))
        original = await client.head(old)
        if not original:
            raise Denied("it is no longer there")
        if more and not can_add(original, more):
            return await self.copy(old, new, size)
        headers = {name: value for name, value in original.attributes.items() if name in HEADERS}
        metadata = _metadata({**original.attributes, **(more or {})})
        async with client.call():
            if not is_whole:
                return await self._copy_in_parts(old, new, original.meta, headers, metadata)
            store = await client.store_for(new, None, headers | metadata | {"x-amz-metadata-directive": "REPLACE"})
            return await self._if_free(new, partial(obstore.copy_async, store, old, new))

    async def _if_free(self, key: str, write: Callable[..., Awaitable[None]]) -> None:
        is_plain = self._refuses_conditions
        try:
            await write(overwrite=is_plain)
        except Exception as error:
            if isinstance(error, AlreadyExistsError) or "status code: 412" in str(error):
                raise Denied(f"{key} is taken") from None
            if is_plain or not re.search("status code: 501|<Code>NotImplemented<", str(error)):
                raise
            self._refuses_conditions = True
            await self._if_free(key, write)

    async def _copy_in_parts(
        self, old: str, new: str, meta: "obstore.ObjectMeta", headers: dict[str, str], metadata: dict[str, str]
    ) -> None:
        client, size = self._client, meta["size"]
        begun = fromstring(await client.send("POST", new, {"uploads": ""} | metadata, headers))
        upload = {"uploadId": begun.findtext("{*}UploadId", "")}
        starts = range(0, size, max(_SMALLEST_PART, math.ceil(size / _MOST_PARTS)))
        try:
            for number, start in enumerate(starts, 1):
                part = {
                    "x-amz-copy-source-range": f"bytes={start}-{min(start + starts.step, size) - 1}",
                    # So all parts are of one version.
                    "x-amz-copy-source-if-match": meta["e_tag"] or "",
                }
                store = await client.store_for(new, upload | {"partNumber": str(number)}, part)
                await obstore.copy_async(store, old, new)
            # The client has dropped the parts' ETags.
            parts = fromstring(await client.send("GET", new, upload)).findall("{*}Part")
            if len(parts) != len(starts):
                raise Denied("the store lists only some of the parts of its copy")
            await self._if_free(new, partial(self._complete, new, upload, parts))
        except Exception:
            with suppress(Exception):
                await client.send("DELETE", new, upload)
            raise

    async def _complete(self, key: str, upload: dict[str, str], parts: list[Element], *, overwrite: bool) -> None:
        whole = Element("CompleteMultipartUpload")
        for part in parts:
            entry = SubElement(whole, "Part")
            for name in ("PartNumber", "ETag"):
                SubElement(entry, name).text = part.findtext(f"{{*}}{name}")
        condition = {} if overwrite else {"If-None-Match": "*"}
        answer = await self._client.send("POST", key, upload, condition, tostring(whole))
        # AWS sends its status before it knows the outcome.
        if not fromstring(answer.strip()).tag.endswith("CompleteMultipartUploadResult"):
            raise RefusalError(500, answer)
