"""SFTP: one connection, which all calls share and which is made anew when it has broken."""

import asyncio
import logging
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import asyncssh

from filecue.config.remotes import Sftp as Settings
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Denied, Folder

T = TypeVar("T")

_PATIENCE = 15.0
_CALLS_AT_ONCE = 32
_BLOCK = 4 * 1024**2
_MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath, asyncssh.SFTPNotADirectory)
_CHANGED = "it changed as it was being read"

logging.getLogger("asyncssh").setLevel(logging.CRITICAL)


def _on_server(path: str) -> bytes:
    return names.to_bytes("." + path[2:] if path.split("/")[1:2] == ["~"] else path or "/")


def _version(attributes: asyncssh.SFTPAttrs) -> Version | None:
    if not stat.S_ISREG(attributes.permissions or 0) and attributes.type != asyncssh.FILEXFER_TYPE_REGULAR:
        return None
    return Version(attributes.size or 0, (attributes.mtime or 0) * 10**9, 0)


class Sftp:
    renames = has_folders = True

    def __init__(self, url: Url, settings: Settings) -> None:
        """Blocks, to read the keys. Raises ValueError, which starts with the key that is at fault."""
        self._user, self._host, self._port = url.login()
        self._password = settings.password
        self._keys = _client_keys(settings)
        self._known_hosts = _known_hosts(settings)
        self._connection: asyncssh.SSHClientConnection | None = None
        self._client: asyncssh.SFTPClient | None = None
        self._connecting: asyncio.Task[asyncssh.SFTPClient] | None = None
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def list_folder(self, path: str) -> Folder | None:
        folder = Folder({}, set())
        async with self._session() as (client, patience):
            try:
                async for number, entry in _numbered(client.scandir(_on_server(path))):
                    if not number % 100:
                        patience.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
                    name = os.fsdecode(entry.filename)
                    # A server can say anything.
                    if name in ("", ".", "..") or "/" in name or "\0" in name:
                        continue
                    if version := _version(entry.attrs):
                        folder.files[name] = version
                    elif entry.attrs.type == asyncssh.FILEXFER_TYPE_DIRECTORY:
                        folder.subfolders.add(name)
            except _MISSING:
                return None
        return folder

    async def list_tree(self, path: str) -> None:
        return None

    async def confirm(self, path: str) -> None:
        try:
            async with self._session() as (client, _):
                if not await client.isdir(_on_server(path)):
                    raise Unreachable("the folder is missing")
        except Denied as error:
            raise Unreachable(str(error)) from None

    async def version(self, path: str) -> Version | None:
        attributes = await self._attributes(path)
        return _version(attributes) if attributes else None

    async def exists(self, path: str) -> bool:
        return await self._attributes(path) is not None

    async def read(self, path: str, version: Version) -> AsyncGenerator[bytes, None]:
        async with self._session() as (client, _):
            file = await client.open(_on_server(path), "rb")
        try:
            offset = 0
            while True:
                async with self._session():
                    # Not past its size, however it grows.
                    block = (
                        await file.read(min(_BLOCK, version.size - offset), offset) if offset < version.size else b""
                    )
                    if not block:
                        break
                assert isinstance(block, bytes)
                offset += len(block)
                yield block
            async with self._session():
                if offset != version.size or _version(await file.stat()) != version:
                    raise Denied(_CHANGED)
        finally:
            with suppress(asyncssh.Error, OSError):
                await asyncio.wait_for(file.close(), 1)

    async def rename(self, old: str, new: str) -> None:
        # The protocol says that it fails, and some servers overwrite all the same.
        if await self.exists(new):
            raise Denied(f"{new} is taken")
        async with self._session() as (client, _):
            await client.rename(_on_server(old), _on_server(new))

    def is_copy(self, one: Version, other: Version) -> bool:
        return one == other

    async def make_folders(self, path: str) -> None:
        async with self._session() as (client, _):
            if not await client.isdir(_on_server(path)):
                await client.makedirs(_on_server(path), exist_ok=True)

    async def remove(self, path: str) -> None:
        async with self._session() as (client, _):
            await client.remove(_on_server(path))

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        async with self._session() as (client, _):
            # What is left after a pause for breath goes at the next try.
            await (client.rmtree if with_all else client.rmdir)(_on_server(path))

    async def space(self, path: str) -> Space:
        async with self._session() as (client, _):
            disk = await client.statvfs(_on_server(path))
        return Space(disk.bavail * disk.frsize, (disk.blocks - disk.bfree + disk.bavail) * disk.frsize or 1)

    async def close(self) -> None:
        self._drop(self._client)

    async def _attributes(self, path: str) -> asyncssh.SFTPAttrs | None:
        async with self._session() as (client, _):
            with suppress(*_MISSING):
                return await client.lstat(_on_server(path))
        return None

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[tuple[asyncssh.SFTPClient, asyncio.Timeout]]:
        client = await self._connected()
        try:
            async with self._calls, asyncio.timeout(_PATIENCE) as patience:
                yield client, patience
        except (asyncssh.Error, OSError) as error:
            is_lost = isinstance(
                error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection | asyncssh.SFTPBadMessage
            )
            if isinstance(error, asyncssh.SFTPError) and not is_lost:
                raise Denied(error.reason) from None
            self._drop(client)
            raise Unreachable(
                f"no answer for {_PATIENCE:.0f}s" if isinstance(error, TimeoutError) else "the connection was lost"
            ) from None

    async def _connected(self) -> asyncssh.SFTPClient:
        if self._client and self._connection and not self._connection.is_closed():
            return self._client
        # All who ask meanwhile share one try, and its failure.
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> asyncssh.SFTPClient:
        self._drop(self._client)
        try:
            async with asyncio.timeout(_PATIENCE):
                self._connection = await asyncssh.connect(
                    self._host,
                    self._port,
                    username=self._user or (),
                    password=self._password,
                    client_keys=self._keys or (None if self._password else ()),
                    known_hosts=self._known_hosts,
                    config=None,
                    keepalive_interval=30,
                    compression_algs=["none", "zlib@openssh.com"],
                )
                self._client = await self._connection.start_sftp_client(path_encoding=None)
        except asyncssh.HostKeyNotVerifiable:
            raise Unreachable(
                "its host key is not a known one; if it is right, put it in sftp.host_key or sftp.known_hosts"
            ) from None
        except asyncssh.PermissionDenied:
            raise Unreachable("it refuses the login; check the user, and sftp.password or sftp.key_file") from None
        except (asyncssh.Error, OSError, ValueError) as error:
            self._drop(None)
            reason = os.strerror(code) if (code := getattr(error, "errno", None)) and code > 0 else str(error)
            raise Unreachable(f"can't connect: {reason or 'no answer'}") from None
        return self._client

    def _drop(self, client: asyncssh.SFTPClient | None) -> None:
        """Unless that connection has already been replaced."""
        if client is self._client:
            if self._connection:
                self._connection.abort()
            self._connection = self._client = None


async def _numbered(entries: AsyncIterator[T]) -> AsyncIterator[tuple[int, T]]:
    number = 0
    async for entry in entries:
        yield number, entry
        number += 1


def _client_keys(settings: Settings) -> list[asyncssh.SSHKey]:
    try:
        keys = [asyncssh.read_private_key(settings.key_file, settings.passphrase)] if settings.key_file else []
        return keys + ([asyncssh.import_private_key(settings.key + "\n", settings.passphrase)] if settings.key else [])
    except (OSError, ValueError) as error:
        raise ValueError(
            f"sftp.{'key_file' if settings.key_file else 'key'}: can't load it: {getattr(error, 'strerror', error)}"
        ) from None


def _known_hosts(settings: Settings) -> object:
    if settings.host_key:
        try:
            return [asyncssh.import_public_key(key) for key in settings.host_key], [], []
        except ValueError:
            raise ValueError(
                'sftp.host_key: not a public key like "ssh-ed25519 AAAA…"; `ssh-keyscan` prints them after the host'
            ) from None
    path = settings.known_hosts or os.path.expanduser("~/.ssh/known_hosts")
    try:
        asyncssh.read_known_hosts(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ValueError(f"sftp.known_hosts: can't read {path}: {reason}; name a file, or give sftp.host_key") from None
    return path
