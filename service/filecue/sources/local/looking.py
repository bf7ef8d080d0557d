"""Looking at single files: their version, their writers and their hash."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from filecue.rules import names
from filecue.rules.values import Fingerprint, Sight, Version
from filecue.sources.local import apart, content, instant, subtrees
from filecue.sources.local.content import version_of
from filecue.sources.local.tree import NOT_THERE, Tree, describe
from filecue.sources.local.watching import Watcher
from filecue.sources.protocol import Author, Meter
from filecue.system.mounts import Mount

T = TypeVar("T")

_HASHED_AT_ONCE = 64 * 1024**2


def _gives_leases(mount: Mount) -> bool:
    """NFS and SMB refuse a lease whether or not there is a writer."""
    return not mount.network or mount.kind.startswith("fuse")


class Looker:
    def __init__(self, tree: Tree, watcher: Watcher) -> None:
        self._tree = tree
        self._watcher = watcher

    def look(self, path: str, *, trusting: bool = False) -> Sight:
        if path.endswith("/"):
            return self._guarded(path.rstrip("/"), lambda: self._survey(path.rstrip("/")), None, trusting)
        return self._guarded(path, lambda: Sight(version_of(self._reach(path, self._status))), None, trusting)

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
        if path.endswith("/"):
            return self.look(path)
        sight = self._guarded(path, lambda: self._inspect(path, expected if wants_hash else None), expected, False)
        if sight.problem and (seen := self.look(path)).absent:
            # A socket can't be opened, and isn't a file.
            return seen
        return sight

    def has_writer(self, path: str, size: int) -> bool:
        """Tell whether a file is known to be open for writing. One that can't be opened may still be known to be."""
        if _gives_leases(self._tree.mount(names.split(path)[0])):
            with suppress(OSError):
                return self._inspect(path, None).writing
        return self._watcher.writers.is_open(path, None, size)

    def read(self, path: str, version: Version) -> bytes:
        return self._reach(path, lambda folder, name: self._open(content.read, folder, name, version))

    def digest(self, path: str, algorithm: str, version: Version | None, meter: Meter) -> str | None:
        sight = self.look(path)
        if sight.absent:
            return None
        version = version or sight.version
        meter.size, meter.done = version.size if version else 0, 0

        def after_block() -> None:
            self._tree.call.beat()
            meter.done = min(meter.done + content.BLOCK, meter.size)

        def examine(folder: str, name: str) -> str | None:
            return self._open(content.examine, folder, name, version, False, False, algorithm, beat=after_block)[2]

        digest = self._reach(path, examine)
        if digest is None:
            raise OSError(errno.EAGAIN, sight.problem or "it changed as it was being read")
        return digest

    def has_grown(self, path: str, given: Fingerprint) -> bool:
        version = self.look(path).version
        if version is None or version.size <= given.version.size:
            return False
        if path.endswith("/") or given.sha256 is None:
            return True
        length = given.version.size
        start = self._reach(path, lambda folder, name: self._open(content.digest_of_start, folder, name, length))
        return start == given.sha256

    def author_of_change(self, path: str, given: Fingerprint) -> Author:
        """Say who has changed a claimed file. A sender needs an open descriptor for that, or another hard link."""
        sight = self.inspect(path, given.version, False)
        if sight.version is None:
            return "job"
        is_folder = path.endswith("/")
        has_same_size = sight.version.size == given.version.size
        if has_same_size and (is_folder or not self._has_other_bytes(path, sight.version, given)):
            return "job"
        real = self._tree.real(path)
        status = os.stat(real)
        is_ours_to_write = status.st_uid == os.geteuid() or os.access(real, os.W_OK)
        # An upload that goes on adds to the file, or fills in the size that it has set beforehand.
        if sight.blind and (has_same_size or self.has_grown(path, given)):
            return "unknown" if is_ours_to_write else "sender"
        is_shared = status.st_nlink > 1 and not is_folder
        return "unknown" if is_shared or (sight.blind and not is_ours_to_write) else "job"

    def _has_other_bytes(self, path: str, version: Version, given: Fingerprint) -> bool:
        """Say whether a hash shows other content. Without one, a write can't be told from a `touch`."""
        return given.sha256 is not None and self.inspect(path, version, True).sha256 not in (None, given.sha256)

    def copy(self, path: str, target: int, new_name: str, *, target_is_local: bool) -> None:
        function = subtrees.copy if path.endswith("/") else content.copy

        def copy(folder: str, name: str) -> None:
            is_apart = not (target_is_local and self._tree.mount(folder).local)
            apart.call(is_apart, function, self._tree.call.beat, [self._tree.folder(folder), target], name, new_name)

        self._reach(path.rstrip("/"), copy)

    def _open(
        self, function: Callable[..., T], folder: str, name: str, *arguments: object, beat: content.Beat | None = None
    ) -> T:
        tree = self._tree
        return apart.call(
            not tree.mount(folder).local, function, beat or tree.call.beat, [tree.folder(folder)], name, *arguments
        )

    def _survey(self, path: str) -> Sight:
        tree, writers = self._tree, self._watcher.writers
        is_blind = False

        def is_open(folder: int, below: str, size: int) -> bool:
            nonlocal is_blind
            inner, lease = names.join(path, below), None
            parent, name = names.split(inner)
            if tree.mount(parent).local:
                with suppress(OSError):
                    lease = content.examine(tree.call.beat, folder, name, None, True, False)[1]
            is_blind = is_blind or lease is None
            return writers.is_open(inner, lease, size)

        sight = subtrees.survey(tree.call.beat, tree.folder(path), is_open)
        return sight._replace(blind=is_blind)

    def _status(self, folder: str, name: str) -> os.stat_result:
        status = os.lstat(name, dir_fd=self._tree.folder(folder))
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return status

    def _inspect(self, path: str, hash_if: Version | None) -> Sight:
        writers = self._watcher.writers

        def examine(folder: str, name: str) -> Sight:
            use_lease = _gives_leases(self._tree.mount(folder))
            suspect = bool(hash_if and writers.is_open(path, None, hash_if.size))
            version, writer, sha256 = self._open(content.examine, folder, name, hash_if, use_lease, suspect)
            writing = version is not None and (
                writers.is_open(path, writer, version.size) or (suspect and writer is None)
            )
            # A lease shows only the writers on this machine, and on FUSE only those that use this mount.
            return Sight(version, sha256, writing, blind=writer is None or not self._tree.mount(folder).local)

        return (None if hash_if else self._glance(path)) or self._reach(path, examine)

    def _glance(self, path: str) -> Sight | None:
        """Inspect a file from the kernel's memory, if that is possible. It costs a fraction of the usual calls."""
        tree = self._tree
        if not tree.mount("").local:
            return None
        seen = instant.glance(path, content.READ, tree.root_descriptor)
        if seen is None:
            return None
        version, writer = seen
        return Sight(version, None, self._watcher.writers.is_open(path, writer, version.size), blind=writer is None)

    def _reach(self, path: str, touch: Callable[[str, str], T]) -> T:
        """Apply `touch`, which refuses links, to the folder and name of the file or of what it links to."""
        try:
            return touch(*names.split(path))
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
        self._watcher.met_link(path)
        try:
            return touch(*names.split(self._tree.link_target(path)))
        except FileNotFoundError:
            # A ConfigMap's old folder can go between reading the link and following it.
            return touch(*names.split(self._tree.link_target(path)))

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
