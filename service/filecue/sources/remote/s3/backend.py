"""The objects of a bucket. An ETag says that one has changed, and nothing about its content."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from urllib.parse import quote, unquote

import obstore

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Denied, Folder, digest_of
from filecue.sources.remote.s3.client import SECOND, Client, Head, RefusalError, version_of
from filecue.sources.remote.s3.copying import Copier, can_add
from filecue.sources.remote.s3.listing import Lister

# In the metadata of a marked copy: the bucket and the private key that it was made from.
_MARK = "filecue-from"
# How stores say that a deletion can't have a condition.
_NO_CONDITIONS = (400, 403, 405, 501)


def _key(path: str) -> str:
    return path.strip("/")


def _same_tag(one: Version, other: Version) -> bool:
    return (one.size, one.mtime % SECOND) == (other.size, other.mtime % SECOND)


class S3:
    renames = has_folders = False

    def __init__(self, url: Url, settings: Settings) -> None:
        self._client = Client(url.server, settings)
        self._lister = Lister(self._client)
        self._copier = Copier(self._client)

    def vet(self) -> None:
        self._client.store  # noqa: B018

    async def list_folder(self, path: str) -> Folder:
        return await self._lister.list_folder(_key(path))

    async def list_tree(self, path: str) -> dict[str, Folder]:
        return await self._lister.list_tree(_key(path))

    async def confirm(self, path: str) -> None:
        async with self._client.call(of_root=True):
            # A listing that has nothing to list.
            await obstore.list_with_delimiter_async(self._client.store, names.join(_key(path), names.PRIVATE_PREFIX))

    async def identity(self, path: str) -> str:
        return "remote"

    async def version(self, path: str) -> Version | None:
        return await self._client.version(_key(path))

    async def inspect(self, path: str) -> Sight:
        """A marked copy is being written for as long as its original exists: taken away, it would be made again."""
        found = await self._client.head(_key(path))
        if not found:
            return Sight()
        sight, origin = Sight(version_of(found.meta)), self._origin(found)
        if names.split(origin)[1].startswith(names.PRIVATE_PREFIX):
            with suppress(Denied):
                if await self.exists(origin):
                    cause = f"the move that brings it has not ended: s3://{self._client.bucket}/{origin} is still there"
                    return sight._replace(writing=True, unfinished=cause)
        return sight

    async def exists(self, path: str) -> bool:
        return await self.version(path) is not None

    def read(self, path: str, version: Version, offset: int = 0) -> AsyncGenerator[bytes, None]:
        return self._client.read(_key(path), version, offset)

    async def take(self, path: str, private: str, version: Version) -> None:
        await self._copier.copy(_key(path), _key(private), version.size)
        copy = await self._find_copy(private)
        if copy.size != version.size or not await self.remove(path, version):
            await self.remove(private)
            raise Denied("it changed as it was being copied")

    async def publish(self, private: str, path: str, size: int, *, marked: bool = False) -> None:
        await self._copier.copy(_key(private), _key(path), size, self._mark(private) if marked else None)
        copy = await self._find_copy(path)
        if copy.size != size:
            raise Denied(f"its copy at {_key(path)} has {copy.size:,} bytes instead of {size:,}")
        await self.remove(private)

    async def _find_copy(self, path: str) -> Version:
        """Return the version of a copy that has just been made. A copy can fail after the store has answered 200."""
        version = await self.version(path)
        if version is None:
            raise Denied(f"the store has not made the copy {_key(path)}, although it reported no error status")
        return version

    async def is_spare(self, private: str, path: str, given: Version) -> bool:
        ours, present = await self.version(private), await self.version(path)
        # A copy of the given version stays, even if the next one is like it.
        if not (ours and present) or present == given or _same_tag(ours, given):
            return False
        age = await self._age_of_twin(private, path)
        return age is not None and (age > 0 or (age == 0 and _same_tag(ours, present)))

    async def is_published(self, private: str, path: str, *, marked: bool) -> bool:
        if marked:
            original, found = await self._client.head(_key(private)), await self._client.head(_key(path))
            if original and can_add(original, self._mark(private)):
                return found is not None and self._origin(found) == _key(private)
        age = await self._age_of_twin(private, path)
        # An earlier object with that content is older.
        return age is not None and age <= 0

    async def is_back(self, private: str, path: str, given: Version) -> bool:
        return await self.version(path) == given or await self._age_of_twin(private, path) is not None

    async def make_folders(self, path: str) -> None:
        pass

    async def remove(self, path: str, version: Version | None = None) -> bool:
        client, key, tag = self._client, _key(path), None
        if version:
            found = await client.head(key)
            if not (found and version_of(found.meta) == version):
                return not found
            tag = found.meta["e_tag"]
        async with client.call():
            if tag:
                try:
                    await client.send("DELETE", key, headers={"If-Match": tag})
                    return True
                except RefusalError as refusal:
                    if refusal.status in (404, 409, 412):
                        return refusal.status == 404
                    if refusal.status not in _NO_CONDITIONS:
                        raise
            await obstore.delete_async(client.store, key)
        return True

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        pass

    async def space(self, path: str) -> Space:
        raise Unreachable("a bucket has no size")

    async def close(self) -> None:
        await self._client.close()

    def _mark(self, private: str) -> dict[str, str]:
        return {_MARK: quote(f"{self._client.bucket}/{_key(private)}")}

    def _origin(self, found: Head) -> str:
        """Replication copies a mark along, and by default leaves the replica of its original for ever."""
        bucket, _, key = unquote(found.attributes.get(_MARK, "")).partition("/")
        return key if bucket == self._client.bucket else ""

    async def _age_of_twin(self, path: str, other: str) -> int | None:
        """By how many seconds the other is older, if it holds the same."""
        ours, theirs = await self.version(path), await self.version(other)
        if not (ours and theirs and ours.size == theirs.size):
            return None
        # A copy gets a new ETag under SSE-KMS, and if it or its original was written in parts.
        if _same_tag(ours, theirs) or await digest_of(self, path, ours) == await digest_of(self, other, theirs):
            return ours.mtime // SECOND - theirs.mtime // SECOND
        return None
