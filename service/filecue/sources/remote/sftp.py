"""SFTP: one connection, which all calls share and which is made anew when it has broken."""

import asyncio
import logging
import os
import stat
import struct
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncssh

from filecue.config.remotes import Sftp as Settings
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Denied, Folder
from filecue.system.threads import in_thread

_PATIENCE = 15.0
_CALLS_AT_ONCE = 32
_FIRST_BLOCK = 64 * 1024
_LARGEST_BLOCK = 4 * 1024**2
_MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath, asyncssh.SFTPNotADirectory)
_CHANGED = "it changed as it was being read"
_CLOSE, _READDIR, _STATUS, _NAMES, _END = 4, 12, 101, 104, 1
_NUMBER = struct.Struct(">I")
# Flags, size, owner and group, mode, atime, mtime: what nearly every server sends.
_USUAL = struct.Struct(">IQ8xI4xI")
_USUAL_FLAGS = 0xF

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
        self._user, self._host, self._port = url.login()
        self._settings = settings
        self._connection: asyncssh.SSHClientConnection | None = None
        self._client: asyncssh.SFTPClient | None = None
        self._connecting: asyncio.Task[asyncssh.SFTPClient] | None = None
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    def vet(self) -> None:
        self._login()

    async def list_folder(self, path: str) -> Folder | None:
        """The client's own `scandir` is several times slower, and waits for a hung server when it is cancelled."""
        folder = Folder({}, set())
        async with self._session() as (client, patience):
            requests: Any = client._handler
            try:
                handle = await requests.opendir(_on_server(path))
            except _MISSING:
                return None
            answer = _request(requests, _READDIR, handle)
            try:
                while (reply := await answer)[0] == _NAMES:
                    patience.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
                    # The server reads on while this part is taken in.
                    answer = _request(requests, _READDIR, handle)
                    await asyncio.sleep(0)
                    _add_names(folder, reply[1].get_remaining_payload())
            finally:
                answer.cancel()
                with suppress(asyncssh.Error, OSError):
                    _request(requests, _CLOSE, handle).cancel()
            if (status := reply[1].get_uint32() if reply[0] == _STATUS else None) != _END:
                raise Denied(f"the server broke off its listing, with status {status}")
        return folder

    async def list_tree(self, path: str) -> None:
        return None

    async def confirm(self, path: str) -> None:
        try:
            async with self._session() as (client, _):
                try:
                    found = await client.stat(_on_server(path))
                except _MISSING:
                    raise Unreachable("the folder is missing") from None
                if found.type != asyncssh.FILEXFER_TYPE_DIRECTORY:
                    raise Unreachable("it is no folder; watch the folder that holds it, and name it in patterns")
        except Denied as error:
            raise Unreachable(str(error)) from None

    async def identity(self, path: str) -> str:
        with suppress(Denied):
            async with self._session() as (client, _):
                return f"remote {(await client.statvfs(_on_server(path))).fsid}"
        return "remote"

    async def version(self, path: str) -> Version | None:
        attributes = await self._attributes(path)
        return _version(attributes) if attributes else None

    async def exists(self, path: str) -> bool:
        return await self._attributes(path) is not None

    async def read(self, path: str, version: Version) -> AsyncGenerator[bytes, None]:
        async with self._session() as (client, _):
            file = await client.open(_on_server(path), "rb")
        try:
            offset, size = 0, _FIRST_BLOCK
            # Not past its size, however it grows.
            while offset < version.size:
                async with self._session(client):
                    began = time.monotonic()
                    block = await file.read(min(size, version.size - offset), offset)
                if not block:
                    break
                # On a slow line a large block would outlast our patience, at every try.
                is_quick = time.monotonic() - began < 1
                size = min(2 * size, _LARGEST_BLOCK) if is_quick else max(size // 2, _FIRST_BLOCK)
                assert isinstance(block, bytes)
                offset += len(block)
                yield block
            async with self._session(client):
                if offset != version.size or _version(await file.stat()) != version:
                    raise Denied(_CHANGED)
        finally:
            with suppress(asyncssh.Error, OSError):
                await asyncio.wait_for(file.close(), 1)

    async def rename(self, old: str, new: str, version: Version | None = None) -> None:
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

    async def remove(self, path: str, version: Version | None = None) -> bool:
        async with self._session() as (client, _):
            await client.remove(_on_server(path))
        return True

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
    async def _session(
        self, client: asyncssh.SFTPClient | None = None
    ) -> AsyncIterator[tuple[asyncssh.SFTPClient, asyncio.Timeout]]:
        """An open file passes its own client, whose failure says nothing about a newer connection."""
        client = client or await self._connected()
        try:
            async with self._calls, asyncio.timeout(_PATIENCE) as patience:
                yield client, patience
        except (asyncssh.Error, OSError, ValueError, struct.error) as error:
            # Not "bad message", which is also how OpenSSH says that a name is too long.
            is_lost = isinstance(error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection)
            if isinstance(error, asyncssh.SFTPError) and not is_lost:
                raise Denied(error.reason) from None
            if not isinstance(error, asyncssh.Error | OSError):
                raise Denied("the server's answer makes no sense") from None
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
                # Read anew, as a key may have been replaced.
                login = await in_thread(self._login)
                self._connection = await asyncssh.connect(
                    self._host,
                    self._port,
                    **login,
                    config=None,
                    keepalive_interval=30,
                    compression_algs=["none", "zlib@openssh.com"],
                )
                self._client = await self._connection.start_sftp_client(path_encoding=None, sftp_version=3)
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

    def _login(self) -> dict[str, Any]:
        settings = self._settings
        login = {"username": self._user or (), "password": settings.password, "known_hosts": _known_hosts(settings)}
        if (keys := _client_keys(settings)) or settings.password:
            # An agent's keys would come first, and use up the tries that the server allows.
            login |= {"client_keys": keys or None, "agent_path": None}
        return login

    def _drop(self, client: asyncssh.SFTPClient | None) -> None:
        """Unless that connection has already been replaced."""
        if client is self._client:
            if self._connection:
                self._connection.abort()
            self._connection = self._client = None


def _request(requests: Any, kind: int, handle: bytes) -> "asyncio.Future[tuple[int, Any]]":
    """The answer's kind and its packet, which the client leaves undecoded."""
    answer: asyncio.Future[tuple[int, Any]] = asyncio.get_running_loop().create_future()
    answer.add_done_callback(lambda done: done.cancelled() or done.exception())
    requests._send_request(kind, [_NUMBER.pack(len(handle)) + handle], answer)
    return answer


def _add_names(folder: Folder, data: bytes) -> None:
    """From a NAME packet of version 3 of the protocol. Raises struct.error if it is cut short."""
    number, usual, files = _NUMBER.unpack_from, _USUAL.unpack_from, folder.files
    at, last_usual = 4, len(data) - _USUAL.size
    for _ in range(number(data)[0]):
        end = at + 4 + number(data, at)[0]
        name = os.fsdecode(data[at + 4 : end])
        # Past the line that `ls -l` would print.
        at = end + 4 + number(data, end)[0]
        flags, size, mode, mtime = usual(data, at) if at <= last_usual else (0, 0, 0, 0)
        if flags == _USUAL_FLAGS:
            at += _USUAL.size
        else:
            at, size, mode, mtime = _any_attributes(data, at)
        # A server can say anything.
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            continue
        if stat.S_ISREG(mode & 0xFFFF):
            files[name] = Version(size, mtime * 10**9, 0)
        elif stat.S_ISDIR(mode & 0xFFFF):
            folder.subfolders.add(name)


def _any_attributes(data: bytes, at: int) -> tuple[int, int, int, int]:
    """Where they end, and the size, mode and mtime."""

    def take(length: int) -> int:
        nonlocal at
        at += length
        if at > len(data):
            raise struct.error
        return int.from_bytes(data[at - length : at])

    flags = take(4)
    size, _owners, mode, times = (take(length) if flags & 1 << bit else 0 for bit, length in enumerate((8, 8, 4, 8)))
    # Extensions are pairs of strings.
    for _ in range(2 * take(4) if flags >> 31 else 0):
        take(take(4))
    return at, size, mode, times & 0xFFFFFFFF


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
