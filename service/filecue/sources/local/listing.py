"""Listing folders. This is the hot loop of a pass, so the work for each file stays inside `map` and `zip`."""

import errno
import marshal
import os
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, filterfalse, islice
from operator import attrgetter
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.selection import Selection
from filecue.sources.local.looking import Looker
from filecue.sources.local.tree import NOT_THERE, Tree, describe
from filecue.sources.local.watching import Watcher
from filecue.sources.protocol import Detail, Listing, Page, Unreachable

_Triple = tuple[int, int, int]

_CHUNK = 1024
_FILES_AT_ONCE = 8192
_SECONDS_AT_ONCE = 0.02
# Hinted passes add masks too, however rare full passes are.
_MOST_MASKS = 100_000
# Stands for a version that can't be read, and equals none that can; a closer look finds the reason.
_UNREADABLE = (-1, 0, 0)

_name, _size = attrgetter("name"), attrgetter("st_size")
_triple = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
_is_file, _is_link, _stat = os.DirEntry.is_file, os.DirEntry.is_symlink, os.DirEntry.stat


class _Found(NamedTuple):
    names: list[str]
    versions: list[_Triple]

    def add(self, name: str, version: _Triple) -> None:
        self.names.append(name)
        self.versions.append(version)

    def page(self) -> Page:
        return Page(None, hash((tuple(self.names), tuple(self.versions))), lambda: dict(zip(*self, strict=True)))


class _Shards:
    """A huge folder's entries, split by name and kept out of memory until one shard is asked for."""

    def __init__(self, scratch: str | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(2 * 1024**2, dir=scratch)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._digests = [0] * names.SHARDS
        self._extents: list[list[tuple[int, int]]] = [[] for _ in range(names.SHARDS)]

    def add(self, found: _Found) -> None:
        shards = names.by_shard(found.names, found.versions)
        offset = self._file.tell()
        blobs = list(map(marshal.dumps, shards))
        for shard, (part, blob) in enumerate(zip(shards, blobs, strict=True)):
            # A sum, because entries fall into other chunks when one is added before them.
            self._digests[shard] += sum(map(hash, part))
            self._extents[shard].append((offset, len(blob)))
            offset += len(blob)
        self._file.write(b"".join(blobs))

    def pages(self) -> list[Page]:
        self._file.flush()
        return [Page(shard, digest, partial(self._load, shard)) for shard, digest in enumerate(self._digests)]

    def _load(self, shard: int) -> dict[str, _Triple]:
        entries: dict[str, _Triple] = {}
        for offset, size in self._extents[shard]:
            self._file.seek(offset)
            entries.update(marshal.loads(self._file.read(size)))
        return entries


class Lister:
    def __init__(self, selection: Selection, watcher: Watcher, scratch: str | None) -> None:
        self._selection = selection
        self._watcher = watcher
        self._scratch = scratch
        self.listed = 0
        # By the hash of a folder and a chunk of its names: which are selected. For this full pass, and the last.
        self._masks: dict[int, bytes] = {}
        self._old_masks: dict[int, bytes] = {}

    def age_masks(self) -> None:
        self._masks, self._old_masks = {}, self._masks

    def list_some(self, tree: Tree, folders: Sequence[str], detail: Detail) -> list[Listing]:
        listings = []
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        files = 0
        if len(self._masks) > _MOST_MASKS:
            self.age_masks()
        for folder in folders:
            listing = self._list_or_explain(tree, folder, detail)
            listings.append(listing)
            files += listing.size
            if files >= _FILES_AT_ONCE or time.monotonic() > deadline:
                break
        return listings

    def _list_or_explain(self, tree: Tree, folder: str, detail: Detail) -> Listing:
        try:
            try:
                descriptor = tree.folder(folder)
            except OSError as error:
                if error.errno not in NOT_THERE:
                    raise
                tree.check_mounts(folder)
                self._watcher.forget(folder)
                return Listing(folder, [Page(None, 0, dict)], missing=True)
            tree.check_mounts(folder)
            return self._list(tree, folder, descriptor, detail)
        except OSError as error:
            if not folder:
                raise Unreachable(describe(error)) from None
            return Listing(folder, problem=describe(error))

    def _list(self, tree: Tree, folder: str, descriptor: int, detail: Detail) -> Listing:
        mount = tree.mount(folder)
        # Before the listing, so that no change falls between the two.
        self._watcher.follow(folder, descriptor, mount)
        subfolders: list[str] = []
        found = _Found([], [])
        shards = None
        size = used = 0
        with os.scandir(descriptor) as scan:
            for entries in _chunks(tree, scan):
                if any(map(_is_link, entries)) or not all(map(_is_file, entries)):
                    entries = self._sort_out(tree, folder, entries, subfolders, found)
                chunk = tuple(map(_name, entries))
                key = hash((self._selection.edition, folder, chunk))
                mask = self._masks.get(key) or self._old_masks.pop(key, None) or self._selection.mask(folder, chunk)
                self._masks[key] = mask
                if 0 in mask:
                    entries, chunk = list(compress(entries, mask)), tuple(compress(chunk, mask))
                self.listed += len(chunk)
                if detail != "versions":
                    # If one of them can't be read, they all get the closer look below.
                    with suppress(OSError):
                        used += _sum_sizes(tree, entries) if detail == "sizes" else 0
                        size += len(chunk)
                        continue
                _stat_all(tree, chunk, entries, found)
                if len(found.names) > names.PAGE and detail == "versions":
                    shards = shards or _Shards(self._scratch)
                    shards.add(found)
                    size, found = size + len(found.names), _Found([], [])
        if detail != "versions":
            if _UNREADABLE in found.versions:
                raise OSError(errno.EIO, "one of its files can't be read")
            used += sum(version[0] for version in found.versions)
            return Listing(folder, (), subfolders, mount.point, size + len(found.names), used=used)
        if shards:
            shards.add(found)
        pages = shards.pages() if shards else [found.page()]
        return Listing(folder, pages, subfolders, mount.point, size + len(found.names))

    def _sort_out(
        self, tree: Tree, folder: str, entries: list[os.DirEntry[str]], subfolders: list[str], found: _Found
    ) -> list[os.DirEntry[str]]:
        """Deal with folders and links, and return the plain files."""
        for path in (names.join(folder, link.name) for link in filter(_is_link, entries)):
            if self._selection.wants(path):
                # On a tree of its own, because following the link may close the folder that is being listed.
                with tree.twin() as twin:
                    sight = Looker(twin, self._watcher).look(path)
                if not sight.absent:
                    found.add(names.split(path)[1], sight.version or _UNREADABLE)
        entries = list(filterfalse(_is_link, entries))
        for entry in filterfalse(_is_file, entries):
            if entry.is_dir() and self._selection.enters(path := names.join(folder, entry.name)):
                subfolders.append(path)
        return list(filter(_is_file, entries))


def _chunks(tree: Tree, scan: Iterator[os.DirEntry[str]]) -> Iterator[list[os.DirEntry[str]]]:
    while True:
        tree.call.beat()
        entries: list[os.DirEntry[str]] = []
        tree.call.growing = entries
        entries += islice(scan, _CHUNK)
        if entries:
            yield entries
        if len(entries) < _CHUNK:
            return


def _sum_sizes(tree: Tree, entries: list[os.DirEntry[str]]) -> int:
    sizes: list[int] = []
    tree.call.growing = sizes
    sizes += map(_size, map(_stat, entries))
    return sum(sizes)


def _stat_all(tree: Tree, chunk: Sequence[str], entries: list[os.DirEntry[str]], found: _Found) -> None:
    tree.call.growing = found.versions
    try:
        found.versions.extend(map(_triple, map(_stat, entries)))
    except OSError:
        del found.versions[len(found.names) :]
    else:
        found.names.extend(chunk)
        return
    for entry in entries:
        tree.call.beat()
        try:
            found.add(entry.name, _triple(entry.stat()))
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENOTCONN):
                raise
            if error.errno != errno.ENOENT:
                found.add(entry.name, _UNREADABLE)
