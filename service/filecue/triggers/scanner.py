"""Passes: listing folders, and handing what differs from the ledger to the trigger."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, takewhile
from operator import eq

from filecue.rules import names
from filecue.rules.values import Version, token
from filecue.sources.protocol import Listing, Page
from filecue.triggers.context import Context
from filecue.triggers.files import FileTracker
from filecue.triggers.standing import Standing

_OFFERED_AT_ONCE = 256
_RECORDED_AT_ONCE = 4096


class Scanner:
    def __init__(self, context: Context, standing: Standing, tracker: FileTracker) -> None:
        self._context = context
        self._standing = standing
        self._tracker = tracker
        self._knows_folders = False
        self._held_absences = False
        self._existing: list[tuple[str, Version]] = []
        # The subfolders that can't be read, with the reason.
        self.unread: dict[str, str] = {}
        # How many files the present or last full pass has listed.
        self.files = 0

    async def full_pass(self, between: Callable[[], Awaitable[None]]) -> None:
        """`between` is called after each step, so that a long pass keeps no arrival waiting."""
        context = self._context
        await self._standing.establish()
        if not self._knows_folders:
            for folder, huge in (await context.store.ledger.folders(context.key)).items():
                if context.selection.enters(folder):
                    context.folders[folder].huge = huge
            self._knows_folders = True
        self.files = 0
        self._held_absences = False
        with self._tracker.one_wave() as wave:
            await self._walk({"": True}, wave, between)
        await self._standing.passed(self.unread, all_there=not self._held_absences)

    def refocus(self) -> None:
        self._knows_folders = False
        self.unread = {
            folder: reason for folder, reason in self.unread.items() if self._context.selection.enters(folder)
        }

    async def hinted_pass(self, folders: Mapping[str, bool], between: Callable[[], Awaitable[None]]) -> None:
        await self._walk(folders, None, between)

    async def _walk(self, tops: Mapping[str, bool], wave: int | None, between: Callable[[], Awaitable[None]]) -> None:
        context = self._context
        stack = [top for top in tops.items() if context.selection.enters(top[0])]
        missing = []
        while stack:
            offered = stack[: -_OFFERED_AT_ONCE - 1 : -1]
            listings = await context.source.list_folders([folder for folder, _ in offered])
            del stack[-len(listings) :]
            await self._standing.met_mounts({listing.mount for listing in listings})
            pages = []
            for listing, (_, deep) in zip(listings, offered, strict=False):
                self._note_trouble(listing)
                if listing.problem:
                    continue
                stack += [(folder, True) for folder in self._next_folders(listing, deep)]
                if wave is not None:
                    self.files += listing.size
                pages += [(listing.folder, page) for page in self._changed_pages(listing)]
                if listing.missing:
                    missing.append(listing.folder)
            await self._compare_all(pages, wave, between)
            await between()
        if not self._standing.swapped:
            for folder in sorted(missing, reverse=True):
                context.folders.remove(folder)

    def _next_folders(self, listing: Listing, deep: bool) -> Iterable[str]:
        folders = self._context.folders
        known = folders[listing.folder]
        known.listed = not listing.missing
        new = (folder for folder in listing.subfolders if deep or not folders[folder].listed)
        # A folder that has gone is listed too: as missing, which makes its files absent.
        return chain(known.subfolders.difference(listing.subfolders) if known.subfolders else (), new)

    def _note_trouble(self, listing: Listing) -> None:
        folder, problem = listing.folder, listing.problem
        if problem == self.unread.get(folder):
            return
        path = self._context.locate(folder)
        if problem:
            # It stays known, so that its parent's next listing still leads to it.
            self._context.folders[folder].digests.clear()
            self.unread[folder] = problem
            self._context.log.warning("folder_unreachable", path=path, reason=problem)
            return
        del self.unread[folder]
        self._context.log.info("folder_reachable", path=path)
        if self._standing.baselines.open:
            self._context.source.hints.everything("a folder can be read for the first time")

    def _changed_pages(self, listing: Listing) -> list[Page]:
        known = self._context.folders[listing.folder]
        pages = listing.pages
        sharded = pages[0].shard is not None
        if sharded == (None in known.digests):
            known.digests.clear()
        if known.huge and not sharded and known.digests.get(None) != pages[0].digest:
            pages = _split(pages[0])
        known.huge = known.huge or sharded
        return [page for page in pages if known.digests.get(page.shard) != page.digest]

    async def _compare_all(
        self, pages: list[tuple[str, Page]], wave: int | None, between: Callable[[], Awaitable[None]]
    ) -> None:
        context = self._context
        while pages:
            # Shards come one at a time: those of a folder that is new have no rows to bound them.
            some = list(takewhile(lambda each: each[1].shard is None, pages)) or pages[:1]
            rows = await context.store.ledger.pages(context.key, [(folder, page.shard) for folder, page in some])
            for (folder, page), known in zip(some, rows, strict=False):
                await self._compare(folder, page, known, wave)
                if len(self._existing) >= _RECORDED_AT_ONCE:
                    await self._record_existing()
            await self._record_existing()
            if pages := pages[len(rows) :]:
                await between()

    async def _compare(self, folder: str, page: Page, known: dict[str, str], wave: int | None) -> None:
        context = self._context
        entries = page.entries()
        if len(known) == len(entries) and all(map(eq, map(known.get, entries), map(token, entries.values()))):
            context.folders[folder].digests[page.shard] = page.digest
            return
        changed = [
            (names.join(folder, name), Version._make(triple))
            for name, triple in entries.items()
            if known.get(name) != token(triple)
        ]
        absent = [
            path for name in known.keys() - entries.keys() if context.selection.wants(path := names.join(folder, name))
        ]
        if absent and self._standing.swapped:
            self._held_absences, absent = True, []
        else:
            # From here on, what differs is followed by name.
            context.folders[folder].digests[page.shard] = page.digest

        baselines = self._standing.baselines
        if baselines.open:
            if context.trigger.existing == "ignore":
                wall, arrived = context.clock.wall(), list[tuple[str, Version]]()
                for file in changed:
                    (self._existing if baselines.existed(*file, wall) else arrived).append(file)
                changed = arrived
            await self._tracker.forget([path for path in absent if baselines.left_unwatched(path)])
        self._tracker.notice(changed, wave)
        # A recorded file gets a closer look, which marks it if it is torn or has been replaced.
        recorded = [path for path, _ in changed if names.split(path)[1] in known] if known else []
        # A listing can skip an entry that is renamed under it, so each absence is confirmed by name.
        await self._tracker.look_at(absent + recorded, wave=wave)

    async def _record_existing(self) -> None:
        if self._existing:
            existing, self._existing = self._existing, []
            await self._context.store.ledger.record_existing(self._context.key, existing)


def _split(page: Page) -> Sequence[Page]:
    """The shards of a folder that was once huge, so that its ledger rows are never read all at once."""
    entries = page.entries()
    shards = names.by_shard(list(entries), entries.values())
    return [Page(shard, hash(tuple(part)), partial(dict, part)) for shard, part in enumerate(shards)]
