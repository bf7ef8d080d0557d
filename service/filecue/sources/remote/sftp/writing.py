"""Writing a new file to a server."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable

from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.connection import Connection
from filecue.sources.remote.sftp.handles import Handle
from filecue.sources.remote.sftp.packets import Answer, Reply, Request

# Write, create, and fail if it exists.
_FOR_A_NEW_FILE = packets.number(0x02 | 0x08 | 0x20)


async def create_file(
    connection: Connection, path: str, blocks: AsyncIterable[bytes] | None = None, permissions: int | None = None
) -> None:
    """Make a file whose name is free. It is open before the first block is asked for."""
    attributes = packets.attributes(permissions=permissions)
    file = await connection.open(Request.OPEN, packets.path(path), _FOR_A_NEW_FILE, attributes)
    try:
        if blocks:
            with connection.pacing.transfer():
                await _write(connection, file, blocks)
    except BaseException:
        file.close()
        raise
    # A server over object storage stores the file only now.
    (await asyncio.shield(file.close())).expect(Reply.STATUS)


async def _write(connection: Connection, file: Handle, blocks: AsyncIterable[bytes]) -> None:
    under_way: deque[tuple[asyncio.Future[Answer], int]] = deque()

    async def await_oldest() -> None:
        answer, size = under_way.popleft()
        (await answer).expect(Reply.STATUS)
        connection.pacing.note(size)

    offset = 0
    async for block in blocks:
        rest = memoryview(block)
        while rest:
            size, most = connection.pacing.share()
            while len(under_way) >= most:
                await await_oldest()
            part, rest = bytes(rest[:size]), rest[size:]
            under_way.append((file.send(Request.WRITE, offset.to_bytes(8), packets.string(part)), len(part)))
            offset += len(part)
    while under_way:
        await await_oldest()
