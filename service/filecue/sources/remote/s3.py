"""S3, and stores that speak it. An ETag says that an object has changed, and nothing about its content."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import OpenerDirector
from zlib import crc32

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, NotFoundError, PermissionDeniedError, PreconditionError
from obstore.store import S3Store

from filecue.config.remotes import S3 as Settings  # noqa: N811
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote import s3direct
from filecue.sources.remote.backend import UNUSABLE, Denied, Folder
from filecue.system.threads import in_thread

_CALLS_AT_ONCE = 32
_BLOCK = 4 * 1024**2
_PAGE = 1000
_SECOND = 10**9
_SIGNED_FOR = timedelta(minutes=15)
_KEYS = ("access_key_id", "secret_access_key", "session_token")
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


class _OddKeyError(Exception):
    """The client has met a key that it can't name."""


def _version(meta: Any) -> Version:
    """A listing has milliseconds and a HEAD hasn't. The ETag takes their place, and so counts wherever mtime does."""
    tag = crc32((meta["e_tag"] or "").strip('"').encode()) % _SECOND
    return Version(meta["size"], int(meta["last_modified"].timestamp()) * _SECOND + tag, 0)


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


def _setting(settings: Settings, key: str, *variables: str) -> str:
    """The client panics at what doesn't fit into a header or a URL, such as the newline that ends many secrets."""
    values = (getattr(settings, key), *map(os.environ.get, variables))
    value: str = next(filter(None, values), "").strip()
    if key != "secret_access_key" and not re.fullmatch(r"[\w-]*" if key == "region" else "[!-~]*", value, re.ASCII):
        raise ValueError(f"s3.{key}: it holds a space or another character that it can't have")
    return value


def _endpoint(settings: Settings) -> str:
    endpoint = _setting(settings, "endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT").rstrip("/")
    with suppress(ValueError):
        is_url = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", endpoint) and urlsplit(endpoint).hostname
        if not endpoint or (is_url and urlsplit(endpoint).port != 0):
            return endpoint
    raise ValueError('s3.endpoint: write it, or AWS_ENDPOINT_URL, like "https://s3.example.com:9000"')


def _credentials(settings: Settings) -> Any:
    """None leaves the client to find a role. Keys that are settings don't get the token of other keys."""
    key_id, secret, token = (_setting(settings, key, f"AWS_{key.upper()}") for key in _KEYS)
    if bool(key_id) != bool(secret):
        raise ValueError(f"s3.{_KEYS[bool(key_id)]}: missing; it goes with {_KEYS[not key_id]}")
    if settings.access_key_id and not settings.session_token:
        token = ""
    keys = {"access_key_id": key_id, "secret_access_key": secret, "token": token or None, "expires_at": None}
    return (lambda: keys) if key_id else None


class S3:
    renames = has_folders = False

    def __init__(self, url: Url, settings: Settings) -> None:
        self._bucket = url.server
        self._settings = settings
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        # The empty objects that have been found to be files, as they were then.
        self._empty_files: dict[str, Version] = {}
        self._refuses_conditions = False

    def vet(self) -> None:
        self._store  # noqa: B018

    @cached_property
    def _store(self) -> S3Store:
        return self._make_store()

    @cached_property
    def _opener(self) -> OpenerDirector:
        return s3direct.opener(self._settings.ca_file)

    def _make_store(self, request: str = "") -> S3Store:
        """With a `request`, which is a URL, the store is good only for signing that."""
        settings = self._settings
        endpoint, region = _endpoint(settings), _setting(settings, "region", "AWS_REGION", "AWS_DEFAULT_REGION")
        if request:
            # The client signs no query that it is given, but keeps its endpoint's. What it appends is a fragment.
            endpoint = f"{request}#"
        # The client reads the environment too, and prefers the second name. Not all stores delete in bulk.
        given = {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint, "region": region, "disable_bulk_delete": True}
        config: Any = {key: value for key, value in given.items() if value}
        config |= {"copy_if_not_exists": "header:If-None-Match:*"}
        config |= {"virtual_hosted_style_request": True} if request else {}
        # A download may take long, as long as it goes on.
        options: Any = {
            "allow_http": endpoint.startswith("http://"),
            "timeout": timedelta(days=1),
            "read_timeout": timedelta(seconds=30),
            "connect_timeout": timedelta(seconds=5),
        }
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
        keys = _credentials(settings)
        try:
            options |= {"root_certificate": Path(settings.ca_file).read_bytes()} if settings.ca_file else {}
            return S3Store(
                self._bucket, config=config, client_options=options, retry_config=retries, credential_provider=keys
            )
        except OSError as error:
            raise ValueError(f"s3.ca_file: can't read {settings.ca_file}: {error.strerror}") from None
        except (BaseError, ValueError) as error:
            if "root_certificate" in str(error):
                raise ValueError(f"s3.ca_file: {settings.ca_file} holds no PEM certificate") from None
            raise ValueError(f"s3: {str(error).partition(chr(10))[0]}") from None

    async def list_folder(self, path: str) -> Folder:
        prefix = path.strip("/")
        keys = await self._list_level(prefix)
        files = {names.split(key)[1]: version for key, version in await self._files(keys.objects, prefix)}
        return Folder(files, {names.split(each)[1] for each in keys.prefixes}, keys.unusable)

    async def list_tree(self, path: str) -> dict[str, Folder]:
        prefix = path.strip("/")
        if not prefix:
            # The client shows the key `/a` as `a`. Only a listing of the top level gives that away.
            top = await self.list_folder("")
            if not top.subfolders:
                return {"": top}
            if top.unusable:
                return await self._list_odd_tree(prefix)
        folders = {"": Folder({}, set())}
        async with self._call(of_root=True):
            pages = obstore.list(self._store, prefix or None, chunk_size=_PAGE)
        with suppress(_OddKeyError):
            while True:
                async with self._call(of_root=True, lists=True):
                    page = await anext(pages, None)
                if page is None:
                    return folders
                await self._sort_into(folders, page, prefix)
        return await self._list_odd_tree(prefix)

    async def confirm(self, path: str) -> None:
        async with self._call(of_root=True):
            # A listing that has nothing to list.
            await obstore.list_with_delimiter_async(self._store, names.join(path.strip("/"), names.PRIVATE_PREFIX))

    async def identity(self, path: str) -> str:
        return "remote"

    async def version(self, path: str) -> Version | None:
        meta = await self._head(path)
        return _version(meta) if meta else None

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

    async def rename(self, old: str, new: str, version: Version | None = None) -> None:
        before = version or await self.version(old)
        # Some stores ignore the copy's own condition.
        if await self.exists(new) or not await self._copy_if_free(old, new):
            raise Denied(f"{new} is taken")
        if not await self.remove(old, before):
            await self.remove(new)
            raise Denied("it changed as it was being copied")

    async def _copy_if_free(self, old: str, new: str) -> bool:
        plain = self._refuses_conditions
        async with self._call():
            try:
                await obstore.copy_async(self._store, old.lstrip("/"), new.lstrip("/"), overwrite=plain)
            except AlreadyExistsError:
                return False
            except BaseError as error:
                if plain or not re.search("status code: 501|<Code>NotImplemented<", str(error)):
                    raise
                self._refuses_conditions = True
            else:
                return True
        return await self._copy_if_free(old, new)

    def is_copy(self, one: Version, other: Version) -> bool:
        return (one.size, one.mtime % _SECOND) == (other.size, other.mtime % _SECOND)

    async def make_folders(self, path: str) -> None:
        pass

    async def remove(self, path: str, version: Version | None = None) -> bool:
        meta = await self._head(path) if version else None
        if version and not (meta and _version(meta) == version):
            return not meta
        async with self._call():
            if meta and meta["e_tag"]:
                url = await obstore.sign_async(self._store, "DELETE", path.lstrip("/"), _SIGNED_FOR)
                is_gone = await in_thread(lambda: s3direct.delete_if(self._opener, url, meta["e_tag"]))
                if is_gone is not None:
                    return is_gone
            await obstore.delete_async(self._store, path.lstrip("/"))
        return True

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        pass

    async def space(self, path: str) -> Space:
        raise Unreachable("a bucket has no size")

    async def close(self) -> None:
        pass

    async def _head(self, path: str) -> Any:
        async with self._call():
            with suppress(FileNotFoundError, NotFoundError):
                return await obstore.head_async(self._store, path.lstrip("/"))
        return None

    async def _list_level(self, prefix: str) -> s3direct.Keys:
        with suppress(_OddKeyError):
            async with self._call(of_root=True, lists=True):
                found: Any = await obstore.list_with_delimiter_async(self._store, prefix or None)
            if "" not in found["common_prefixes"]:
                return s3direct.Keys(found["objects"], found["common_prefixes"], [])
        return await self._list_as_is(prefix, deep=False)

    async def _list_odd_tree(self, prefix: str) -> dict[str, Folder]:
        keys = await self._list_as_is(prefix, deep=True)
        folders = {"": Folder({}, set(), keys.unusable)}
        await self._sort_into(folders, keys.objects, prefix)
        return folders

    async def _list_as_is(self, prefix: str, *, deep: bool) -> s3direct.Keys:
        """The client still signs each request, as only it knows the keys of a role."""
        keys, token = s3direct.Keys([], [], []), None
        async with self._call(of_root=True):
            bucket = (await obstore.sign_async(self._store, "GET", "", _SIGNED_FOR)).partition("?")[0]
            while True:
                request = f"{bucket}?{s3direct.query(prefix, deep=deep, token=token)}"
                signer = await in_thread(partial(self._make_store, request))
                url = await obstore.sign_async(signer, "GET", "", _SIGNED_FOR)
                token = await in_thread(partial(s3direct.add_page, keys, self._opener, url))
                if not token:
                    return keys

    async def _sort_into(self, folders: dict[str, Folder], objects: Iterable[Any], prefix: str) -> None:
        for key, version in await self._files(objects, prefix):
            folder, name = names.split(key[len(prefix) :].lstrip("/"))
            _folder_in(folders, folder).files[name] = version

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
    async def _call(self, *, of_root: bool = False, lists: bool = False) -> AsyncIterator[None]:
        try:
            self.vet()
        except ValueError as error:
            raise Unreachable(str(error)) from None
        try:
            async with self._calls:
                yield
        # A panic of the client has no class that can be imported.
        except Exception as error:
            if lists and _ODD_KEY.search(str(error)):
                raise _OddKeyError from None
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
