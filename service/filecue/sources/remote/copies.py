"""Copying a file or folder into its target on a server, where a rename can't take it there.

The copy is made under a private name. Two empty files beside it record how far it has got, for after a crash.
"""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from enum import Enum, auto

from filecue.rules.values import Version
from filecue.sources.remote.backend import Changed, Denied, Refused, RenamingBackend, digest_of, together


class Stage(Enum):
    NONE = auto()
    PARTIAL = auto()
    # It has been read back, so the original can go.
    WHOLE = auto()
    # Part of it may be under its final name.
    PUBLISHING = auto()
    PUBLISHED = auto()


class Copy:
    def __init__(self, backend: RenamingBackend, stem: str, *, is_folder: bool) -> None:
        """`stem` is the path with which its private names begin."""
        self._backend = backend
        self._is_folder = is_folder
        self._path = f"{stem}.copy"
        self._partial_mark = f"{stem}.partial"
        self._publishing_mark = f"{stem}.publishing"
        self.bytes_written = 0

    async def stage(self) -> Stage:
        paths = self._path, self._partial_mark, self._publishing_mark
        exists, is_partial, is_publishing = await together(map(self._backend.exists, paths))
        if is_partial:
            return Stage.PARTIAL
        if is_publishing:
            return Stage.PUBLISHING if exists else Stage.PUBLISHED
        return Stage.WHOLE if exists else Stage.NONE

    async def make(self, original: str, version: Version | None = None) -> None:
        """Copy the original, which must have this version if one is given. Raises Refused, and then leaves nothing."""
        try:
            await self.discard()
            await self._backend.create(self._partial_mark)
            if self._is_folder:
                await self._copy_folder(original, self._path)
            else:
                await self._copy_file(original, self._path, version)
        except Denied as error:
            with suppress(Denied):
                await self.discard()
            raise Refused(str(error)) from None
        await self._backend.remove(self._partial_mark)

    async def publish(self, destination: str) -> None:
        """Give the whole copy this free name. Where a rename is refused, it is copied once more."""
        backend = self._backend
        await backend.create(self._publishing_mark)
        try:
            await backend.rename(self._path, destination)
            return
        except Refused:
            if self._is_folder or await backend.exists(destination):
                await backend.remove(self._publishing_mark)
                raise
        try:
            await self._copy_file(self._path, destination)
        except Denied as error:
            await self.take_back(destination, is_ours=not isinstance(error, Refused))
            raise Refused(str(error)) from None
        await backend.remove(self._path)

    async def take_back(self, destination: str, *, is_ours: bool = False) -> None:
        """Remove what an unfinished `publish` has written there, and nothing that someone else has."""
        if await self._backend.version(destination) and (is_ours or await self.starts_with(destination)):
            await self._backend.remove(destination)
        await self._backend.remove(self._publishing_mark)

    async def starts_with(self, other: str) -> bool:
        """Say whether another file holds the first bytes of the copy, or all of them."""
        theirs, ours = await self._backend.version(other), await self._backend.version(self._path)
        if not (theirs and ours):
            return False
        their_digest, our_digest, length = hashlib.sha256(), hashlib.sha256(), 0
        async with aclosing(self._backend.read(other, theirs)) as blocks:
            async for block in blocks:
                their_digest.update(block)
                length += len(block)
        async with aclosing(self._backend.read(self._path, ours)) as blocks:
            while length and (more := await anext(blocks, b"")):
                our_digest.update(more[:length])
                length = max(length - len(more), 0)
        return their_digest.digest() == our_digest.digest()

    async def discard(self) -> None:
        """Remove all that has a private name, in an order that never shows a stage which it hasn't reached."""
        backend, stage = self._backend, await self.stage()
        if stage in (Stage.PUBLISHING, Stage.PUBLISHED):
            await backend.remove(self._publishing_mark)
        is_marked = stage is Stage.PARTIAL
        if stage is not Stage.NONE and await backend.exists(self._path):
            if self._is_folder:
                if not is_marked:
                    await backend.create(self._partial_mark)
                    is_marked = True
                await backend.remove_folder(self._path, with_all=True)
            else:
                await backend.remove(self._path)
        if is_marked:
            await backend.remove(self._partial_mark)

    async def _copy_folder(self, original: str, copy: str) -> None:
        backend = self._backend
        folder = await backend.list_folder(original)
        if folder is None:
            raise Changed("it changed as it was being copied")
        for name in await backend.names_in(original) - folder.files.keys() - folder.subfolders:
            raise Denied(f"{name} in it is no plain file, and can't be copied; remove that")
        await backend.make_folders(copy)
        for name, version in folder.files.items():
            await self._copy_file(f"{original}/{name}", f"{copy}/{name}", version)
        for name in folder.subfolders:
            await self._copy_folder(f"{original}/{name}", f"{copy}/{name}")

    async def _copy_file(self, original: str, copy: str, version: Version | None = None) -> None:
        backend, digest, written_before = self._backend, hashlib.sha256(), self.bytes_written
        wanted = version or await backend.version(original)
        if wanted is None:
            raise Changed("it changed as it was being copied")

        async def measured() -> AsyncGenerator[bytes, None]:
            async with aclosing(backend.read(original, wanted)) as blocks:
                async for block in blocks:
                    digest.update(block)
                    self.bytes_written += len(block)
                    yield block

        async with aclosing(measured()) as blocks:
            await backend.create(copy, blocks, like=original)
        made = await backend.version(copy)
        if made is None:
            raise Denied("its copy is missing, although the server reported no error")
        # A server that has removed the original as it was read would do the same to the copy.
        if await backend.exists(original):
            is_whole = await digest_of(backend, copy, made) == digest.hexdigest()
        else:
            is_whole = not made.has_size or made.size in (wanted.size, self.bytes_written - written_before)
        if not is_whole:
            raise Denied("its copy doesn't hold the bytes that were sent")
