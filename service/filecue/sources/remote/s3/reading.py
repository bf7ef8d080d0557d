"""Reading one version of an object from an offset, as the bytes that are stored."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from filecue.rules.values import Version
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Changed, Denied
from filecue.sources.remote.s3 import keys
from filecue.sources.remote.s3.client import Client, Download
from filecue.sources.remote.s3.errors import NoAnswerError, RefusalError
from filecue.sources.remote.s3.facts import Facts, facts_in, is_unpacked, start_of
from filecue.sources.remote.s3.objects import Objects
from filecue.sources.remote.s3.traits import Trait

_CHANGED = "it has changed"
_REMEMBERED = 1000


class Reader:
    """Some stores unpack a gzipped object unless gzip is accepted, and others pack a plain one if it is.

    So gzip is accepted only for an object that has turned out to need it.
    """

    def __init__(self, client: Client, objects: Objects) -> None:
        self._client = client
        self._objects = objects
        # The keys that came unpacked, with nothing to show that before their end.
        self._packed: set[str] = set()

    async def read(self, key: str, version: Version, offset: int) -> AsyncGenerator[bytes, None]:
        """Yield the bytes from the offset on, as they arrive. Raises Changed, Denied or Unreachable."""
        is_done = offset > 0 and offset >= version.size
        if is_done or keys.has_odd_part(key):
            await self._check_version(key, version)
        if is_done:
            return
        for accepts_gzip in (True,) if key in self._packed else (False, True):
            async with self._download(key, version, offset, accepts_gzip=accepts_gzip) as download:
                facts = facts_in(download.headers)
                if facts.version != version:
                    await self._check_version(key, version, facts)
                if is_unpacked(download.headers) or facts.size not in (None, version.size):
                    continue
                async with aclosing(self._blocks(download, key, version.size, offset)) as blocks:
                    async for block in blocks:
                        yield block
                return
        raise Denied(f"the store sends something other than the {version.size:,} bytes that it lists")

    @asynccontextmanager
    async def _download(
        self, key: str, version: Version, offset: int, *, accepts_gzip: bool
    ) -> AsyncIterator[Download]:
        headers = {"accept-encoding": "gzip" if accepts_gzip else "identity"}
        if offset:
            headers["range"] = f"bytes={offset}-"
        async with self._client.about(key):
            try:
                async with self._client.download(key, headers) as download:
                    yield download
            except RefusalError as refusal:
                if not refusal.is_of_store:
                    await self._check_version(key, version)
                raise

    async def _check_version(self, key: str, version: Version, sent: Facts | None = None) -> None:
        """Raise Changed unless the object has this version now, and is the one that a GET has begun to send."""
        found = await self._objects.find(key)
        if found is None or version not in (found.version, found.listed, found.version_by_head):
            raise Changed(_CHANGED)
        if sent is None:
            return
        # Another size is no change, but trouble with this key.
        is_same = (
            sent.tag == found.facts.tag
            if sent.tag and found.facts.tag
            else found.facts.may_be(sent._replace(size=None))
        )
        if not is_same:
            raise Changed(_CHANGED)

    async def _blocks(self, download: Download, key: str, size: int, offset: int) -> AsyncGenerator[bytes, None]:
        position = start_of(download.headers) if download.status == 206 else 0
        if position is None or position > offset:
            raise Denied("the store sends another part of it than was asked for")
        if position < offset:
            self._client.traits.learn(Trait.IGNORES_RANGE)
        # The last block waits for the end of the answer, so that no caller takes the start of a longer one for whole.
        last = b""
        try:
            while position <= size and (block := await download.next_block()):
                wanted = block[max(offset - position, 0) :]
                position += len(block)
                if position >= size:
                    last = wanted
                elif wanted:
                    yield wanted
        except NoAnswerError as failure:
            raise Unreachable(str(failure)) from None
        if position != size:
            raise self._wrong_length(download, key, position, size)
        if last:
            yield last

    def _wrong_length(self, download: Download, key: str, sent: int, size: int) -> Exception:
        is_whole = "chunked" in download.headers.get("transfer-encoding", "") and download.status != 206
        if sent < size and not is_whole:
            return Unreachable(f"the download ended after {sent:,} of {size:,} bytes")
        if len(self._packed) >= _REMEMBERED:
            self._packed.clear()
        # The next try asks the other way.
        self._packed ^= {key}
        return Changed(f"the store has sent {'more' if sent > size else 'less'} than the {size:,} bytes that it lists")
