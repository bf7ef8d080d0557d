"""Finding the files and subfolders that a source's trigger can't get past."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import islice

from filecue.app.stuck.pacing import Pace
from filecue.app.stuck.reporting import Reporting
from filecue.rules.changes import Change
from filecue.rules.stuck import Cause, Hindrance, Kind
from filecue.store.settling import Settling
from filecue.triggers.fileloop import FileLoop
from filecue.triggers.loop import PollLoop

_PAGE = 500
_MOST_PARTS = 1000
_SLACK = 1.0
_RECREATED = (
    "it holds files again after its run, and no marker. If they came late, no job has had them; a new marker gives "
    "them a run"
)


def unreadable_parts(loop: PollLoop) -> list[Hindrance]:
    """Return the subfolders that the last pass couldn't read."""
    context = loop.context
    parts = {context.locate(folder): f"the folder can't be read: {why}" for folder, why in loop.unread.items()}
    first = islice(sorted(parts.items()), _MOST_PARTS)
    return [Hindrance(path, Cause.UNREADABLE, path, reason, context.clock.wall()) for path, reason in first]


async def recreated_folders(loop: PollLoop) -> list[Hindrance]:
    """Return the folder units that hold files again after their run, and no marker."""
    folders = await loop.scanner.recreated.unchanged() if isinstance(loop, FileLoop) else []
    paths = map(loop.context.locate, sorted(folders)[:_MOST_PARTS])
    return [Hindrance(path, Cause.INCOMPLETE, path, _RECREATED, loop.context.clock.wall()) for path in paths]


def is_looking(loop: PollLoop) -> bool:
    """Say whether the loop's findings are up to date: it has made a pass, and isn't paused, closed or down."""
    context = loop.context
    is_open = context.trigger.schedule.is_open(context.clock.wall())
    return is_open and bool(loop.last_pass) and not (loop.mode or loop.problem)


class FileSurvey:
    """Holds the changes that one source's trigger is following against the record."""

    def __init__(self, loop: FileLoop, watched: Mapping[int, PollLoop], *, once: bool) -> None:
        self._watched = watched
        self.loop = loop
        self._context = loop.context
        self._changes: Settling = loop.tracker.left if once else loop.tracker.settling
        self._pace = Pace()
        self._was_looking = True
        # After a pause or a closed window, the reasons are out of date until the changes have been judged again.
        self._not_before = 0.0

    async def run(self, reporting: Reporting, least_age: float, *, has_rows: bool) -> None:
        """A wait that is younger than `least_age` isn't worth a write."""
        now, size = self._context.clock.monotonic(), len(self._changes)
        if not is_looking(self.loop):
            self._was_looking = not self.loop.last_pass
            return
        if not self._was_looking:
            self._was_looking, self._not_before = True, now + 2 * self._context.trigger.settle + _SLACK
        if now < self._not_before or not self._pace.is_due(now, size):
            return
        if has_rows:
            await self._end_waits(reporting)
        is_any_young = await self._record_waits(reporting, least_age)
        self._pace.note_look(self._context.clock.monotonic(), size, has_pending=is_any_young or reporting.has_pending)

    async def _end_waits(self, reporting: Reporting) -> None:
        """A wait lasts for as long as the trigger follows the file, and so through its guard window after a restart."""
        after = ""
        while rows := await self._context.store.hindrances.of_files(self._context.key, after, _PAGE):
            # A reload, or another replica, has taken the source over, and this loop has forgotten its changes.
            if self._watched.get(self._context.key) is not self.loop:
                return
            followed = self._changes.get(each.subject for each, has_fired in rows if not has_fired)
            await reporting.update(Kind.FILE, {each.subject: each for each, _ in rows}, (), followed)
            after = rows[-1][0].subject

    async def _record_waits(self, reporting: Reporting, least_age: float) -> bool:
        """Returns whether there are changes that are too young to tell."""
        context, hindered = self._context, 0
        changes, after = self._changes.hindered("", _PAGE)
        while after is not None:
            seen = list(self._hindrances(changes, least_age))
            hindered += len(seen)
            if seen:
                recorded = await context.store.hindrances.of_paths(context.key, [each.subject for each in seen])
                await reporting.update(Kind.FILE, recorded, seen)
            else:
                await asyncio.sleep(0)
            changes, after = self._changes.hindered(after, _PAGE)
        return hindered < len(self._changes)

    def _hindrances(self, changes: list[tuple[Change, Cause | None]], least_age: float) -> Iterator[Hindrance]:
        context = self._context
        now, wall, settle = context.clock.monotonic(), context.clock.wall(), context.trigger.settle
        for change, cause in changes:
            # Every file has to wait for one guard window.
            waited = now - change.first - settle
            keeps_changing = not change.reason and now - change.since < settle + _SLACK
            if cause is None and not keeps_changing:
                continue
            if cause in (None, Cause.UNSETTLED):
                cause, reason = Cause.UNSETTLED, "it keeps changing, so it never settles"
                waited = max(waited, change.since - change.first)
            else:
                reason = change.reason or ""
            if waited >= least_age:
                yield Hindrance(change.path, cause, context.locate(change.path), reason, wall - waited)
