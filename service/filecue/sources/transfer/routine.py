"""The one routine that carries a file from any kind of place to any other: resume, stream, verify and publish."""

import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple, Protocol

from filecue.rules.digests import Digest
from filecue.sources.remote.backend import CannotResume, Changed

# Yields a file from an offset to its end, and raises as `Backend.read` does.
Reader = Callable[[int], AsyncGenerator[bytes, None]]

# A resumed transfer reads so many bytes again. If they differ, the file is another one with the same size and time.
OVERLAP = 16 * 1024


class Held(NamedTuple):
    """What a target holds from an earlier try."""

    size: int = 0
    # Its last bytes, up to `OVERLAP`.
    tail: bytes = b""


class Copy(NamedTuple):
    """A file as it has really been sent, whatever its place had stated."""

    size: int
    sha256: str


class Target(Protocol):
    """Where a transfer writes. Nobody can take it for the whole file until it has been published."""

    async def resume(self, digest: Digest) -> Held:
        """Feed what it holds from an earlier try into the digest, and prepare to append to that."""

    async def start_over(self) -> None:
        """Forget all that it holds."""

    async def append(self, block: bytes) -> None: ...

    async def suspend(self) -> None:
        """Keep what it holds for a later try, also across a restart."""

    async def publish(self, copy: Copy) -> None:
        """Record durably that it is whole."""


async def transfer(read: Reader, target: Target, expected_sha256: str | None = None) -> Copy:
    """Bring the rest of a file to the target. Raises Changed, Denied or Unreachable, or what the target raises."""
    digest = hashlib.sha256()
    held = await target.resume(digest)
    try:
        try:
            return await _carry(read, target, held, digest, expected_sha256)
        except CannotResume:
            if not held.size:
                raise
        await target.start_over()
        return await _carry(read, target, Held(), hashlib.sha256(), expected_sha256)
    except Changed:
        await target.start_over()
        raise
    finally:
        await target.suspend()


async def _carry(read: Reader, target: Target, held: Held, digest: Digest, expected_sha256: str | None) -> Copy:
    size, to_compare = held
    async with aclosing(read(size - len(to_compare))) as blocks:
        async for block in blocks:
            if not block:
                # That is the end. A mailbox may remove the file once it is closed, so the copy is published first.
                break
            again, new = block[: len(to_compare)], block[len(to_compare) :]
            if not to_compare.startswith(again):
                raise CannotResume("its bytes are not those that were read before")
            to_compare = to_compare[len(again) :]
            if new:
                digest.update(new)
                await target.append(new)
                size += len(new)
        if to_compare:
            raise CannotResume("it is shorter than what was read before")
        copy = Copy(size, digest.hexdigest())
        if expected_sha256 not in (None, copy.sha256):
            raise Changed("its content is not what it was")
        await target.publish(copy)
        # This lets the reader close the file.
        await anext(blocks, None)
    return copy
