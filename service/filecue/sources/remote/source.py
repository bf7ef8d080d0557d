"""A folder on a server, which is only ever polled."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from filecue.rules import names, places, twins
from filecue.rules.intents import Intent
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint, Place, Sight, Twin, Version
from filecue.sources.hints import Hints
from filecue.sources.protocol import (
    NO_SIZES,
    SWAPPED,
    Author,
    Detail,
    Listing,
    Meter,
    NameTaken,
    Page,
    Progress,
    Space,
    Survey,
    Unreachable,
    Unreadable,
    metered,
)
from filecue.sources.remote.backend import Backend, Denied, Folder, RenamingBackend, together
from filecue.sources.remote.content import Content, as_unreadable
from filecue.sources.remote.moving import Mover, ObjectMover
from filecue.sources.remote.renaming import RenamingMover
from filecue.sources.transfer.early import EarlyDownloads
from filecue.sources.transfer.target import DownloadTarget
from filecue.sources.twins import TwinIndex

_FOLDERS_AT_ONCE = 64
# With this many files in each, top folders that are listed side by side take few more requests than the whole tree.
_FILES_TO_SPLIT = 500


def _twins_among(files: Mapping[str, Version]) -> tuple[Twin, ...]:
    def version_beside(path: str, name: str) -> Version | None:
        return files.get(names.join(names.split(path)[0], name))

    found = (twins.in_folder_unit(path, version, partial(version_beside, path)) for path, version in files.items())
    return tuple(sorted(filter(None, found)))


class RemoteSource:
    notified = False
    probe_interval = math.inf
    hidden = None

    def __init__(self, root: str, selection: Selection, backend: Backend, *, whole_tree: bool = False) -> None:
        """`whole_tree` says that all below the root is wanted, so that one listing may fetch it."""
        self.url = root
        self.hints = Hints()
        self.twins = TwinIndex()
        self.hashing: dict[str, Meter] = {}
        self.place = Place()
        self.listed = 0
        self._selection = selection
        self._backend = backend
        self._root = places.path_of(root)
        self._content = Content(backend, self._at)
        self._whole_tree = whole_tree
        # Folders that were fetched ahead. Each serves once.
        self._tree: dict[str, Folder] = {}
        # As last counted.
        self._files_in_tree = self._top_folders = 0

    def relative(self, location: str) -> str | None:
        return names.relative_to(location, self.url)

    def open_files(self) -> Mapping[str, bool]:
        return {}

    def recall_open_files(self, files: Mapping[str, bool]) -> None:
        pass

    def refocus(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def survey(self) -> Survey:
        await self._backend.confirm(self._root)
        return Survey(await self._backend.identity(self._root), "/", {})

    async def list_folders(self, folders: Sequence[str], detail: Detail = "versions") -> list[Listing]:
        began = self.twins.moment
        listings = await together(self._list(folder, detail) for folder in folders[:_FOLDERS_AT_ONCE])
        if any(listing.missing for listing in listings):
            await self._backend.confirm(self._root)
        self.twins.take_in(listings, began)
        return listings

    async def look(self, paths: Sequence[str], *, trusting: bool = False) -> list[Sight]:
        return await self._checked(await together(map(self._look, paths)), trusting=trusting)

    async def inspect(self, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
        sights = await self._checked(await together(self._look(path, closely=True) for path, _, _ in files))
        for number, ((path, version, wants_hash), sight) in enumerate(zip(files, sights, strict=True)):
            if wants_hash and version and sight._replace(also_known_as=None) == Sight(version):
                try:
                    sights[number] = sight._replace(sha256=await self._hash(path, version, "sha256"))
                except Unreadable as error:
                    (again,) = await self.look([path])
                    sights[number] = again if again.version != version else Sight(problem=str(error))
        return sights

    async def being_written(self, files: Sequence[tuple[str, Version]]) -> set[str]:
        return set()

    async def abilities(self) -> list[str]:
        """Say what the server can do, in phrases that go on from "the server". Raises Unreachable or Unreadable."""
        with as_unreadable():
            return await self._backend.abilities(self._root)

    async def doubts(self) -> list[str]:
        """Return warnings about the root. Raises Unreachable or Unreadable."""
        with as_unreadable():
            return await self._backend.doubts(self._root)

    def real_path(self, path: str) -> str:
        """Return a file's relative path as the server spells it, for a job that fetches the file itself."""
        return self._backend.real_path(path)

    def keep_reads_in(self, early: EarlyDownloads, limit: int | None) -> None:
        """From now on, keep each file that is read or hashed, and show those of which that is the only copy."""
        self._content.keep_in(early, limit)

    async def download(self, path: str, given: Fingerprint, target: DownloadTarget) -> None:
        """Bring the rest of this version to the target. Raises Unreadable or OtherVersion, or what the target does."""
        await self._content.download(path, given, target)

    async def read(self, path: str, version: Version) -> bytes:
        return await self._content.read(path, version)

    async def digest(self, path: str, algorithm: str, version: Version | None = None) -> str | None:
        (sight,) = await self.look([path])
        if sight.problem:
            raise Unreadable(sight.problem)
        return await self._hash(path, version or sight.version, algorithm) if sight.version else None

    async def files_in(self, folder: str) -> dict[str, Version]:
        """Return the selected files of one folder by their names, from a listing that begins now."""
        with as_unreadable():
            found = await self._list_folder(folder)
        return self._selected(folder, found.files) if found else {}

    async def contents(self, folder: str) -> tuple[dict[str, Version], Sight]:
        """Return all files below a folder, by their paths from there, and what the folder is like with just those."""
        with as_unreadable():
            files = await self._contents(folder.rstrip("/"))
        return files or {}, self._sight_of_folder(files)

    async def space(self) -> Space:
        try:
            return await self._backend.space(self._root)
        except Denied as error:
            raise Unreachable(f"the server doesn't say how much space it has: {error}") from None

    def beside(self, root: str, mounts: Collection[str] | None) -> "RemoteSource":
        return RemoteSource(root, Selection(Spec()), self._backend)

    def plainly_has(self, path: str, version: Version) -> bool:
        return False

    def is_ready(self, root: str | None, path: str, version: Version) -> bool:
        return False

    def flush(self, paths: Sequence[str], fired: float | None) -> None:
        return None

    async def has_grown(self, path: str, given: Fingerprint) -> bool:
        (sight,) = await self.look([path])
        if sight.problem:
            raise Unreadable(sight.problem)
        return sight.version is not None and sight.version.size > given.version.size

    async def author_of_change(self, path: str, given: Fingerprint) -> Author:
        is_upload = self._backend.renames and await self.has_grown(path, given)
        return "sender" if is_upload else "stranger"

    async def bring_back(self, root: str | None, place: str, path: str) -> None:
        old = f"{places.path_of(root) if root else self._root}/{place}".rstrip("/")
        try:
            if await self._backend.exists(self._at(path)):
                raise NameTaken(f"{self.url}/{path}")
            await self._backend.make_folders(names.split(self._at(path))[0])
            held = await self._backend.version(old)
            await self._backend.publish(old, self._at(path), held.size if held else 0)
        except Denied as error:
            raise Unreadable(str(error)) from None

    async def discard(self, path: str) -> None:
        try:
            if not await self._backend.exists(self._at(path)):
                return
            if path.endswith("/"):
                await self._backend.remove_folder(self._at(path), with_all=True)
            else:
                await self._backend.remove(self._at(path))
        except Denied as error:
            raise Unreadable(str(error)) from None

    async def probe(self) -> None:
        pass

    async def resolve(self, folders: Sequence[str]) -> list[str]:
        return list(folders)

    async def target_mounts(self, folders: Sequence[str]) -> set[str]:
        return set()

    async def occupied(self, folder: str, paths: Sequence[str]) -> bool:
        try:
            return any(await together(self._backend.exists(f"{places.path_of(folder)}/{path}") for path in paths))
        except (Denied, Unreachable):
            # A subfolder of its own is right in any case.
            return True

    async def tidy(self, folders: Sequence[str]) -> None:
        for folder in folders:
            with suppress(Denied, Unreachable):
                while folder:
                    await self._backend.remove_folder(self._at(folder), with_all=False)
                    folder = names.split(folder)[0]

    async def dispose(self, intents: Sequence[Intent], mounts: Collection[str]) -> list[Progress]:
        await self._backend.confirm(self._root)
        return await self._mover().advance(intents, self._is_swapped)

    def _mover(self) -> Mover:
        if self._backend.renames:
            return RenamingMover(self.url, cast(RenamingBackend, self._backend), self._look_in, self._contents)
        return ObjectMover(self.url, self._backend, self._look)

    async def _look_in(self, root: str, path: str) -> Sight:
        source = self if root == self.url else self.beside(root, None)
        return await source._look(path)

    def _at(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    async def _list(self, folder: str, detail: Detail) -> Listing:
        try:
            if self._whole_tree and "/" not in folder:
                await self._fetch_ahead(folder)
            found = await self._list_folder(folder, self._tree.pop(folder, None))
        except Denied as error:
            if not folder:
                raise Unreachable(str(error)) from None
            return Listing(folder, problem=str(error))
        if found is None or (folder and not (found.files or found.subfolders or self._backend.has_folders)):
            return Listing(folder, [Page(None, 0, dict)], missing=True)
        if not folder:
            self._top_folders = len(found.subfolders)
        files = self._selected(folder, found.files)
        subfolders = list(filter(self._selection.enters, (names.join(folder, name) for name in found.subfolders)))
        self.listed += len(files)
        leaves_some_out = len(files) < len(found.files)
        temporary = list(filter(twins.is_temporary, found.files.keys() - files.keys())) if leaves_some_out else []
        listing = Listing(folder, (), subfolders, size=len(files), temporary=temporary)
        if detail == "sizes" and not all(each.has_size for each in files.values()):
            return listing._replace(problem=NO_SIZES)
        if detail != "versions":
            return listing._replace(used=sum(each.size for each in files.values()))
        return listing._replace(pages=[Page(None, hash(frozenset(files.items())), lambda: dict(files))])

    def _selected(self, folder: str, files: Mapping[str, Version]) -> dict[str, Version]:
        mask = self._selection.mask(folder, list(files))
        return {name: version for (name, version), wanted in zip(files.items(), mask, strict=True) if wanted}

    async def _fetch_ahead(self, top: str) -> None:
        """The pages of one listing come one after another, so a large tree is listed by its top folders."""
        is_split = self._files_in_tree >= _FILES_TO_SPLIT * max(self._top_folders, 1)
        if not top:
            self._tree = {}
            if not is_split:
                self._tree = await self._backend.list_tree(self._root) or {}
                self._files_in_tree = sum(len(each.files) for each in self._tree.values())
        elif is_split and top not in self._tree:
            below = await self._backend.list_tree(self._at(top)) or {}
            self._tree |= {f"{top}/{path}".rstrip("/"): each for path, each in below.items()}

    async def _list_folder(self, folder: str, fetched_ahead: Folder | None = None) -> Folder | None:
        if not fetched_ahead and (reason := names.too_deep(folder)):
            raise Denied(reason)
        found = fetched_ahead or await self._backend.list_folder(self._at(folder))
        return await self._content.with_only_copies(folder, found)

    async def _checked(self, sights: list[Sight], *, trusting: bool = False) -> list[Sight]:
        misses_some = any(sight.absent for sight in sights)
        if misses_some or not sights:
            await self._backend.confirm(self._root)
        if misses_some and not trusting and await self._is_swapped():
            return [Sight(problem=SWAPPED) if sight.absent else sight for sight in sights]
        return sights

    async def _look(self, path: str, *, closely: bool = False) -> Sight:
        try:
            if not path.endswith("/"):
                return await self._look_at_file(path, closely=closely)
            return self._sight_of_folder(await self._contents(path.rstrip("/")))
        except Denied as error:
            return Sight(problem=str(error))

    async def _look_at_file(self, path: str, *, closely: bool) -> Sight:
        at = self._at(path)
        sight = await self._backend.inspect(at) if closely else Sight(await self._backend.version(at))
        return Sight(await self._content.version_of_only_copy(path)) if sight.absent else sight

    def _sight_of_folder(self, files: Mapping[str, Version] | None) -> Sight:
        if files is None or not (files or self._backend.has_folders):
            return Sight()
        digest = hashlib.sha256(names.to_bytes(repr(sorted(files.items())))).hexdigest()
        return Sight(Version.of_remote_folder(files.values()), digest, twins=_twins_among(files))

    async def _contents(self, folder: str) -> dict[str, Version] | None:
        found = await self._list_folder(folder)
        if found is None:
            return None
        inner = list(found.subfolders)
        below = await together(self._contents(names.join(folder, name)) for name in inner)
        return found.files | {
            f"{name}/{path}": version
            for name, files in zip(inner, below, strict=True)
            for path, version in (files or {}).items()
        }

    async def _hash(self, path: str, version: Version, algorithm: str) -> str:
        with metered(self.hashing, path) as meter:
            meter.size = version.size
            return await self._content.digest(path, version, algorithm, meter)

    async def _is_swapped(self) -> bool:
        """As when the server has lost a mount of its own. What is missing then isn't known to be absent."""
        known = self.place.identity
        return known is not None and known != await self._backend.identity(self._root)
