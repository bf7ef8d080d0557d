"""Looking at single files: their version, their writers and their hash."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Sequence
from typing import TypeVar

from filecue.rules import names
from filecue.rules.values import Sight, Version
from filecue.sources.local import syscalls
from filecue.sources.local.tree import NOT_THERE, Tree, describe
from filecue.sources.local.watching import Watcher

T = TypeVar("T")

# Opening a pipe or a terminal that has taken a file's name must not block or have effects.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_BLOCK = 1024**2
_HASHED_AT_ONCE = 64 * 1024**2


def version_of(status: os.stat_result) -> Version | None:
    return Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else None


def _lstat(name: str, folder: int) -> os.stat_result:
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return status


def _open(name: str, folder: int) -> int:
    return os.open(name, _READ, dir_fd=folder)


class Looker:
    def __init__(self, tree: Tree, watcher: Watcher) -> None:
        self._tree = tree
        self._watcher = watcher

    def look(self, path: str, *, trusting: bool = False) -> Sight:
        return self._guarded(path, lambda: Sight(version_of(self._reach(path, _lstat))), None, trusting)

    def inspect_some(self, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
        sights: list[Sight] = []
        hashed = 0
        for path, expected, wants_hash in files:
            hashed += expected.size if expected and wants_hash else 0
            if sights and hashed > _HASHED_AT_ONCE:
                break
            sights.append(self.inspect(path, expected, wants_hash))
        return sights

    def inspect(self, path: str, expected: Version | None, wants_hash: bool) -> Sight:
        sight = self._guarded(path, lambda: self._inspect(path, expected, wants_hash), expected, False)
        if sight.problem and (seen := self.look(path)).absent:
            # A socket can't be opened, and isn't a file.
            return seen
        return sight

    def open(self, path: str) -> int:
        return self._reach(path, _open)

    def _inspect(self, path: str, expected: Version | None, wants_hash: bool) -> Sight:
        # NFS answers stat from its cache; open asks the server.
        descriptor = self.open(path)
        try:
            version = version_of(os.fstat(descriptor))
            if version is None:
                return Sight()
            if self._is_being_written(path, descriptor, version):
                return Sight(version, writing=True)
            if not wants_hash or version != expected:
                return Sight(version)
            sha256 = self._hash(descriptor, version.size)
            after = version_of(os.fstat(descriptor))
            if after != version:
                return Sight(after)
            # A writer may have come while a large file was read.
            return Sight(version, sha256, version.size > _BLOCK and self._is_being_written(path, descriptor, version))
        finally:
            os.close(descriptor)

    def _is_being_written(self, path: str, descriptor: int, version: Version) -> bool:
        lease = syscalls.has_writer(descriptor)
        # NFS and SMB refuse a lease whether or not there is a writer.
        if lease and (mount := self._tree.mount(path)).network and not mount.kind.startswith("fuse"):
            lease = None
        return self._watcher.writers.is_open(path, lease, version.size)

    def _hash(self, descriptor: int, size: int) -> str:
        digest = hashlib.sha256()
        while size > 0 and (block := os.read(descriptor, min(size, _BLOCK))):
            digest.update(block)
            size -= len(block)
            self._tree.call.beat()
        return digest.hexdigest()

    def _reach(self, path: str, touch: Callable[[str, int], T]) -> T:
        """Apply `touch`, which refuses links, to the file or to what it links to."""
        folder, name = names.split(path)
        descriptor = self._tree.folder(folder)
        try:
            return touch(name, descriptor)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
        self._watcher.met_link(path)
        try:
            return self._through_link(path, touch)
        except FileNotFoundError:
            # A ConfigMap's old folder can go between reading the link and following it.
            return self._through_link(path, touch)

    def _through_link(self, path: str, touch: Callable[[str, int], T]) -> T:
        folder, name = names.split(self._tree.link_target(path))
        return touch(name, self._tree.folder(folder))

    def _guarded(self, path: str, see: Callable[[], Sight], expected: Version | None, trusting: bool) -> Sight:
        try:
            try:
                sight = see()
            except OSError as error:
                if error.errno not in NOT_THERE:
                    raise
                sight = Sight()
            if trusting:
                return sight
            if sight.absent:
                self._tree.check_absence(names.split(path)[0])
            elif sight.version != expected:
                self._tree.check_mounts(names.split(path)[0])
        except OSError as error:
            return Sight(problem=describe(error))
        return sight
