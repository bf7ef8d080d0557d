"""Measuring a source for a condition."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from zlib import crc32

from filecue.rules import names
from filecue.rules.conditions import MOST_FILES, OF_EACH_FILE, Stillness, count_holds
from filecue.rules.values import Triple, Version
from filecue.sources.protocol import NO_SIZES, NO_TIMES, Detail, Listing, Page, walk
from filecue.triggers.census import Census, Unsettled
from filecue.triggers.context import Context
from filecue.triggers.drift import Drift
from filecue.triggers.standing import Standing

# A file's place among those that match, its path and its version.
_Match = tuple[float, str, Triple]
_UNREADABLE = "one of its files can't be read"


@dataclass
class Reading:
    # The selected files, and their bytes.
    count: int = 0
    used: int = 0
    unread: dict[str, str] = field(default_factory=dict)
    value: float | None = None
    # None is unknown.
    holds: bool | None = None
    # The files that meet the condition, and some or all of them.
    matches: int = 0
    listed: list[_Match] = field(default_factory=list)
    # The changes that a firing would use up, and whether any of them concerns the condition.
    changes: list[tuple[str, Version | None]] = field(default_factory=list)
    is_changed: bool = False
    # A digest of all names and sizes.
    sizes: int = 0
    # A file would match if it were known to be stable.
    warming: bool = False
    # For a count: the files among `count` that have not settled.
    unsettled: Unsettled = field(default_factory=Unsettled)
    # The monotonic time for another check, if only such files keep it from holding.
    settles_at: float = math.inf
    # It holds for none of the files that have counted so far, so it will be a new rise when the others have settled.
    has_fallen: bool = False

    def files(self) -> list[tuple[str, Version]]:
        return [(path, Version._make(version)) for _, path, version in heapq.nsmallest(MOST_FILES, self.listed)]


class Gauge:
    def __init__(self, context: Context, standing: Standing) -> None:
        self._context = context
        self._standing = standing
        self._condition = context.trigger.condition
        self._stillness = Stillness(self._condition.stable_for or 0.0)
        self._of_each = self._condition.check in OF_EACH_FILE
        self._still_each = self._of_each and not self._condition.every_file and bool(self._condition.stable_for)
        self._census = Census(context) if self._condition.check == "file_count" else None
        # The last count, if it didn't hold and all of its files had settled.
        self._idle_count: int | None = None
        self.drift = Drift(context, standing)

    @property
    def can_tally(self) -> bool:
        """Whether counts and sums are enough to tell if the condition holds."""
        return not (self._of_each or self._condition.changed or self._condition.stable_for)

    def begin_afresh(self) -> None:
        self._stillness = Stillness(self._condition.stable_for or 0.0)

    async def read(self, *, in_full: bool) -> Reading:
        """Only `in_full` does it name the files. Raises Unreachable."""
        context, condition, reading = self._context, self._condition, Reading()
        if self._idle_count and not in_full and await self._count_names() == self._idle_count:
            # It can't hold, whichever files have settled, so their versions needn't be read.
            return Reading(count=self._idle_count, value=self._idle_count, holds=False, matches=self._idle_count)
        self._idle_count = None
        self._stillness.begin(context.clock.monotonic())
        if condition.check != "free_space":
            await self._walk(reading, in_full=in_full)
        if reading.unread or (self._standing.swapped and not reading.count):
            return reading

        if self._of_each:
            reading.holds = reading.matches > 0 and (not condition.every_file or reading.matches == reading.count)
        elif self._census:
            self._judge_count(reading, self._census)
        else:
            reading.value = await self._total(reading)
            reading.holds, reading.matches = condition.when.holds(reading.value), reading.count
        if self._still_each:
            reading.holds = reading.holds or (None if reading.warming else False)
        elif condition.stable_for:
            is_still = self._stillness.is_still("", reading.sizes, context.clock.monotonic())
            reading.warming = reading.holds is not False and is_still is None
            if reading.holds is not False and not is_still:
                reading.holds = is_still
        if condition.changed and not reading.is_changed:
            # A changed file may be among those that are not yet known to be stable.
            reading.warming = reading.warming and self._still_each
            reading.holds = None if reading.warming or reading.settles_at < math.inf else False
        self._stillness.end()
        return reading

    async def _count_names(self) -> int | None:
        """Count the selected files without looking at any. Return None if a folder can't be read."""
        count = 0
        async for listings in walk(self._context.source, "names"):
            await self._standing.met_mounts({listing.mount for listing in listings})
            if any(listing.problem for listing in listings):
                return None
            count += sum(listing.size for listing in listings)
        return count

    def _judge_count(self, reading: Reading, census: Census) -> None:
        when, unsettled = self._condition.when, census.unsettled
        settled, waits = reading.count - unsettled.count, unsettled.count > unsettled.stalled
        reading.unsettled, reading.value, reading.matches = unsettled, settled, settled
        reading.holds = count_holds(when, settled, reading.count, starting=census.is_starting, waits=waits)
        reading.has_fallen = not (when.holds(settled) or when.holds(settled + unsettled.had_counted))
        if waits and when.holds(reading.count):
            reading.settles_at = unsettled.next_due
        if not (unsettled.count or when.holds(reading.count)):
            self._idle_count = reading.count

    async def _total(self, reading: Reading) -> float:
        check, when = self._condition.check, self._condition.when
        if check == "used_space" and when.unit == "bytes":
            return reading.used
        space = await self._context.source.space()
        return when.of_space(space.free if check == "free_space" else reading.used, space.total)

    async def _walk(self, reading: Reading, *, in_full: bool) -> None:
        context, census, seen = self._context, self._census, set()
        detail: Detail = "versions" if in_full or census else "sizes"
        if census:
            census.begin()
        async for listings in walk(context.source, detail):
            await self._standing.met_mounts({listing.mount for listing in listings})
            for listing in listings:
                seen.add(listing.folder)
                reading.count += listing.size
                reading.used += listing.used
                if listing.problem:
                    reading.unread[listing.folder] = listing.problem
                elif census and not census.is_at_rest(listing) and not await census.take_in(listing):
                    reading.unread[listing.folder] = _UNREADABLE
                elif in_full:
                    for page in listing.pages:
                        await self._take_in(reading, listing, page)
        if not reading.unread:
            context.source.twins.keep_only(seen)
            if census:
                census.end(seen)
        if self._condition.changed and not reading.unread:
            self._note_gone(reading, await self.drift.gone_with_folders(seen))

    def _note_gone(self, reading: Reading, gone: list[str]) -> None:
        reading.changes += [(path, None) for path in gone]
        reading.is_changed = reading.is_changed or (bool(gone) and not self._of_each)

    async def _take_in(self, reading: Reading, listing: Listing, page: Page) -> None:
        condition, folder, entries = self._condition, listing.folder, page.entries()
        sizes = [version[0] for version in entries.values()]
        if min(sizes, default=0) < 0:
            reading.unread[folder] = _UNREADABLE
            return
        if lacking := self._lacking(entries.values()):
            reading.unread[folder] = lacking
            return
        reading.used += sum(sizes)
        changed, gone = await self.drift.of_page(folder, page, entries) if condition.changed else ({}, [])
        self._note_gone(reading, gone)
        if condition.stable_for and not self._still_each:
            described = (f"{folder}/{name}\0{size}" for name, size in zip(entries, sizes, strict=True))
            reading.sizes += sum(map(crc32, map(names.to_bytes, described)))
        if self._census and self._census.unsettled.count:
            # A file that is still settling keeps its change, for when it counts.
            entries = {name: entries[name] for name in entries if self._census.has_settled(folder, page, name)}
            changed = {name: changed[name] for name in changed if name in entries}
        if not self._of_each:
            # The oldest first.
            self._list(reading, ((version[1], names.join(folder, name), version) for name, version in entries.items()))
            reading.changes += changed.values()
            reading.is_changed = bool(reading.changes)
        elif entries:
            matching = self._match_each(reading, folder, entries, sizes)
            # One that doesn't match yet keeps its change, for when it has grown old or become stable.
            counted = [changed[name] for name in matching if name in changed]
            reading.changes += counted
            reading.is_changed = reading.is_changed or bool(counted)

    def _lacking(self, versions: Iterable[Triple]) -> str | None:
        """Return the reason if the check needs what a server doesn't state of one of these files."""
        check = self._condition.check
        needs_sizes = check in ("file_size", "used_space") or self._condition.stable_for
        # A local file has a ctime, and so all else too.
        for version in (Version._make(each) for each in versions if each[2] <= 0):
            if needs_sizes and not version.has_size:
                return NO_SIZES
            if check == "file_age" and not version.has_mtime:
                return NO_TIMES
        return None

    def _match_each(self, reading: Reading, folder: str, entries: dict[str, Triple], sizes: list[int]) -> list[str]:
        condition, clock = self._condition, self._context.clock
        when, wall, now = condition.when, clock.wall(), clock.monotonic()
        values: list[float] = list(sizes)
        if condition.check == "file_age":
            values = [max(wall - version[1] / 1e9, 0.0) for version in entries.values()]
        furthest = min if when.direction > 0 else max
        if not reading.matches:
            known = [] if reading.value is None else [reading.value]
            reading.value = furthest(values + known)
        matching = {name: value for name, value in zip(entries, values, strict=True) if when.holds(value)}
        if self._still_each:
            still = {name: self._stillness.is_still(f"{folder}/{name}", entries[name][0], now) for name in matching}
            reading.warming = reading.warming or None in still.values()
            matching = {name: value for name, value in matching.items() if still[name]}
        if matching:
            known = [reading.value] if reading.matches and reading.value is not None else []
            reading.value = furthest([*matching.values(), *known])
        reading.matches += len(matching)
        self._list(
            reading,
            ((value * when.direction, names.join(folder, name), entries[name]) for name, value in matching.items()),
        )
        return list(matching)

    def _list(self, reading: Reading, matches: Iterable[_Match]) -> None:
        reading.listed += matches
        if len(reading.listed) > 2 * MOST_FILES:
            reading.listed = heapq.nsmallest(MOST_FILES, reading.listed)
