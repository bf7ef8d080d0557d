"""The little that a kind of server has to provide. Paths are absolute on that server, and have no `/` at the end."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Iterable
from contextlib import aclosing
from typing import NamedTuple, Protocol, TypeVar

from filecue.rules import digests
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Meter, Space

T = TypeVar("T")


class Denied(Exception):
    """The server has answered, and won't do it for this path. Trouble with the server as a whole is Unreachable."""


class Refused(Denied):
    """The server has said no to a request, so it is known not to have carried it out."""


class Changed(Denied):
    """The file is not the version that was asked for, so no byte that has been read of it can be used."""


class CannotResume(Denied):
    """The server can send this file only from its start."""


class Folder(NamedTuple):
    files: dict[str, Version]
    subfolders: set[str]


class Backend(Protocol):
    # A rename is one step that overwrites nothing, and keeps the file's version. Otherwise it is a copy and a deletion.
    renames: bool
    # A folder that holds nothing exists all the same.
    has_folders: bool
    # Such a server can be a mailbox, which removes a file once it has been read.
    may_give_files_once: bool

    def vet(self) -> None:
        """Blocks, to read keys. Raises ValueError for bad settings, starting with the key that is at fault."""

    async def abilities(self, path: str) -> list[str]:
        """Say what the server can do and which checks follow, in phrases that go on from "the server".

        It changes nothing there and opens no file. Raises Unreachable or Denied.
        """

    async def doubts(self, path: str) -> list[str]:
        """Return warnings about a root that can be read, and may still be a mistake."""

    def real_path(self, path: str) -> str:
        """Return a file's path as the server spells it, where filecue knows it by a safer one."""

    async def list_folder(self, path: str) -> Folder | None:
        """All of it, or nothing. None if it is missing."""

    async def list_tree(self, path: str) -> dict[str, Folder] | None:
        """Every folder by its path from there, if that is quicker than asking for each."""

    async def confirm(self, path: str) -> None:
        """Raise Unreachable unless this root is there, so that what is missing from it is really absent."""

    async def identity(self, path: str) -> str:
        """Changes when another file system lies under this root, if the server tells."""

    async def version(self, path: str) -> Version | None:
        """None for anything but a file."""

    async def inspect(self, path: str) -> Sight:
        """Also whether it is being written, as far as that can be told."""

    async def exists(self, path: str) -> bool: ...

    def read(self, path: str, version: Version, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Yield the file from this offset to its real end, whatever size the server states.

        Raises Changed, at the latest at the end, if it is known to be another version, and CannotResume if the server
        can't start there. A file that has left its path by the time it has been read to its end counts as read.

        A backend that has to close the file yields an empty block first. If its caller stops there, the server isn't
        told that the file has been read.
        """

    async def take(self, path: str, private: str, version: Version) -> None:
        """Rename it to a name that has just been found free. Raises Denied if the server finds it taken.

        A backend that copies also does if the file isn't this version.
        """

    async def publish(self, private: str, path: str, size: int, *, marked: bool = False) -> None:
        """Likewise, the other way. A `marked` copy can be told from any other, and is inspected as unfinished."""

    # A rename that is cut off can leave both names. These three say whether the private one can go.

    async def is_spare(self, private: str, path: str, given: Version) -> bool:
        """After `take`: it only doubles what is in place, so the step has to start anew."""

    async def is_published(self, private: str, path: str, *, marked: bool) -> bool:
        """After `publish`: what is at its destination has come from it."""

    async def is_back(self, private: str, path: str, given: Version) -> bool:
        """After either, when it is to be put back: this name never lost it, or has got it again."""

    async def make_folders(self, path: str) -> None: ...

    async def remove(self, path: str, version: Version | None = None) -> bool:
        """A backend that copies leaves a file that isn't this version, and then says False."""

    async def remove_folder(self, path: str, *, with_all: bool) -> None: ...

    async def space(self, path: str) -> Space: ...

    async def close(self) -> None: ...


class RenamingBackend(Backend, Protocol):
    """What a backend that renames has besides, for servers that refuse a rename or give the file a new time."""

    async def rename(self, old: str, new: str) -> None: ...

    @property
    def rename_changes_time(self) -> bool:
        """Say whether a rename has been seen to give a new mtime."""

    async def try_renaming(self, path: str, spare: str) -> None:
        """Rename a file or folder to a spare name and back, to learn whether that changes its time."""

    def note_refused_rename(self, *, into_target: bool) -> None:
        """Note that a file has been deleted or copied where a rename was refused."""

    async def create(self, path: str, blocks: AsyncIterable[bytes] | None = None, *, like: str | None = None) -> None:
        """Write a file whose name is free. It gets the permissions and time of `like`, as far as the server allows."""

    async def names_in(self, path: str) -> set[str]:
        """Return all names in a folder, also those of links."""


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """All at once. None is left running when one fails."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for failure in (each for each in results if isinstance(each, BaseException)):
        raise failure
    return results  # type: ignore[return-value]


async def digest_of(
    backend: Backend, path: str, version: Version, algorithm: str = "sha256", meter: Meter | None = None
) -> str:
    digest = digests.new(algorithm)
    async with aclosing(backend.read(path, version)) as blocks:
        async for block in blocks:
            digest.update(block)
            if meter:
                meter.done += len(block)
    return digest.hexdigest()
