"""Finding out what is on a server, whichever attributes it leaves out. No file is opened for that.

What LSTAT states of a file decides. Listings fill in what it lacks, and are corrected where they differ from it.
"""

import asyncio
import heapq
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from filecue.rules import names
from filecue.rules.values import Version
from filecue.sources.remote.backend import Denied, Folder, together
from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.connection import Connection
from filecue.sources.remote.sftp.packets import Attributes, Kind, Reply, Request, Status, StatusError
from filecue.sources.remote.sftp.traits import Trait

Entries = dict[str, Attributes]
# The names in one packet of a listing, each with its line as from `ls -l`.
_Page = list[tuple[str, bytes, Attributes]]

# Some servers never say that a listing has ended. They send nothing, or the same names again.
_IDLE_PACKETS_TO_END = 8
_SAMPLES = 3
_ASKED_AT_ONCE = 32
_MOST_FOLDERS_REMEMBERED = 50_000
_NEVER_THERE = names.PRIVATE_PREFIX + "absent"


def version_of(attributes: Attributes | None) -> Version | None:
    """Return None for anything but a file."""
    if attributes is None or attributes.kind is not Kind.FILE:
        return None
    return Version.stated(attributes.size, (attributes.mtime or 0) * 10**9)


class Looker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._traits = connection.traits
        # The folders whose listings have been seen to agree with LSTAT.
        self._exact: set[str] = set()
        # By folder, the attributes that its last listing stated of no file.
        self._never_listed: dict[str, set[str]] = {}
        # By folder, the listing that has yet to begin, which all who need one share.
        self._next_listings: dict[str, asyncio.Task[Entries | None]] = {}

    async def list_folder(self, path: str) -> Folder | None:
        """Return its files, with the versions that `attributes` would give. None if it is missing."""
        entries = await self.entries(path)
        if entries is None:
            return None
        doubtful = [name for name, each in entries.items() if each.kind is None]
        if not await self._is_exact(path, entries):
            doubtful += [name for name, each in entries.items() if each.kind is Kind.FILE]
        for start in range(0, len(doubtful), _ASKED_AT_ONCE):
            some = doubtful[start : start + _ASKED_AT_ONCE]
            found = await together(self._correct(f"{path}/{name}", entries[name]) for name in some)
            entries.update(zip(some, found, strict=True))
        folder = Folder({}, set())
        for name, each in entries.items():
            if version := version_of(each):
                folder.files[name] = version
                if each.size is None or each.mtime is None:
                    self._learn_from(each)
            elif each.kind is Kind.FOLDER:
                folder.subfolders.add(name)
        return folder

    async def attributes(self, path: str) -> Attributes | None:
        """Return all that the server tells of a name, always with its kind. None if it is missing."""
        found = await self.stat(path)
        if found is None or found.kind in (Kind.FOLDER, Kind.OTHER):
            return found
        folder, name = _split(path)
        lacking = _lacking(found)
        if name and lacking - self._never_listed.get(folder, set()):
            entries = await self._fresh_entries(folder) or {}
            found = found.completed_by(entries.get(name, Attributes()))
            if _lacking(found) - {"kind"} != lacking - {"kind"}:
                self._traits.learn(Trait.POOR_STAT)
        return await self._with_kind(path, found)

    async def stat(self, path: str) -> Attributes | None:
        """Return what the server states of this name alone. None if it is missing."""
        try:
            return await self._lstat(path)
        except StatusError as refusal:
            if not refusal.is_missing:
                return await self._find_in_listing(path, refusal)
        if Trait.NO_FOLDER_STAT in self._traits and await self._is_listed_folder(path):
            return Attributes(Kind.FOLDER)
        return None

    async def kind_behind(self, path: str) -> Kind | None:
        """Return the kind of what a name or its link leads to. None if that is missing."""
        try:
            if kind := (await self._ask(Request.STAT, path)).kind:
                return kind
        except StatusError as refusal:
            if refusal.is_missing:
                if not await self._is_listed_folder(path):
                    return None
                # It may have been made since the refusal.
                if await self._refusal_of(path) is not None:
                    self._traits.learn(Trait.NO_FOLDER_STAT)
                return Kind.FOLDER
        if await self._can_be_listed(path):
            return Kind.FOLDER
        return Kind.OTHER if await self.stat(path) else None

    async def entries(self, path: str) -> Entries | None:
        """Return a folder's listing as the server gives it. None if it is missing."""
        try:
            entries = {name: each async for page in self._pages(path) for name, _, each in page}
        except StatusError as refusal:
            if refusal.is_missing or await self.stat(path) is None:
                return None
            raise
        never_listed = _lacking(Attributes())
        for each in entries.values():
            if each.kind in (Kind.FILE, None):
                never_listed &= _lacking(each)
            if not never_listed:
                break
        if len(self._never_listed) >= _MOST_FOLDERS_REMEMBERED:
            self._never_listed.clear()
        # A folder without files shows nothing of that.
        if never_listed and any(each.kind in (Kind.FILE, None) for each in entries.values()):
            self._never_listed[path] = never_listed
        else:
            self._never_listed.pop(path, None)
        return entries

    async def count_links(self, path: str) -> int | None:
        """Return the number of a file's names, if the server tells."""
        folder, wanted = _split(path)
        lines = [line async for page in self._pages(folder) for name, line, _ in page if name == wanted]
        return packets.links_in(lines[0]) if lines else None

    async def _pages(self, path: str) -> AsyncGenerator[_Page, None]:
        """Yield the usable names of each packet of a listing."""
        folder = await self._connection.open(Request.OPENDIR, packets.path(path))
        coming = folder.send(Request.READDIR)
        seen: set[str] = set()
        idle_packets = 0
        try:
            while idle_packets < _IDLE_PACKETS_TO_END and not (answer := await coming).is_end:
                body = answer.expect(Reply.NAME)
                # The server reads on while this part is taken in.
                coming = folder.send(Request.READDIR)
                page, seen_before = list(packets.decode_names(body)), len(seen)
                seen.update(name for name, _, _ in page)
                idle_packets = idle_packets + 1 if len(seen) == seen_before else 0
                yield _with_usable_names(page, path)
        finally:
            coming.cancel()
            folder.close()

    async def _is_exact(self, path: str, entries: Entries) -> bool:
        """Hold the oldest files of a listing against LSTAT, until that has once shown them to agree."""
        if path in self._exact:
            return True
        files = ((each.mtime or 0, name) for name, each in entries.items() if each.kind is Kind.FILE)
        samples = [name for _, name in heapq.nsmallest(_SAMPLES, files)]
        found = await together(self._correct(f"{path}/{name}", entries[name]) for name in samples)
        pairs = [(entries[name], each) for name, each in zip(samples, found, strict=True) if each.kind is Kind.FILE]
        differing = [(listed, each) for listed, each in pairs if version_of(listed) != version_of(each)]
        if any(_is_coarser(listed, each) for listed, each in differing):
            self._traits.learn(Trait.POOR_LISTING)
        # A time on the full minute agrees with a coarse listing too.
        if not differing and any(each.mtime is None or each.mtime % 60 for _, each in pairs):
            if len(self._exact) >= _MOST_FOLDERS_REMEMBERED:
                self._exact.clear()
            self._exact.add(path)
        return not differing

    async def _correct(self, path: str, listed: Attributes) -> Attributes:
        """Return what LSTAT makes of an entry of a listing. One that has gone since is neither file nor folder."""
        try:
            found = (await self._lstat(path)).completed_by(listed)
        except StatusError as refusal:
            found = Attributes(Kind.OTHER) if refusal.is_missing else listed
        except Denied:
            # The look at this file will name its trouble, which is not the folder's.
            return listed._replace(kind=listed.kind or Kind.FILE)
        return await self._with_kind(path, found)

    async def _with_kind(self, path: str, found: Attributes) -> Attributes:
        if found.kind:
            return found
        self._traits.learn(Trait.NO_TYPE)
        with suppress(StatusError):
            await self._connection.ask(Request.READLINK, packets.path(path), expecting=Reply.NAME)
            return found._replace(kind=Kind.OTHER)
        return found._replace(kind=Kind.FOLDER if await self._can_be_listed(path) else Kind.FILE)

    async def _can_be_listed(self, path: str) -> bool:
        """Some servers open anything as a folder, and fail only at the first read."""
        with suppress(StatusError):
            async with aclosing(self._pages(path)) as pages:
                await anext(pages, None)
            return True
        return False

    async def _is_listed_folder(self, path: str) -> bool:
        """Say whether it can be listed and its parent has it. Over object storage, any name can be listed."""
        if not await self._can_be_listed(path):
            return False
        folder, name = _split(path)
        if not name:
            return True
        with suppress(StatusError):
            entries = await self._fresh_entries(folder) or {}
            return name in entries and entries[name].kind in (Kind.FOLDER, None)
        return False

    async def _find_in_listing(self, path: str, refusal: StatusError) -> Attributes | None:
        """Let the folder's listing decide, if the server refuses in this way even for a name that can't be there."""
        folder, name = _split(path)
        if not name or await self._refusal_of(f"{folder}/{_NEVER_THERE}") != refusal.code:
            raise refusal
        if await self._refusal_of(f"{folder}/.") is not None and not await self._refuses_every_stat(refusal):
            # OpenSSH lists a folder that can't be entered as empty.
            if await self.stat(folder) is None:
                return None
            raise refusal
        entries = await self._fresh_entries(folder) or {}
        self._traits.learn(Trait.POOR_STAT if name in entries else Trait.VAGUE_ABSENCE)
        if name in entries:
            # It may have come since the refusal.
            with suppress(StatusError):
                return await self._lstat(path)
        return entries.get(name)

    async def _refuses_every_stat(self, refusal: StatusError) -> bool:
        """Say whether the refusal concerns the request itself, since the top and the home folder get it too."""
        if refusal.code == Status.UNSUPPORTED:
            return True
        return await self._refusal_of("/") == refusal.code and await self._refusal_of("/~") == refusal.code

    async def _refusal_of(self, path: str) -> int | None:
        try:
            await self._lstat(path)
        except StatusError as refusal:
            return refusal.code
        return None

    async def _fresh_entries(self, folder: str) -> Entries | None:
        """Return a listing that begins after this call."""

        async def list_for_all() -> Entries | None:
            # The looks of one batch come within a moment.
            await asyncio.sleep(0.005)
            del self._next_listings[folder]
            return await self.entries(folder)

        if folder not in self._next_listings:
            self._next_listings[folder] = asyncio.create_task(list_for_all())
            self._next_listings[folder].add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._next_listings[folder])

    async def _lstat(self, path: str) -> Attributes:
        if Trait.NO_LSTAT not in self._traits:
            try:
                return await self._ask(Request.LSTAT, path)
            except StatusError as refusal:
                if refusal.code != Status.UNSUPPORTED:
                    raise
            self._traits.learn(Trait.NO_LSTAT)
        return await self._ask(Request.STAT, path)

    async def _ask(self, kind: Request, path: str) -> Attributes:
        return packets.decode_attributes(await self._connection.ask(kind, packets.path(path), expecting=Reply.ATTRS))

    def _learn_from(self, file: Attributes) -> None:
        if file.size is None:
            self._traits.learn(Trait.NO_SIZE if file.mtime else Trait.NO_SIZE_OR_MTIME)
        else:
            self._traits.learn(Trait.NO_MTIME)


def _split(path: str) -> tuple[str, str]:
    """Return the folder and the name. The top and the home folder have no name."""
    folder, _, name = path.rpartition("/")
    return folder, "" if path == "/~" else name


def _lacking(attributes: Attributes) -> set[str]:
    return {field for field in ("kind", "size", "mtime") if getattr(attributes, field) is None}


def _with_usable_names(page: _Page, folder: str) -> _Page:
    """Keep the entries that lie in the folder. Some servers put its path before each name, or `/` after a folder's."""
    own_path = f".{folder[2:]}/" if f"{folder}/".startswith("/~/") else f"{folder.rstrip('/')}/"
    usable = []
    for listed, line, attributes in page:
        name = listed.removeprefix(own_path).removesuffix("/")
        if name not in ("", ".", "..") and "/" not in name and "\0" not in name:
            usable.append((name, line, attributes))
    return usable


def _is_coarser(listed: Attributes, stated: Attributes) -> bool:
    """Say whether the two differ in a way that a write between the requests hardly explains."""
    if listed.size is None or listed.mtime is None or stated.mtime is None:
        return True
    return listed.mtime != stated.mtime and (listed.mtime % 60 == 0 or (listed.mtime - stated.mtime) % 900 == 0)
