"""`statx` for many names. Much of what `os.stat` costs is for the objects in its answer, and this makes none."""

import ctypes
import os
import struct
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from operator import add, mul

from filecue.rules import names
from filecue.rules.values import Triple
from filecue.sources.local import syscalls
from filecue.sources.local.calls import Call

_statx = getattr(ctypes.CDLL(None), "statx", None)
_FLAGS = repeat(ctypes.c_int.from_param(0x100 | 0x800))  # AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT
_BASIC_STATS = repeat(ctypes.c_int.from_param(0x7FF))
# A `struct statx` in words of 8 bytes.
_WORDS = 32
# Those with its size, and the seconds and nanoseconds of its mtime and ctime.
_VERSION_WORDS = (5, 14, 15, 12, 13)
# Those with its inode, its device and its ctime.
_STAMP_WORDS = (4, 17, 12, 13)
_STAMP = struct.Struct("=QIIqI4x")
# Buffers that no thread is using, each with a pointer to every `struct statx` in it.
_spare_buffers: list[tuple["array[int]", list[object]]] = []
_MOST_SPARE = 2

AT_ONCE = 1024
VERSION_BYTES = 8 * len(_VERSION_WORDS)


def is_available() -> bool:
    return syscalls.LINUX and _statx is not None


def versions(call: Call, folder: int, paths: str, separator: str) -> bytes | None:
    """For `unpack`; None if any of them fails."""
    return _read(call, folder, names.to_bytes(paths).split(separator.encode()), _VERSION_WORDS)


def unpack(packed: bytes) -> Iterator[Triple]:
    words, halves, width = array("q", packed), array("I", packed), len(_VERSION_WORDS)

    def times(column: int) -> Iterator[int]:
        return map(add, map(mul, words[column::width], repeat(10**9)), halves[2 * column + 2 :: 2 * width])

    return zip(words[::width], times(1), times(3), strict=True)


def total_size(packed: bytes) -> int:
    return sum(array("q", packed)[:: len(_VERSION_WORDS)])


def stamps(call: Call, folder: int, paths: Sequence[str]) -> Iterator[int]:
    """What `stamp_of` gives for each; nothing if any of them fails."""
    packed = _read(call, folder, names.to_bytes("\0".join(paths)).split(b"\0"), _STAMP_WORDS)
    return map(hash, _STAMP.iter_unpack(packed or b""))


def stamp_of(status: os.stat_result) -> int:
    """Stands for which inode it is, and when that last changed."""
    return hash((status.st_ino, os.major(status.st_dev), os.minor(status.st_dev), *divmod(status.st_ctime_ns, 10**9)))


def _read(call: Call, folder: int, paths: Sequence[bytes], wanted: Sequence[int]) -> bytes | None:
    """The wanted words of one path after another."""
    if not (_statx and is_available()):
        return None
    words, pointers = _buffer(min(len(paths), AT_ONCE))
    call.growing = results = list[int]()
    at, packed = repeat(ctypes.c_int.from_param(folder)), b""
    for start in range(0, len(paths), AT_ONCE):
        some = paths[start : start + AT_ONCE]
        results += map(_statx, at, some, _FLAGS, _BASIC_STATS, pointers)
        picked = words[: len(wanted) * len(some)]
        for column, word in enumerate(wanted):
            picked[column :: len(wanted)] = words[word : _WORDS * len(some) : _WORDS]
        packed += picked.tobytes()
    if len(_spare_buffers) < _MOST_SPARE:
        _spare_buffers.append((words, pointers))
    return None if any(results) else packed


def _buffer(size: int) -> tuple["array[int]", list[object]]:
    with suppress(IndexError):
        words, pointers = _spare_buffers.pop()
        if len(pointers) >= size:
            return words, pointers
    words = array("q", bytes(8 * _WORDS * size))
    start = ctypes.c_char.from_buffer(words)
    return words, [ctypes.byref(start, 8 * _WORDS * number) for number in range(size)]
