"""System calls that `os` lacks, each with what stands in for it where it is missing."""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import add, mul

from filecue.rules.values import Triple

LINUX = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM}
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_RENAME_NOREPLACE = 1
_RENAME_EXCL = 4
_STATX_BASIC_STATS = 0x7FF
_AT_SYMLINK_NOFOLLOW = 0x100
# A `struct statx` in words of 8 bytes, and those with its size, and the seconds and nanoseconds of its mtime and ctime.
_STATX_WORDS = 32
_VERSION_WORDS = (5, 14, 15, 12, 13)
# Buffers that no thread is using, each with a pointer to every `struct statx` in it.
_spare_buffers: list[tuple[memoryview, list[object]]] = []
_MOST_SPARE = 2

MOST_PACKED = 1024
PACKED_BYTES = 8 * len(_VERSION_WORDS)


def packed_versions(folder: int, files: Sequence[bytes], results: list[int]) -> bytes | None:
    """For `unpack`; None if any of them fails. `results` grows by one for each file.

    Much of what `os.stat` costs is for the objects in its answer, and this makes none.
    """
    if not (LINUX and hasattr(_libc, "statx")):
        return None
    try:
        words, pointers = _spare_buffers.pop()
    except IndexError:
        buffer = ctypes.create_string_buffer(8 * _STATX_WORDS * MOST_PACKED)
        words = memoryview(buffer).cast("B").cast("q")
        pointers = [ctypes.byref(buffer, 8 * _STATX_WORDS * number) for number in range(MOST_PACKED)]
    at, flags, mask = (
        repeat(ctypes.c_int.from_param(each)) for each in (folder, _AT_SYMLINK_NOFOLLOW, _STATX_BASIC_STATS)
    )
    results += map(_libc.statx, at, files, flags, mask, pointers)
    packed = b"".join([words[word : _STATX_WORDS * len(files) : _STATX_WORDS].tobytes() for word in _VERSION_WORDS])
    if len(_spare_buffers) < _MOST_SPARE:
        _spare_buffers.append((words, pointers))
    return packed if results.count(0) == len(files) else None


def unpack(packed: bytes) -> Iterator[Triple]:
    words, halves = memoryview(packed).cast("q"), memoryview(packed).cast("I")
    count = len(words) // len(_VERSION_WORDS)

    def times(column: int) -> Iterator[int]:
        seconds = words[column * count : (column + 1) * count]
        nanoseconds = halves[2 * (column + 1) * count : 2 * (column + 2) * count : 2]
        return map(add, map(mul, seconds, repeat(10**9)), nanoseconds)

    return zip(words[:count], times(1), times(3), strict=True)


def identity(descriptor: int) -> str:
    """Tells one folder from its replacement, which may well get the same inode number."""
    status = os.fstat(descriptor)
    born = getattr(status, "st_birthtime", "")
    if LINUX and hasattr(_libc, "statx"):
        answer = ctypes.create_string_buffer(256)
        if _libc.statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer) == 0:
            mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
            born = f"{seconds}.{nanoseconds}" if mask & _STATX_BTIME else ""
    return f"{status.st_ino}:{born}"


def rename_new(old_folder: int, old: str, new_folder: int, new: str) -> None:
    """Rename without overwriting: FileExistsError if the name is taken. Safe to repeat after a crash."""
    try:
        try:
            _rename_exclusive(old_folder, old, new_folder, new)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            _link_and_unlink(old_folder, old, new_folder, new)
    except FileExistsError:
        if not os.path.samestat(os.lstat(old, dir_fd=old_folder), os.lstat(new, dir_fd=new_folder)):
            raise
        os.unlink(old, dir_fd=old_folder)


def rename_aside(folder: int, old: str, new: str) -> None:
    """Rename in one step, since a new file may get the old name. Where the file system can, overwrite nothing."""
    try:
        _rename_exclusive(folder, old, folder, new)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)


def _rename_exclusive(old_folder: int, old: str, new_folder: int, new: str) -> None:
    name, flag = ("renameat2", _RENAME_NOREPLACE) if LINUX else ("renameatx_np", _RENAME_EXCL)
    if not hasattr(_libc, name):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if getattr(_libc, name)(old_folder, os.fsencode(old), new_folder, os.fsencode(new), flag):
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def _link_and_unlink(old_folder: int, old: str, new_folder: int, new: str) -> None:
    if stat.S_ISDIR(os.lstat(old, dir_fd=old_folder).st_mode):
        return _rename_folder(old_folder, old, new_folder, new)
    try:
        os.link(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # With no hard links either, win the name with an empty file and rename over that.
        with open(os.open(new, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600, dir_fd=new_folder), "wb") as file:
            empty = os.fstat(file.fileno())
        try:
            os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)
        except OSError:
            if os.path.samestat(empty, there := os.lstat(new, dir_fd=new_folder)) and not there.st_size:
                os.unlink(new, dir_fd=new_folder)
            raise
    else:
        os.unlink(old, dir_fd=old_folder)
    return None


def _rename_folder(old_folder: int, old: str, new_folder: int, new: str) -> None:
    """If the name is taken after the look, the rename replaces only a folder that is empty."""
    try:
        os.lstat(new, dir_fd=new_folder)
    except FileNotFoundError:
        try:
            return os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOTDIR):
                raise
    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))


def sync_folder(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
