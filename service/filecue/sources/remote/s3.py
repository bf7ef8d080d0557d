"""S3, and stores that speak it. An ETag says that an object has changed, and nothing about its content."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from zlib import crc32

import obstore
from obstore.exceptions import BaseError, NotFoundError, PermissionDeniedError, PreconditionError
from obstore.store import S3Store

from filecue.config.remotes import S3 as Settings  # noqa: N811
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Denied, Folder

_CALLS_AT_ONCE = 32
_BLOCK = 4 * 1024**2
_PAGE = 1000
_SECOND = 10**9


def _version(meta: Any) -> Version:
    """A listing has milliseconds and a HEAD hasn't. The ETag takes their place, and so counts wherever mtime does."""
    tag = crc32((meta["e_tag"] or "").strip('"').encode()) % _SECOND
    return Version(meta["size"], int(meta["last_modified"].timestamp()) * _SECOND + tag, 0)


def _explain(error: Exception) -> str:
    """Its text holds the request, and can hold the key's id."""
    text = str(error)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        return f"the store answered {code[1]}"
    if status := re.search(r"status code: (\d{3}[\w ]*)", text):
        return f"the store answered {status[1].strip()}"
    if bad := re.search(r'Path "(.*?)" contained', text, re.DOTALL) or re.search(
        r'parsing Path "(.*?)":', text, re.DOTALL
    ):
        return f'the key "{bad[1]}" has an empty or "." or ".." part, or a control character; rename or remove it'
    causes = re.findall(
        r"Connection refused|Connection reset|dns error|timed out|TimedOut|invalid peer certificate|InvalidCertificate",
        text,
    )
    return f"can't reach the store: {causes[-1].lower() if causes else 'no answer'}"


class S3:
    renames = has_folders = False

    def __init__(self, url: Url, settings: Settings) -> None:
        """Raises ValueError, which starts with the key that is at fault."""
        config: Any = settings.model_dump(exclude_none=True, exclude={"ca_file"})
        endpoint = (
            settings.endpoint
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
            or os.environ.get("AWS_ENDPOINT", "")
        )
        # A download may take long, as long as it goes on.
        options: Any = {
            "allow_http": endpoint.startswith("http://"),
            "timeout": timedelta(days=1),
            "read_timeout": timedelta(seconds=30),
            "connect_timeout": timedelta(seconds=5),
        }
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
        try:
            options |= {"root_certificate": Path(settings.ca_file).read_bytes()} if settings.ca_file else {}
            self._store = S3Store(url.server, config=config, client_options=options, retry_config=retries)
        except OSError as error:
            raise ValueError(f"s3.ca_file: can't read {settings.ca_file}: {error.strerror}") from None
        except (BaseError, ValueError) as error:
            raise ValueError(f"s3: {str(error).partition(chr(10))[0]}") from None
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        # The empty objects that have been found to be files, as they were then.
        self._empty_files: dict[str, Version] = {}

    async def list_folder(self, path: str) -> Folder:
        prefix = path.strip("/")
        async with self._call(of_root=True):
            found = await obstore.list_with_delimiter_async(self._store, prefix or None)
        files = {names.split(key)[1]: version for key, version in await self._files(found["objects"], prefix)}
        return Folder(files, {names.split(each)[1] for each in found["common_prefixes"]})

    async def list_tree(self, path: str) -> dict[str, Folder]:
        prefix, folders = path.strip("/"), {"": Folder({}, set())}
        pages = obstore.list(self._store, prefix or None, chunk_size=_PAGE)
        while True:
            async with self._call(of_root=True):
                page = await anext(pages, None)
            if page is None:
                return folders
            for key, version in await self._files(page, prefix):
                folder, name = names.split(key[len(prefix) :].lstrip("/"))
                _folder_in(folders, folder).files[name] = version

    async def confirm(self, path: str) -> None:
        async with self._call(of_root=True):
            # A listing that has nothing to list.
            await obstore.list_with_delimiter_async(self._store, names.join(path.strip("/"), names.PRIVATE_PREFIX))

    async def version(self, path: str) -> Version | None:
        async with self._call():
            with suppress(FileNotFoundError, NotFoundError):
                return _version(await obstore.head_async(self._store, path.lstrip("/")))
        return None

    async def exists(self, path: str) -> bool:
        return await self.version(path) is not None

    async def read(self, path: str, version: Version) -> AsyncGenerator[bytes, None]:
        async with self._call():
            found = await obstore.get_async(self._store, path.lstrip("/"))
        # One GET is of one version throughout.
        if _version(found.meta) != version:
            raise Denied("it has changed")
        blocks = found.stream(min_chunk_size=_BLOCK)
        while True:
            async with self._call():
                block = await anext(blocks, None)
            if block is None:
                return
            yield bytes(block)

    async def rename(self, old: str, new: str) -> None:
        before = await self.version(old)
        if await self.exists(new):
            raise Denied(f"{new} is taken")
        async with self._call():
            await obstore.copy_async(self._store, old.lstrip("/"), new.lstrip("/"))
        if await self.version(old) not in (before, None):
            await self.remove(new)
            raise Denied("it changed as it was being copied")
        await self.remove(old)

    def is_copy(self, one: Version, other: Version) -> bool:
        return (one.size, one.mtime % _SECOND) == (other.size, other.mtime % _SECOND)

    async def make_folders(self, path: str) -> None:
        pass

    async def remove(self, path: str) -> None:
        async with self._call():
            await obstore.delete_async(self._store, path.lstrip("/"))

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        pass

    async def space(self, path: str) -> Space:
        raise Unreachable("a bucket has no size")

    async def close(self) -> None:
        pass

    async def _files(self, objects: Iterable[Any], prefix: str) -> list[tuple[str, Version]]:
        """The client shows the marker `a/`, which consoles make for a folder, as an empty object `a`."""
        found = [(meta["path"], _version(meta)) for meta in objects if meta["path"] != prefix]
        doubtful = [
            (key, version) for key, version in found if not version.size and self._empty_files.get(key) != version
        ]
        if not doubtful:
            return found
        if len(self._empty_files) > 100 * _PAGE:
            self._empty_files.clear()
        versions = await asyncio.gather(*(self.version(key) for key, _ in doubtful), return_exceptions=True)
        markers = set()
        for (key, listed), version in zip(doubtful, versions, strict=True):
            if isinstance(version, Unreachable):
                raise version
            if version == listed:
                self._empty_files[key] = listed
            elif version is None or isinstance(version, Version):
                markers.add((key, listed))
        return [each for each in found if each not in markers]

    @asynccontextmanager
    async def _call(self, *, of_root: bool = False) -> AsyncIterator[None]:
        try:
            async with self._calls:
                yield
        except (BaseError, OSError, ValueError) as error:
            is_answer = isinstance(
                error, FileNotFoundError | NotFoundError | PermissionDeniedError | PreconditionError | ValueError
            )
            raise (Denied if (is_answer or "status code: 400" in str(error)) and not of_root else Unreachable)(
                _explain(error)
            ) from None


def _folder_in(folders: dict[str, Folder], path: str) -> Folder:
    if path not in folders:
        parent, name = names.split(path)
        _folder_in(folders, parent).subfolders.add(name)
        folders[path] = Folder({}, set())
    return folders[path]
