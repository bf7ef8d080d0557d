"""The objects of a bucket, as files. An ETag says that one has changed, and nothing about its content."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import unquote

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.rules import names
from filecue.rules.places import Url
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Space, Unreachable
from filecue.sources.remote.backend import Changed, Denied, Folder
from filecue.sources.remote.s3 import advice, metadata
from filecue.sources.remote.s3.client import Client
from filecue.sources.remote.s3.comparing import Comparer
from filecue.sources.remote.s3.copying import Copier
from filecue.sources.remote.s3.facts import SECOND
from filecue.sources.remote.s3.keys import key_of, prefix_of
from filecue.sources.remote.s3.listing import Lister
from filecue.sources.remote.s3.objects import Found, Objects
from filecue.sources.remote.s3.pages import pages_of
from filecue.sources.remote.s3.reading import Reader
from filecue.sources.remote.s3.signing import encode_path

# In the metadata of a marked copy: the bucket and the private key that it was made from.
_MARK = "filecue-from"


def _same_tag(one: Version, other: Version) -> bool:
    """Say whether both versions have the same size and ETag. Without an ETag, that can't be known."""
    return one.size == other.size and one.mtime % SECOND == other.mtime % SECOND != 0


class S3:
    renames = has_folders = may_give_files_once = False

    def __init__(self, url: Url, settings: Settings) -> None:
        self._client = Client(url.server, settings)
        self._objects = Objects(self._client)
        self._lister = Lister(self._client, self._objects)
        self._reader = Reader(self._client, self._objects)
        self._comparer = Comparer(self._reader)
        self._copier = Copier(self._client, self._objects, self._reader, self._comparer)

    def vet(self) -> None:
        self._client.vet()

    async def abilities(self, path: str) -> list[str]:
        return await advice.abilities(self._client, self._objects, prefix_of(path))

    async def doubts(self, path: str) -> list[str]:
        return await advice.doubts(self._client, prefix_of(path))

    def real_path(self, path: str) -> str:
        return key_of(path)

    async def list_folder(self, path: str) -> Folder:
        return (await self._lister.list_folders(prefix_of(path), deep=False))[""]

    async def list_tree(self, path: str) -> dict[str, Folder]:
        return await self._lister.list_folders(prefix_of(path), deep=True)

    async def confirm(self, path: str) -> None:
        # A listing that has nothing to list.
        prefix = f"{prefix_of(path)}{names.PRIVATE_PREFIX}/"
        try:
            async with aclosing(pages_of(self._client, prefix, deep=False)) as pages:
                await anext(pages)
        except Denied as error:
            raise Unreachable(str(error)) from None

    async def identity(self, path: str) -> str:
        return "remote"

    async def version(self, path: str) -> Version | None:
        found = await self._find(path)
        return found.version if found else None

    async def inspect(self, path: str) -> Sight:
        """A marked copy is being written for as long as its original exists: taken away, it would be made again."""
        found = await self._find(path)
        if not found:
            return Sight()
        sight, origin = Sight(found.version), self._origin(found)
        if found.version_by_head != found.version:
            sight = sight._replace(also_known_as=found.version_by_head)
        if names.split(origin)[1].startswith(names.PRIVATE_PREFIX):
            with suppress(Denied):
                if await self._objects.exists(origin):
                    cause = f"the move that brings it has not ended: s3://{self._client.bucket}/{origin} is still there"
                    return sight._replace(writing=True, unfinished=cause)
        return sight

    async def exists(self, path: str) -> bool:
        return await self._objects.exists(key_of(path))

    def read(self, path: str, version: Version, offset: int = 0) -> AsyncGenerator[bytes, None]:
        return self._reader.read(key_of(path), version, offset)

    async def take(self, path: str, private: str, version: Version) -> None:
        original = await self._find(path)
        if original is None or original.version != version:
            raise Changed("it changed before it could be copied")
        await self._copier.copy(original, key_of(private))
        if not await self.remove(path, version):
            await self.remove(private)
            raise Changed("it changed as it was being copied")

    async def publish(self, private: str, path: str, size: int, *, marked: bool = False) -> None:
        original = await self._find(private)
        if original is None:
            raise Denied("it is no longer there")
        if original.version.size != size:
            raise Denied(f"{original.key} has {original.version.size:,} bytes instead of {size:,}")
        await self._copier.copy(original, key_of(path), self._mark(private) if marked else None)
        await self.remove(private)

    async def is_spare(self, private: str, path: str, given: Version) -> bool:
        ours, present = await self._find(private), await self._find(path)
        # A copy of the given version stays, even if the next one is like it.
        if not (ours and present) or _same_tag(ours.version, given):
            return False
        if present.version == given:
            # The original is about to be deleted, and nobody has yet seen this copy whole.
            return not await self._comparer.hold_the_same(ours, present)
        age = await self._age_of_twin(ours, present)
        return age is not None and (age > 0 or (age == 0 and _same_tag(ours.version, present.version)))

    async def is_published(self, private: str, path: str, *, marked: bool) -> bool:
        ours, present = await self._find(private), await self._find(path)
        if not (ours and present):
            return False
        if marked and metadata.can_add(ours.headers, self._mark(private)):
            return self._origin(present) == ours.key and await self._comparer.hold_the_same(ours, present)
        age = await self._age_of_twin(ours, present)
        # An earlier object with that content is older.
        return age is not None and age <= 0

    async def is_back(self, private: str, path: str, given: Version) -> bool:
        ours, present = await self._find(private), await self._find(path)
        if present is None:
            return False
        return present.version == given or (ours is not None and await self._comparer.hold_the_same(ours, present))

    async def make_folders(self, path: str) -> None:
        pass

    async def remove(self, path: str, version: Version | None = None) -> bool:
        if version is None:
            await self._objects.delete(key_of(path))
            return True
        found = await self._find(path)
        return found is None or (found.version == version and await self._objects.delete_if_unchanged(found))

    async def remove_folder(self, path: str, *, with_all: bool) -> None:
        pass

    async def space(self, path: str) -> Space:
        raise Unreachable("a bucket has no size")

    async def close(self) -> None:
        await self._client.close()

    async def _find(self, path: str) -> Found | None:
        return await self._objects.find(key_of(path))

    def _mark(self, private: str) -> dict[str, str]:
        return {_MARK: encode_path(f"{self._client.bucket}/{key_of(private)}")}

    def _origin(self, found: Found) -> str:
        """Replication copies a mark along, and by default leaves the replica of its original for ever."""
        mark = unquote(found.headers.get(metadata.PREFIX + _MARK, ""), errors="surrogateescape")
        bucket, _, key = mark.partition("/")
        return key if bucket == self._client.bucket else ""

    async def _age_of_twin(self, ours: Found, other: Found) -> int | None:
        """Return by how many seconds the other is older, if it holds the same."""
        if not await self._comparer.hold_the_same(ours, other):
            return None
        return ours.version.mtime // SECOND - other.version.mtime // SECOND
