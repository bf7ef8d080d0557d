"""A bucket's keys, as folders of files."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote_plus
from xml.etree.ElementTree import ParseError, fromstring

import obstore

from filecue.rules import names
from filecue.rules.values import Version
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Folder
from filecue.sources.remote.s3.client import Client, OddKeyError, version_of

_PAGE = 1000
_UNUSABLE = re.compile(r"(^|/)\.{0,2}(/|\Z)|[\x00-\x1f\x7f]")


class _Keys(NamedTuple):
    # As the client gives them.
    objects: list[dict[str, Any]]
    prefixes: list[str]
    # The keys and prefixes that the client can't ask for.
    unusable: list[str]


class Lister:
    def __init__(self, client: Client) -> None:
        self._client = client
        # The empty objects that have been found to be files, as they were then.
        self._empty_files: dict[str, Version] = {}

    async def list_folder(self, prefix: str) -> Folder:
        keys = await self._list_level(prefix)
        files = {names.split(key)[1]: version for key, version in await self._files(keys.objects, prefix)}
        return Folder(files, {names.split(each)[1] for each in keys.prefixes}, keys.unusable)

    async def list_tree(self, prefix: str) -> dict[str, Folder]:
        if not prefix:
            # The client shows the key `/a` as `a`. Only a listing of the top level gives that away.
            top = await self.list_folder("")
            if not top.subfolders:
                return {"": top}
            if top.unusable:
                return await self._list_odd_tree(prefix)
        folders = {"": Folder({}, set())}
        async with self._client.call(of_root=True):
            pages = obstore.list(self._client.store, prefix or None, chunk_size=_PAGE)
        with suppress(OddKeyError):
            while True:
                async with self._client.call(of_root=True, lists=True):
                    page = await anext(pages, None)
                if page is None:
                    return folders
                await self._sort_into(folders, page, prefix)
        return await self._list_odd_tree(prefix)

    async def _list_level(self, prefix: str) -> _Keys:
        with suppress(OddKeyError):
            async with self._client.call(of_root=True, lists=True):
                found: Any = await obstore.list_with_delimiter_async(self._client.store, prefix or None)
            if "" not in found["common_prefixes"]:
                return _Keys(found["objects"], found["common_prefixes"], [])
        return await self._list_as_is(prefix, deep=False)

    async def _list_odd_tree(self, prefix: str) -> dict[str, Folder]:
        keys = await self._list_as_is(prefix, deep=True)
        folders = {"": Folder({}, set(), keys.unusable)}
        await self._sort_into(folders, keys.objects, prefix)
        return folders

    async def _list_as_is(self, prefix: str, *, deep: bool) -> _Keys:
        """The client fails a whole page for one key that it can't name."""
        keys, query = _Keys([], [], []), {"list-type": "2", "encoding-type": "url"}
        query |= ({"prefix": f"{prefix}/"} if prefix else {}) | ({} if deep else {"delimiter": "/"})
        async with self._client.call(of_root=True):
            while token := _add_page(keys, await self._client.send("GET", "", query)):
                query["continuation-token"] = token
        return keys

    async def _sort_into(self, folders: dict[str, Folder], objects: Iterable[Any], prefix: str) -> None:
        for key, version in await self._files(objects, prefix):
            folder, name = names.split(key[len(prefix) :].lstrip("/"))
            _folder_in(folders, folder).files[name] = version

    async def _files(self, objects: Iterable[Any], prefix: str) -> list[tuple[str, Version]]:
        """The client shows the marker `a/`, which consoles make for a folder, as an empty object `a`."""
        found = [(meta["path"], version_of(meta)) for meta in objects if meta["path"] != prefix]
        doubtful = [
            (key, version) for key, version in found if not version.size and self._empty_files.get(key) != version
        ]
        if not doubtful:
            return found
        if len(self._empty_files) > 100 * _PAGE:
            self._empty_files.clear()
        versions = await asyncio.gather(*(self._client.version(key) for key, _ in doubtful), return_exceptions=True)
        markers = set()
        for (key, listed), version in zip(doubtful, versions, strict=True):
            if isinstance(version, Unreachable):
                raise version
            if version == listed:
                self._empty_files[key] = listed
            elif version is None or isinstance(version, Version):
                markers.add((key, listed))
        return [each for each in found if each not in markers]


def _folder_in(folders: dict[str, Folder], path: str) -> Folder:
    if path not in folders:
        parent, name = names.split(path)
        _folder_in(folders, parent).subfolders.add(name)
        folders[path] = Folder({}, set())
    return folders[path]


def _add_page(keys: _Keys, answer: bytes) -> str | None:
    """Returns the token of the next page."""
    try:
        page = fromstring(answer)
    except ParseError:
        raise OSError("invalid list response") from None
    token = page.findtext("{*}NextContinuationToken")
    if not page.tag.endswith("ListBucketResult") or (page.findtext("{*}IsTruncated") == "true" and not token):
        raise OSError("invalid list response")

    decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
    for each in page.iterfind("{*}Contents"):
        key, size = decode(each.findtext("{*}Key", "")), int(each.findtext("{*}Size", ""))
        if not _UNUSABLE.search(key):
            modified = datetime.fromisoformat(each.findtext("{*}LastModified", ""))
            keys.objects.append(
                {"path": key, "size": size, "last_modified": modified, "e_tag": each.findtext("{*}ETag")}
            )
        elif size or not key.endswith("/"):
            # It is more than the marker of a folder.
            keys.unusable.append(key)
    for each in page.iterfind("{*}CommonPrefixes"):
        prefix = decode(each.findtext("{*}Prefix", ""))
        if _UNUSABLE.search(prefix[:-1]):
            keys.unusable.append(prefix)
        else:
            keys.prefixes.append(prefix[:-1])
    return token
