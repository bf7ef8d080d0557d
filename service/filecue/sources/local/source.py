"""The local source: each call is one hop to a thread, for a whole batch of files."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Self, TypeVar

from filecue.rules import names
from filecue.rules.intents import Intent
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint, Place, Sight, Version
from filecue.sources.hints import Hints
from filecue.sources.local import content, entries, flushing, instant, syscalls
from filecue.sources.local.calls import Call, Calls
from filecue.sources.local.hidden import LocalHiddenFolders
from filecue.sources.local.listing import Lister
from filecue.sources.local.looking import Looker
from filecue.sources.local.moving import Mover
from filecue.sources.local.tree import Tree, describe
from filecue.sources.local.watching import Detect, Notifications, Watcher
from filecue.sources.local.writers import Writers
from filecue.sources.protocol import (
    Author,
    Detail,
    Listing,
    Meter,
    Progress,
    Replaced,
    Space,
    Survey,
    Unreachable,
    Unreadable,
    metered,
)
from filecue.system.mounts import mount_of, sole_mount
from filecue.system.threads import in_thread

T = TypeVar("T")

# A target with a template has a new folder for each day or customer.
_MOST_BESIDE = 64


class LocalSource:
    def __init__(
        self,
        root: str,
        selection: Selection,
        detect: Detect,
        settle: float,
        notifications: Notifications,
        scratch: str | None,
    ) -> None:
        self.url = root
        self.hints = Hints()
        self.hashing: dict[str, Meter] = {}
        self.place = Place()
        self._detect = detect
        writers = Writers(expiry=max(10 * settle, 30.0))
        self._watcher = Watcher(selection, detect, notifications, self.hints, writers)
        self.twins = self._watcher.twins
        self._lister = Lister(selection, self._watcher, scratch)
        self._calls = Calls(lambda: self._resolved or root)
        self._resolved: str | None = None
        self._surveyed: str | None = None
        self._moving = threading.Lock()
        self._beside: dict[str, LocalSource] = {}
        self._flusher = flushing.Flusher()
        self.hidden = LocalHiddenFolders(self, self._watcher)

    @classmethod
    def unwatched(cls, root: str, selection: Selection) -> Self:
        """For a look around, with no hints."""
        return cls(root, selection, "poll", 0, Notifications(), None)

    @property
    def listed(self) -> int:
        return self._lister.listed

    @property
    def notified(self) -> bool:
        return self._watcher.notified

    @property
    def probe_interval(self) -> float:
        return self._watcher.probe_interval

    def relative(self, location: str) -> str | None:
        return names.relative_to(location, self._resolved or self.url)

    def open_files(self) -> Mapping[str, bool]:
        return self._watcher.writers.summary()

    def recall_open_files(self, files: Mapping[str, bool]) -> None:
        # Otherwise no close would ever be heard of.
        if self._detect == "auto":
            self._watcher.writers.recall(files)

    def refocus(self) -> None:
        self._watcher.forget_unselected()

    def close(self) -> None:
        self._watcher.close()

    async def survey(self) -> Survey:
        survey, resolved = await self._read(
            lambda tree: (Survey(tree.identity, mount_of(tree.real_root).point, tree.lost()), tree.real_root),
            is_routine=True,
        )
        if self._surveyed not in (None, survey.identity):
            self._watcher.forget_below("")
            if resolved != self._resolved:
                # A link now leads elsewhere, so the last notifications were about another folder.
                self.hints.absent.clear()
        self._surveyed, self._resolved = survey.identity, resolved
        self._watcher.writers.expire()
        self._lister.begin_pass()
        return survey

    async def list_folders(self, folders: Sequence[str], detail: Detail = "versions") -> list[Listing]:
        began = self.twins.moment
        listings = await self._read(
            lambda tree: self._lister.list_some(tree, folders, detail), is_routine=not any(folders)
        )
        self.twins.take_in(listings, began)
        return listings

    async def look(self, paths: Sequence[str], *, trusting: bool = False) -> list[Sight]:
        def read(tree: Tree) -> tuple[str, list[Sight]]:
            if not trusting:
                tree.check_mounts("")
            looker = Looker(tree, self._watcher)
            return tree.identity, [looker.look(path, trusting=trusting) for path in paths]

        identity, sights = await self._read(read)
        if self._surveyed not in (None, identity):
            raise Replaced
        return sights

    async def inspect(self, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
        return await self._read(lambda tree: Looker(tree, self._watcher).inspect_some(files))

    async def being_written(self, files: Sequence[tuple[str, Version]]) -> set[str]:
        def find(tree: Tree) -> set[str]:
            looker = Looker(tree, self._watcher)
            return {path for path, version in files if looker.has_writer(path, version.size)}

        return await self._read(find)

    async def read(self, path: str, version: Version) -> bytes:
        return await self._read_content(lambda looker: looker.read(path, version))

    async def digest(self, path: str, algorithm: str, version: Version | None = None) -> str | None:
        with metered(self.hashing, path) as meter:
            return await self._read_content(lambda looker: looker.digest(path, algorithm, version, meter))

    async def space(self) -> Space:
        try:
            disk = await self._read(lambda tree: os.statvfs(tree.folder("")))
        except OSError as error:
            raise Unreachable(describe(error)) from None
        if not disk.f_blocks:
            raise Unreachable("its file system doesn't say how much space it has")
        return Space(disk.f_bavail * disk.f_frsize, (disk.f_blocks - disk.f_bfree + disk.f_bavail) * disk.f_frsize or 1)

    def beside(self, root: str, mounts: Collection[str] | None) -> "LocalSource":
        if root not in self._beside:
            if len(self._beside) >= _MOST_BESIDE:
                del self._beside[next(iter(self._beside))]
            self._beside[root] = LocalSource.unwatched(root, Selection(Spec()))
        if mounts is not None:
            self._beside[root].place = Place(None, frozenset(mounts))
        return self._beside[root]

    def is_ready(self, root: str | None, path: str, version: Version) -> bool:
        whole = f"{root or self.url}/{path}"
        seen, lease = (self._is_local(root, whole) and instant.glance(whole, content.READ)) or (None, None)
        return seen == version and not (lease if root else self._watcher.writers.is_open(path, lease, version.size))

    def plainly_has(self, path: str, version: Version) -> bool:
        whole = f"{self.url}/{path}"
        return self._is_local(None, whole) and instant.version_at(whole) == version

    def _is_local(self, root: str | None, whole: str) -> bool:
        return ((None if root else sole_mount(self.url)) or mount_of(whole)).local

    def is_one_local_disk(self) -> bool:
        mount = sole_mount(self._resolved or self.url)
        return mount is not None and mount.local

    def must_flush(self, paths: Sequence[str], fired: float | None) -> bool:
        return self._flusher.is_needed(self._resolved or self.url, paths, fired)

    def flush(self, paths: Sequence[str], fired: float | None) -> Awaitable[None] | None:
        if not self.must_flush(paths, fired):
            return None

        def write() -> None:
            with suppress(Unreachable), self._tree() as tree:
                flushing.flush(tree, paths)

        async def write_in_thread() -> None:
            await in_thread(write)

        # A task, so that an order to start the job, which is sent in the next turn of the loop, goes first.
        return asyncio.create_task(write_in_thread())

    async def has_grown(self, path: str, given: Fingerprint) -> bool:
        return await self._read_content(lambda looker: looker.has_grown(path, given))

    async def author_of_change(self, path: str, given: Fingerprint) -> Author:
        return await self._read_content(lambda looker: looker.author_of_change(path, given))

    async def bring_back(self, root: str | None, place: str, path: str) -> None:
        def rename(tree: Tree) -> None:
            with Tree(root, Place(), Call({})) if root else tree.twin() as holder:
                entries.move_between(holder, place.rstrip("/"), tree, path.rstrip("/"))

        await self.change(rename)

    async def discard(self, path: str) -> None:
        def remove(tree: Tree) -> None:
            folder, name = names.split(path.rstrip("/"))
            with suppress(FileNotFoundError):
                entries.remove(name, tree.folder(folder))
                syscalls.sync_folder(tree.folder(folder))

        await self.change(remove)

    async def change(self, work: Callable[[Tree], T]) -> T:
        """Run something that renames or deletes. It is never given up for hanging. Raises Unreadable."""

        def in_tree() -> T:
            try:
                with self._tree() as tree:
                    return work(tree)
            except OSError as error:
                raise Unreadable(describe(error)) from None

        return await in_thread(in_tree)

    def _tree(self) -> Tree:
        return Tree(self.url, self.place, Call({}), self._resolved)

    async def probe(self) -> None:
        changed = await self._calls.run(lambda call: self._watcher.probe(self.url, call), is_routine=True)
        if changed is None:
            self.hints.everything("the folder is not the one that was listed")
            return
        folders, links = changed
        for folder in folders:
            self.hints.folder(folder, deep=False)
        for link in links:
            self.hints.path(link)

    async def resolve(self, folders: Sequence[str]) -> list[str]:
        return await in_thread(lambda: list(map(os.path.realpath, folders)))

    async def target_mounts(self, folders: Sequence[str]) -> set[str]:
        return {mount_of(folder).point for folder in await self.resolve(folders)}

    async def occupied(self, folder: str, paths: Sequence[str]) -> bool:
        return await in_thread(lambda: any(os.path.lexists(f"{folder}/{path}") for path in paths))

    async def tidy(self, folders: Sequence[str]) -> None:
        def remove() -> None:
            for folder in folders:
                with suppress(OSError):
                    while folder:
                        os.rmdir(f"{self.url}/{folder}")
                        folder = names.split(folder)[0]

        await in_thread(remove)

    async def dispose(self, intents: Sequence[Intent], mounts: Collection[str]) -> list[Progress]:
        def move() -> list[Progress]:
            with self._moving, Tree(self.url, self.place, Call({})) as tree:
                return Mover(tree, Looker(tree, self._watcher), mounts).advance(intents)

        # Never given up for hanging: a second try would only wait beside the first.
        return await in_thread(move)

    async def _read_content(self, read: Callable[[Looker], T]) -> T:
        try:
            return await self._read(lambda tree: read(Looker(tree, self._watcher)))
        except OSError as error:
            raise Unreadable(describe(error)) from None

    async def _read(self, read: Callable[[Tree], T], *, is_routine: bool = False) -> T:
        def in_tree(call: Call) -> T:
            with Tree(self.url, self.place, call, self._resolved) as tree:
                return read(tree)

        return await self._calls.run(in_tree, is_routine=is_routine)
