"""The little that a kind of server has to provide. Paths are absolute on that server, and have no `/` at the end."""

import hashlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple, Protocol

from filecue.rules.values import Version
from filecue.sources.protocol import Space

UNUSABLE = 'has an empty or "." or ".." part, or a control character; rename or remove it'


class Denied(Exception):
    """The server has answered, and won't do it for this path. Trouble with the server as a whole is Unreachable."""


class Folder(NamedTuple):
    files: dict[str, Version]
    subfolders: set[str]
    # What lies in or below it under a name that can't be asked for, by its whole path.
    unusable: Sequence[str] = ()


class Backend(Protocol):
    # A rename is one step that overwrites nothing, and keeps the file's version. Otherwise it is a copy and a deletion.
    renames: bool
    # A folder that holds nothing exists all the same.
    has_folders: bool

    def vet(self) -> None:
        """Blocks, to read keys. Raises ValueError for bad settings, starting with the key that is at fault."""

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

    async def exists(self, path: str) -> bool: ...

    def read(self, path: str, version: Version) -> AsyncGenerator[bytes, None]:
        """Raises Denied, at the latest at the end, if it isn't this version throughout."""

    async def rename(self, old: str, new: str, version: Version | None = None) -> None:
        """Raises Denied if the name is taken. A backend that copies also does if the file isn't this version."""

    def is_copy(self, one: Version, other: Version) -> bool:
        """Whether their versions alone show that two files hold the same."""

    async def make_folders(self, path: str) -> None: ...

    async def remove(self, path: str, version: Version | None = None) -> bool:
        """A backend that copies leaves a file that isn't this version, and then says False."""

    async def remove_folder(self, path: str, *, with_all: bool) -> None: ...

    async def space(self, path: str) -> Space: ...

    async def close(self) -> None: ...


async def digest_of(backend: Backend, path: str, version: Version, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    async with aclosing(backend.read(path, version)) as blocks:
        async for block in blocks:
            digest.update(block)
    return digest.hexdigest()
