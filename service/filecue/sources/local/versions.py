"""The versions of many files of one folder. This is the hot loop of a pass, so the work for each stays inside `map`."""

import errno
import os
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import attrgetter

from filecue.rules.values import Triple
from filecue.sources.local import packed
from filecue.sources.local.calls import Call
from filecue.sources.local.overlap import Helpers

# Stands for a version that can't be read, and equals none that can; a closer look finds the reason.
UNREADABLE = (-1, 0, 0)
# For so many seconds, a file system with exact times may go on giving the same one.
TICK = 0.05

# Names joined by `/`, and their versions. It is plain data, which can be hashed and marshalled.
Batch = tuple[str, bytes | tuple[Triple, ...]]

_triple = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
_stat = os.DirEntry.stat


def entries(batches: Iterable[Batch]) -> dict[str, Triple]:
    found: dict[str, Triple] = {}
    for joined, versions in batches:
        if joined:
            triples = packed.unpack(versions) if isinstance(versions, bytes) else versions
            found.update(zip(joined.split("/"), triples, strict=True))
    return found


def count(batch: Batch) -> int:
    _, versions = batch
    return len(versions) // packed.VERSION_BYTES if isinstance(versions, bytes) else len(versions)


def total_size(batch: Batch) -> int:
    _, versions = batch
    if isinstance(versions, bytes):
        return packed.total_size(versions)
    if UNREADABLE in versions:
        raise OSError(errno.EIO, "one of its files can't be read")
    return sum(version[0] for version in versions)


def read(call: Call, folder: int, joined: str, entries: Sequence[os.DirEntry[str]]) -> Batch:
    if found := packed.versions(call, folder, joined, "/"):
        return joined, found
    versions: list[Triple] = []
    call.growing = versions
    try:
        versions += map(_triple, map(_stat, entries))
    except OSError:
        return _of_those_there(entries, [_read_one(call, entry) for entry in entries])
    return joined, tuple(versions)


def read_overlapped(call: Call, helpers: Helpers, entries: Sequence[os.DirEntry[str]]) -> Batch:
    return _of_those_there(entries, helpers.map(lambda entry: _read_one(call, entry), entries))


def _of_those_there(entries: Sequence[os.DirEntry[str]], versions: Sequence[Triple | None]) -> Batch:
    return "/".join(entry.name for entry in compress(entries, versions)), tuple(filter(None, versions))


def _read_one(call: Call, entry: os.DirEntry[str]) -> Triple | None:
    call.beat()
    try:
        return _triple(entry.stat())
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ENOTCONN):
            raise
        return None if error.errno == errno.ENOENT else UNREADABLE
