"""The files of an SFTP server."""

import asyncio
import struct
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import nullcontext, suppress

from filecue.config.sftp import Sftp as Settings
from filecue.rules.places import Url
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Denied, Folder, Refused, digest_of
from filecue.sources.remote.sftp import packets, reading, writing
from filecue.sources.remote.sftp.connection import Connection
from filecue.sources.remote.sftp.looking import Looker, version_of
from filecue.sources.remote.sftp.packets import Kind, Reply, Request, Status, StatusError
from filecue.sources.remote.sftp.traits import Trait

_STATVFS = b"statvfs@openssh.com"
# Of its answer: the size of a block; all blocks, the free ones, and those that the user can have; the id.
_FILE_SYSTEM = struct.Struct(">8x4Q24xQ")
# After this wait, a time in whole seconds has moved on.
_NEXT_SECOND = 1.1
# What a bare "Failure" usually means.
_CAUSES = {
    Request.RENAME: "the name may be taken, or on another file system of the server",
    Request.REMOVE: "it may be in use, or on a read-only disk",
    Request.MKDIR: "a file may have that name, or the disk may be full or read-only",
    Request.RMDIR: "it may not be empty",
    Request.WRITE: "the disk may be full or read-only, or a quota may be used up",
}


def _explained(refusal: StatusError, kind: Request, action: str) -> Refused:
    is_bare = refusal.code == Status.FAILURE and str(refusal).lower() == "failure"
    return Refused(f"the server refuses to {action}: {refusal}" + (f" ({_CAUSES[kind]})" if is_bare else ""))


class Sftp:
    renames = has_folders = may_give_files_once = True

    def __init__(self, url: Url, settings: Settings) -> None:
        self._connection = Connection(url, settings)
        self._looker = Looker(self._connection)
        self._traits = self._connection.traits
        # A copy needs two handles, so copies side by side could each wait for the other's.
        self._copying = asyncio.Lock()
        # The private names of the copies that unfinished renames have left.
        self._left_by_renames: set[str] = set()

    def vet(self) -> None:
        self._connection.vet()

    async def abilities(self, path: str) -> list[str]:
        folder = await self.list_folder(path)
        # This shows how the server speaks of what is missing.
        with suppress(Denied):
            await self.exists(f"{path}/.filecue-check")
        files = list(folder.files.values()) if folder else []
        phrases = []
        if not files:
            phrases.append("has no file in this folder, so what it states of files is learnt from the first")
        elif all(each.has_size and each.has_mtime for each in files):
            phrases.append("states sizes and times, so both are checked at each download and disposal")
        phrases += self._traits.phrases()
        if await self.identity(path) in ("remote", "remote 0"):
            phrases.append("doesn't tell file systems apart, so a mount that it loses looks like deletions")
        else:
            phrases.append("tells file systems apart, so a mount that it loses is noticed")
        phrases.append("shows only at first use whether it resumes, gives a file twice, renames, and keeps times")
        return phrases

    async def doubts(self, path: str) -> list[str]:
        return []

    def real_path(self, path: str) -> str:
        return path

    async def list_folder(self, path: str) -> Folder | None:
        return await self._looker.list_folder(path)

    async def list_tree(self, path: str) -> None:
        return None

    async def confirm(self, path: str) -> None:
        try:
            kind = await self._looker.kind_behind(path)
        except Denied as error:
            raise Unreachable(str(error)) from None
        if kind is None:
            raise Unreachable("the folder is missing")
        if kind is not Kind.FOLDER:
            raise Unreachable("it is no folder; watch the folder that holds it, and name it in patterns")

    async def identity(self, path: str) -> str:
        try:
            return f"remote {(await self._file_system(path))[-1]}"
        except Refused:
            return "remote"
        except Denied as error:
            raise Unreachable(str(error)) from None

    async def version(self, path: str) -> Version | None:
        return version_of(await self._looker.attributes(path))

    async def inspect(self, path: str) -> Sight:
        return Sight(await self.version(path))

    async def exists(self, path: str) -> bool:
        return await self._looker.stat(path) is not None

    def read(self, path: str, version: Version, offset: int = 0) -> AsyncGenerator[bytes, None]:
        return reading.read_file(self._connection, self._looker, path, version, offset)

    async def take(self, path: str, private: str, version: Version) -> None:
        try:
            await self.rename(path, private)
        except Refused:
            if await self.exists(private) and await self.version(path) == version:
                self._left_by_renames.add(private)
            raise

    async def publish(self, private: str, path: str, size: int, *, marked: bool = False) -> None:
        await self.rename(private, path)

    async def is_spare(self, private: str, path: str, given: Version) -> bool:
        return await self._are_linked(private, path) or await self._is_left_by_rename(private, path, given)

    async def is_published(self, private: str, path: str, *, marked: bool) -> bool:
        return await self._are_linked(private, path)

    async def is_back(self, private: str, path: str, given: Version) -> bool:
        return await self._are_linked(private, path)

    async def make_folders(self, path: str) -> None:
        if await self._looker.kind_behind(path) is Kind.FOLDER:
            return
        parent = path.rpartition("/")[0]
        if parent not in ("", "/~"):
            await self.make_folders(parent)
        try:
            await self._change(Request.MKDIR, f"make the folder {path}", packets.path(path), packets.attributes())
        except Refused:
            # Another call may have made it meanwhile.
            if await self._looker.kind_behind(path) is not Kind.FOLDER:
                raise

    async def remove(self, path: str, version: Version | None = None) -> bool:
        await self._change(Request.REMOVE, f"delete {path}", packets.path(path))
        self._left_by_renames.discard(path)
        return True

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        if with_all:
            for name, listed in (await self._looker.entries(path) or {}).items():
                found = listed if listed.kind else await self._looker.attributes(f"{path}/{name}")
                if found and found.kind is Kind.FOLDER:
                    await self.remove_folder(f"{path}/{name}", with_all=True)
                elif found:
                    await self.remove(f"{path}/{name}")
        try:
            await self._change(Request.RMDIR, f"delete the folder {path}", packets.path(path))
        except Refused:
            # Over object storage a folder goes with its last file.
            if not with_all or await self.exists(path):
                raise

    async def space(self, path: str) -> Space:
        block, total, free, available, _ = await self._file_system(path)
        return Space(available * block, (total - free + available) * block or 1)

    async def close(self) -> None:
        self._connection.close()

    async def rename(self, old: str, new: str) -> None:
        await self._change(Request.RENAME, f"rename it to {new}", packets.path(old), packets.path(new))

    @property
    def rename_changes_time(self) -> bool:
        return Trait.RENAME_TOUCHES in self._traits

    async def try_renaming(self, path: str, spare: str) -> None:
        before = await self._times(path)
        await asyncio.sleep(_NEXT_SECOND)
        if await self._times(path) != before or self.rename_changes_time:
            return
        await self.rename(path, spare)
        after = await self._times(spare)
        await self.rename(spare, path)
        if before and before.keys() == after.keys() and all(after[name] != before[name] for name in before):
            self._traits.learn(Trait.RENAME_TOUCHES)

    def note_refused_rename(self, *, into_target: bool) -> None:
        self._traits.learn(Trait.NO_RENAME_TO_TARGET if into_target else Trait.NO_RENAME)

    async def create(self, path: str, blocks: AsyncIterable[bytes] | None = None, *, like: str | None = None) -> None:
        model = await self._looker.stat(like) if like else None
        try:
            async with self._copying if blocks else nullcontext():
                await writing.create_file(self._connection, path, blocks, model.permissions if model else None)
        except StatusError as refusal:
            raise _explained(refusal, Request.WRITE, f"write {path}") from None
        if model:
            with suppress(StatusError):
                wanted = packets.attributes(permissions=model.permissions, mtime=model.mtime)
                await self._connection.ask(Request.SETSTAT, packets.path(path), wanted)

    async def names_in(self, path: str) -> set[str]:
        return set(await self._looker.entries(path) or ())

    async def _times(self, path: str) -> dict[str, int]:
        """Return the mtime of a file, or of each file in and below a folder, by its path from there."""
        if version := await self.version(path):
            return {"": version.mtime}
        folder = await self.list_folder(path) or Folder({}, set())
        times = {name: version.mtime for name, version in folder.files.items()}
        for name in folder.subfolders:
            times |= {f"{name}/{below}": mtime for below, mtime in (await self._times(f"{path}/{name}")).items()}
        return times

    async def _change(self, kind: Request, action: str, *fields: bytes) -> None:
        try:
            await self._connection.ask(kind, *fields)
        except StatusError as refusal:
            raise _explained(refusal, kind, action) from None

    async def _file_system(self, path: str) -> tuple[int, ...]:
        if await self._connection.offers(_STATVFS):
            fields = packets.string(_STATVFS), packets.path(path)
            body = await self._connection.ask(Request.EXTENDED, *fields, expecting=Reply.EXTENDED)
            with suppress(struct.error):
                return _FILE_SYSTEM.unpack_from(body)
        raise Refused("it doesn't describe its file systems")

    async def _are_linked(self, one: str, other: str) -> bool:
        """OpenSSH renames by a link and an unlink, and can die between the two."""
        version = await self.version(one)
        if version is None or version != await self.version(other):
            return False
        if not await self._looker.count_links(one) == await self._looker.count_links(other) == 2:
            return False
        # The protocol has no inode numbers, and each may have its second name elsewhere, as in a backup.
        return await digest_of(self, one, version) == await digest_of(self, other, version)

    async def _is_left_by_rename(self, private: str, path: str, given: Version) -> bool:
        """A server over object storage renames by a copy and a deletion, and can fail at the second."""
        if await self.version(path) != given:
            return False
        if private in self._left_by_renames:
            return True
        held = await self.version(private)
        # With the given time it has been renamed, and the other is a new delivery.
        if held is None or held == given or held.size != given.size:
            return False
        if await digest_of(self, private, held) != await digest_of(self, path, given):
            return False
        self._left_by_renames.add(private)
        return True
