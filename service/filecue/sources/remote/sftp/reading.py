"""Reading one file to its real end, with requests sent ahead, and checking that it is the wanted version."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from enum import Enum, auto
from typing import NamedTuple

from filecue.rules.values import Version
from filecue.sources.remote.backend import CannotResume, Changed, Denied, Refused
from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.connection import Connection
from filecue.sources.remote.sftp.handles import Handle
from filecue.sources.remote.sftp.looking import Looker, version_of
from filecue.sources.remote.sftp.pacing import LARGE_READ, LARGEST_BLOCK, SMALLEST_BLOCK
from filecue.sources.remote.sftp.packets import Answer, Kind, Reply, Request, Status, StatusError
from filecue.sources.remote.sftp.traits import Trait

_FOR_READING = packets.number(0x1) + packets.attributes()
_LIMITS = b"limits@openssh.com"
_LARGEST_YIELD = 1024**2
# A prime, so that the records of a file hardly repeat in step with it.
_PROBE_LENGTH = 1021
_PAST_ANY_END = 2**42
_FROM_THE_START = "the server sends a file only from its start"


class _Seeking(Enum):
    WORKS = auto()
    REFUSED = auto()
    # Each read goes on where the last one ended.
    IGNORED = auto()


class _Read(NamedTuple):
    offset: int
    length: int
    answer: asyncio.Future[Answer]


async def read_file(
    connection: Connection, looker: Looker, path: str, version: Version, offset: int
) -> AsyncGenerator[bytes, None]:
    """See `Backend.read`."""
    if offset and not version.has_mtime:
        raise CannotResume("the server states no time, so the rest might be that of another delivery")
    try:
        file = await connection.open(Request.OPEN, packets.path(path), _FOR_READING)
    except StatusError as refusal:
        # A server that has more than it states would have sent one byte more by now.
        if offset and offset == version.size and await looker.stat(path) is None:
            return
        raise Refused(f"the server doesn't open it: {refusal}") from None
    reader = _Reader(connection, file, version, offset)
    try:
        checked_up_to = version.size
        with connection.pacing.transfer():
            async with aclosing(reader.blocks()) as blocks:
                async for block in blocks:
                    if reader.position > checked_up_to:
                        # A file that is growing is not followed for long.
                        await _check_version(connection, looker, file, path, version)
                        checked_up_to = 2 * reader.position + _LARGEST_YIELD
                    yield block
        await _check_version(connection, looker, file, path, version)
        if reader.position < version.size:
            raise Denied(f"the server sends only {reader.position:,} of the {version.size:,} bytes that it states")
        yield b""
    except BaseException:
        if reader.may_have_reached_the_end:
            # Closing it would tell a mailbox that the file has been delivered.
            file.abandon()
        else:
            file.close()
        raise
    if version.has_size and reader.position > max(version.size, offset):
        connection.traits.learn(Trait.SMALL_SIZES)
    await file.close_quietly()


async def _check_version(connection: Connection, looker: Looker, file: Handle, path: str, version: Version) -> None:
    """Raise Changed if an open file is known to be another version.

    Some servers refuse to describe an open file, or describe it otherwise than its path. Then the path decides.
    """
    if Trait.NO_FSTAT not in connection.traits:
        try:
            stated = packets.decode_attributes((await file.send(Request.FSTAT)).expect(Reply.ATTRS))
            if version_of(stated._replace(kind=Kind.FILE)) == version:
                return
        except Denied:
            connection.traits.learn(Trait.NO_FSTAT)
    present = version_of(await looker.attributes(path))
    if present is None:
        connection.traits.learn(Trait.READ_ONCE)
    elif not present.looks_like(version):
        raise Changed("it changed as it was being read")


class _Reader:
    """Gives the bytes of an open file in their order, whatever part of each request the server answers."""

    def __init__(self, connection: Connection, file: Handle, version: Version, offset: int) -> None:
        self._pacing = connection.pacing
        self._traits = connection.traits
        self._file = file
        self._stated_size = version.size
        self._has_size = version.has_size
        # The offsets of the next byte to be given, and of the next to be asked for.
        self.position = self._asked = offset
        self._under_way: deque[_Read] = deque()
        self._largest_block = LARGE_READ if file.owner.session.offers(_LIMITS) else LARGEST_BLOCK
        self._has_been_refused = False
        self._reads_ahead = Trait.NO_READ_AHEAD not in self._traits
        self._seeking: _Seeking | None = None
        self.may_have_reached_the_end = False

    async def blocks(self) -> AsyncGenerator[bytes, None]:
        try:
            if self.position:
                await self._check_resuming()
            while True:
                self._ask_ahead()
                block = await self._next()
                if block is None:
                    return
                parts, size = [block], len(block)
                while size < _LARGEST_YIELD and self._has_whole_answer():
                    parts.append(await self._next() or b"")
                    size += len(parts[-1])
                if size:
                    if self._under_way:
                        # The link stays busy while the caller takes this in.
                        self._ask_ahead()
                    yield b"".join(parts)
        finally:
            for read in self._under_way:
                read.answer.cancel()

    async def _check_resuming(self) -> None:
        self._seeking, _ = await self._try_seeking(self.position - 1)
        if self._seeking is not _Seeking.WORKS:
            self._traits.learn(Trait.NO_SEEK)
            raise CannotResume(_FROM_THE_START)

    def _ask_ahead(self) -> None:
        """Send the requests that this transfer's share allows.

        A mailbox may drop a file at the request that meets its end. So that one waits until all else has been taken.
        """
        block, most = self._pacing.share(self._largest_block)
        if not self._reads_ahead:
            most = 1
        if self._asked >= self._stated_size:
            # The end can come at any moment, so trust in more grows only with what has come past the stated one.
            most = min(most, 1 + max(self.position - self._stated_size, 0) // block)
        while len(self._under_way) < most:
            left, length = self._stated_size - self._asked, block
            if 0 < left < block:
                # One byte more shows whether the stated size is too small.
                length = left if self._has_been_refused else left + 1
            elif left == block:
                length = block // 2
            elif left == 0 and self._has_size:
                length = min(block, SMALLEST_BLOCK)
            self._under_way.append(self._ask(self._asked, length))
            self._asked += length
            if 0 < left < block:
                return

    def _ask(self, offset: int, length: int) -> _Read:
        if offset + length >= self._stated_size:
            self.may_have_reached_the_end = True
        return _Read(offset, length, self._file.send(Request.READ, offset.to_bytes(8), packets.number(length)))

    def _has_whole_answer(self) -> bool:
        """Say whether the next block has arrived, with all that was asked for."""
        if not self._under_way:
            return False
        _, length, answer = self._under_way[0]
        if not answer.done() or answer.exception():
            return False
        return answer.result().kind == Reply.DATA and len(answer.result().body) == 4 + length

    async def _next(self) -> bytes | None:
        """Return the next bytes, which are none if a request has to be repeated. Return None at the end."""
        read = self._under_way.popleft()
        try:
            data = await _data_of(read)
        except StatusError as refusal:
            if self._has_size and self.position == self._stated_size and refusal.code == Status.FAILURE:
                # Some servers have no other way to say that a file has ended.
                return None
            self._ask_for_less(read, refusal)
            data = b""
        else:
            if not data:
                return None
        self._pacing.note(len(data))
        if len(data) < read.length:
            data += await self._close_gap(read.offset + len(data), read.length - len(data))
        self.position += len(data)
        if not self._under_way:
            self._asked = self.position
        return data

    def _ask_for_less(self, read: _Read, refusal: StatusError) -> None:
        """Try fewer requests at once after a refusal, and then smaller ones. Raise Denied if neither is left."""
        if self._reads_ahead and self._under_way:
            self._reads_ahead = False
        elif read.length > SMALLEST_BLOCK:
            self._largest_block = read.length // 2
            self._reads_ahead = Trait.NO_READ_AHEAD not in self._traits
        elif self._has_been_refused:
            raise Denied(f"the server refuses to send it from byte {self.position:,} on: {refusal}") from None
        self._has_been_refused = True

    async def _close_gap(self, offset: int, length: int) -> bytes:
        """Deal with the requests that were sent after one that wasn't answered in full.

        Return their bytes if those follow at once, as they do from a server that ignores offsets.
        """
        if self._seeking is not _Seeking.WORKS:
            later = [(read.offset, await _data_or_none(read)) for read in self._under_way]
            sent = [(at, data) for at, data in later if data]
            if not sent:
                self._under_way.clear()
                return b""
            self._seeking, probed = await self._try_seeking(sent[0][0])
            if self._seeking is not _Seeking.WORKS:
                self._traits.learn(Trait.NO_READ_AHEAD)
                if self._seeking is _Seeking.REFUSED:
                    raise CannotResume(_FROM_THE_START)
                self._under_way.clear()
                self._reads_ahead = False
                return b"".join(data for _, data in sent) + probed
        if self._under_way:
            starts = range(offset, offset + length, self._largest_block)
            again = [self._ask(at, min(self._largest_block, offset + length - at)) for at in starts]
            self._under_way.extendleft(reversed(again))
        return b""

    async def _try_seeking(self, offset: int) -> tuple[_Seeking, bytes]:
        """Find out whether the server heeds offsets. Also return all bytes that it has sent for that, in order."""
        answers = await self._probe(offset, 0, offset, offset)
        if answers is None:
            return _Seeking.REFUSED, b""
        here, start, *again = answers
        if not all(_agree(here, each) for each in again):
            return _Seeking.IGNORED, b"".join(answers)
        if not _agree(here, start):
            return _Seeking.WORKS, b""
        # The file is the same in both places, so only its end can tell.
        more = await self._probe(_PAST_ANY_END, 0)
        if more is None:
            return _Seeking.REFUSED, b""
        past_the_end, start = more
        return _Seeking.WORKS if start and not past_the_end else _Seeking.IGNORED, b"".join(answers + more)

    async def _probe(self, *offsets: int) -> list[bytes] | None:
        """Read a little at each offset. Return None if the server refuses one."""
        reads = [self._ask(offset, _PROBE_LENGTH) for offset in offsets]
        try:
            return [await _data_of(read) for read in reads]
        except StatusError:
            return None


async def _data_of(read: _Read) -> bytes:
    """Return the bytes that a request has brought, which are none at the end of the file."""
    answer = await read.answer
    data = b"" if answer.is_end else packets.first_string(answer.expect(Reply.DATA))
    if len(data) > read.length:
        raise Denied(packets.NONSENSE)
    return data


async def _data_or_none(read: _Read) -> bytes | None:
    try:
        return await _data_of(read)
    except StatusError:
        return None


def _agree(one: bytes, other: bytes) -> bool:
    """Say whether two reads can be of the same place. Either may be short."""
    return bool(one) == bool(other) and (one.startswith(other) or other.startswith(one))
