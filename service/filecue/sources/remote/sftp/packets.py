"""Reading a folder in version 3 of the protocol, with the answers decoded here.

The client's own `scandir` is several times slower, and waits for a hung server when it is cancelled.
"""

import asyncio
import os
import stat
import struct
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from typing import Any

import asyncssh
from asyncssh.packet import SSHPacket

from filecue.rules.values import Version
from filecue.sources.remote.backend import Denied, Folder

_CLOSE, _READDIR, _STATUS, _NAMES, _END = 4, 12, 101, 104, 1
_NUMBER = struct.Struct(">I")
# Flags, size, owner and group, mode, atime, mtime: what nearly every server sends.
_USUAL = struct.Struct(">IQ8xI4xI")
_USUAL_FLAGS = 0xF


async def answers(client: asyncssh.SFTPClient, path: bytes) -> AsyncGenerator[bytes, None]:
    """The NAME packets of a folder."""
    requests: Any = client._handler
    handle = await requests.opendir(path)
    answer = _request(requests, _READDIR, handle)
    try:
        while (reply := await answer)[0] == _NAMES:
            # The server reads on while this part is taken in.
            answer = _request(requests, _READDIR, handle)
            await asyncio.sleep(0)
            yield reply[1].get_remaining_payload()
    finally:
        answer.cancel()
        with suppress(asyncssh.Error, OSError):
            _request(requests, _CLOSE, handle).cancel()
    if (status := reply[1].get_uint32() if reply[0] == _STATUS else None) != _END:
        raise Denied(f"the server broke off its listing, with status {status}")


def _request(requests: Any, kind: int, handle: bytes) -> "asyncio.Future[tuple[int, Any]]":
    """The answer's kind and its packet, which the client leaves undecoded."""
    answer: asyncio.Future[tuple[int, Any]] = asyncio.get_running_loop().create_future()
    answer.add_done_callback(lambda done: done.cancelled() or done.exception())
    requests._send_request(kind, [_NUMBER.pack(len(handle)) + handle], answer)
    return answer


def add_names(folder: Folder, data: bytes) -> None:
    """Raises struct.error if the packet is cut short."""
    number, usual, files = _NUMBER.unpack_from, _USUAL.unpack_from, folder.files
    at, last_usual = 4, len(data) - _USUAL.size
    for _ in range(number(data)[0]):
        end = at + 4 + number(data, at)[0]
        name = os.fsdecode(data[at + 4 : end])
        # Past the line that `ls -l` would print.
        at = end + 4 + number(data, end)[0]
        flags, size, mode, mtime = usual(data, at) if at <= last_usual else (0, 0, 0, 0)
        if flags == _USUAL_FLAGS:
            at += _USUAL.size
        else:
            at, size, mode, mtime = _any_attributes(data, at)
        # A server can say anything.
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            continue
        if stat.S_ISREG(mode & 0xFFFF):
            files[name] = Version(size, mtime * 10**9, 0)
        elif stat.S_ISDIR(mode & 0xFFFF):
            folder.subfolders.add(name)


def lines_of(name: bytes, data: bytes) -> Iterator[bytes]:
    """What `ls -l` would print for that name, if the packet has it."""
    packet = SSHPacket(data)
    for _ in range(packet.get_uint32()):
        listed, line = packet.get_string(), packet.get_string()
        asyncssh.SFTPAttrs.decode(packet, 3)
        if listed == name:
            yield line


def _any_attributes(data: bytes, at: int) -> tuple[int, int, int, int]:
    """Where they end, and the size, mode and mtime."""

    def take(length: int) -> int:
        nonlocal at
        at += length
        if at > len(data):
            raise struct.error
        return int.from_bytes(data[at - length : at])

    flags = take(4)
    size, _owners, mode, times = (take(length) if flags & 1 << bit else 0 for bit, length in enumerate((8, 8, 4, 8)))
    # Extensions are pairs of strings.
    for _ in range(2 * take(4) if flags >> 31 else 0):
        take(take(4))
    return at, size, mode, times & 0xFFFFFFFF
