"""The files of an SFTP server."""

import asyncio
import stat
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

import asyncssh

from filecue.config.sftp import Sftp as Settings
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import CannotResume, Changed, Denied, Folder, digest_of
from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.connection import PATIENCE, Connection

_FIRST_BLOCK = 32 * 1024
_LARGEST_BLOCK = 255 * 1024
_MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath, asyncssh.SFTPNotADirectory)
_CHANGED = "it changed as it was being read"


def _on_server(path: str) -> bytes:
    return names.to_bytes("." + path[2:] if path.split("/")[1:2] == ["~"] else path or "/")


def _version(attributes: asyncssh.SFTPAttrs) -> Version | None:
    if not stat.S_ISREG(attributes.permissions or 0) and attributes.type != asyncssh.FILEXFER_TYPE_REGULAR:
        return None
    return Version(attributes.size or 0, (attributes.mtime or 0) * 10**9, 0)


class Sftp:
    renames = has_folders = True

    def __init__(self, url: Url, settings: Settings) -> None:
        self._connection = Connection(url, settings)
        self._session = self._connection.session

    def vet(self) -> None:
        self._connection.vet()

    async def list_folder(self, path: str) -> Folder | None:
        folder = Folder({}, set())
        return folder if await self._read_folder(path, partial(packets.add_names, folder)) else None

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

    async def inspect(self, path: str) -> Sight:
        return Sight(await self.version(path))

    async def exists(self, path: str) -> bool:
        return await self._attributes(path) is not None

    async def read(self, path: str, version: Version, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Read to the end of the file, since a server may state too small a size or none."""
        async with self._session() as (client, _):
            file = await client.open(_on_server(path), "rb", block_size=None)
        try:
            if offset:
                await self._check_seeking(client, file, offset)
            size = _FIRST_BLOCK
            while True:
                # At the stated end, a small request is enough to show whether more follows.
                wanted = size if offset > version.size else min(size, version.size - offset) or 1
                async with self._session(client):
                    began = time.monotonic()
                    block = await file.read(wanted, offset)
                if not block:
                    break
                # On a slow line a large block would outlast our patience, at every try.
                is_quick = time.monotonic() - began < 1
                size = min(2 * size, _LARGEST_BLOCK) if is_quick else max(size // 2, _FIRST_BLOCK)
                assert isinstance(block, bytes)
                offset += len(block)
                if offset > version.size:
                    # A file that is growing is not followed.
                    await self._check_version(client, file, path, version)
                yield block
            await self._check_version(client, file, path, version)
            if offset < version.size:
                raise Denied(f"the server sends only {offset:,} of the {version.size:,} bytes that it states")
        finally:
            with suppress(asyncssh.Error, OSError):
                await asyncio.wait_for(file.close(), 1)

    async def _check_seeking(self, client: asyncssh.SFTPClient, file: asyncssh.SFTPClientFile, offset: int) -> None:
        """Raise CannotResume unless the same request gives the same bytes twice."""
        with suppress(Denied):
            async with self._session(client):
                if await file.read(4093, offset - 1) == await file.read(4093, offset - 1):
                    return
        raise CannotResume("the server sends a file only from its start")

    async def _check_version(
        self, client: asyncssh.SFTPClient, file: asyncssh.SFTPClientFile, path: str, version: Version
    ) -> None:
        """Raise Changed unless an open file has this version.

        Some servers refuse to describe an open file, or describe it otherwise than its path. Then the path decides.
        """
        with suppress(Denied):
            async with self._session(client):
                if _version(await file.stat()) == version:
                    return
        if await self.version(path) not in (version, None):
            raise Changed(_CHANGED)

    async def take(self, path: str, private: str, version: Version) -> None:
        await self._rename(path, private)

    async def publish(self, private: str, path: str, size: int, *, marked: bool = False) -> None:
        await self._rename(private, path)

    async def is_spare(self, private: str, path: str, given: Version) -> bool:
        return await self._are_linked(private, path)

    async def is_published(self, private: str, path: str, *, marked: bool) -> bool:
        return await self._are_linked(private, path)

    async def is_back(self, private: str, path: str, given: Version) -> bool:
        return await self._are_linked(private, path)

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
        self._connection.close()

    async def _rename(self, old: str, new: str) -> None:
        async with self._session() as (client, _):
            await client.rename(_on_server(old), _on_server(new))

    async def _are_linked(self, one: str, other: str) -> bool:
        """OpenSSH renames by a link and an unlink, and can die between the two."""
        version = await self.version(one)
        if version is None or version != await self.version(other):
            return False
        if not (await self._has_two_names(one) and await self._has_two_names(other)):
            return False
        # The protocol has no inode numbers, and each may have its second name elsewhere, as in a backup.
        return await digest_of(self, one, version) == await digest_of(self, other, version)

    async def _has_two_names(self, path: str) -> bool:
        """Only the line that `ls -l` would print has the number of links."""
        folder, name = names.split(path)
        lines: list[bytes] = []
        await self._read_folder(folder, lambda data: lines.extend(packets.lines_of(names.to_bytes(name), data)))
        return any(line.split()[1:2] == [b"2"] for line in lines)

    async def _read_folder(self, path: str, take_in: Callable[[bytes], None]) -> bool:
        """False if it is missing."""
        async with self._session() as (client, patience):
            try:
                async with aclosing(packets.answers(client, _on_server(path))) as answers:
                    async for data in answers:
                        patience.reschedule(asyncio.get_running_loop().time() + PATIENCE)
                        take_in(data)
            except _MISSING:
                return False
        return True

    async def _attributes(self, path: str) -> asyncssh.SFTPAttrs | None:
        async with self._session() as (client, _):
            with suppress(*_MISSING):
                return await client.lstat(_on_server(path))
        return None
