"""Whether two objects hold the same bytes."""

import hashlib
from contextlib import aclosing

from filecue.rules.values import Version
from filecue.sources.remote.s3.objects import Found
from filecue.sources.remote.s3.reading import Reader

_REMEMBERED = 1000


class Comparer:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # A deletion that keeps failing would otherwise cost two downloads at each try.
        self._equal: set[frozenset[tuple[str, Version]]] = set()

    async def is_whole_copy(self, original: Found, copy: Found, *, is_reported: bool) -> bool:
        """Check a new copy. It `is_reported` if it has the ETag that the store gave in its answer to the request."""
        # Reading both would cost much for the large objects that come in parts, and for every one under SSE-KMS.
        if is_reported and (_has_opaque_tag(original) or _has_opaque_tag(copy)):
            self._note_equal(original, copy)
        return await self.hold_the_same(original, copy)

    async def hold_the_same(self, one: Found, other: Found) -> bool:
        """Compare two objects by their sizes and ETags, and if only the ETags differ by their content."""
        if one.version.size != other.version.size:
            return False
        if (one.facts.tag and one.facts.tag == other.facts.tag) or _pair(one, other) in self._equal:
            return True
        if await self._digest(one) != await self._digest(other):
            return False
        self._note_equal(one, other)
        return True

    async def is_start_of(self, part: Found, whole: Found) -> bool:
        """Say whether an object holds the first bytes of a longer one, and nothing else."""
        size = part.version.size
        return size < whole.version.size and await self._digest(part) == await self._digest(whole, size)

    def _note_equal(self, one: Found, other: Found) -> None:
        if len(self._equal) >= _REMEMBERED:
            self._equal.clear()
        # Without an ETag, other bytes can have the same version.
        if one.facts.tag and other.facts.tag:
            self._equal.add(_pair(one, other))

    async def _digest(self, found: Found, length: int | None = None) -> bytes:
        """Hash the object, or so many of its first bytes."""
        digest = hashlib.sha256()
        async with aclosing(self._reader.read(found.key, found.version, 0)) as blocks:
            async for block in blocks:
                digest.update(block[:length])
                if length is not None:
                    length -= len(block)
                    if length <= 0:
                        break
        return digest.digest()


def _pair(one: Found, other: Found) -> frozenset[tuple[str, Version]]:
    return frozenset([(one.key, one.version), (other.key, other.version)])


def _has_opaque_tag(found: Found) -> bool:
    """Say whether the object is known to have an ETag that another with the same content doesn't share."""
    return "-" in found.facts.tag or "kms" in found.headers.get("x-amz-server-side-encryption", "")
