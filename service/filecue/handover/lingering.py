"""Looking at files after their disposal, where a writer may have had them open without our knowing.

A file that grows was handed over too early. It is brought back into its source, where the whole of it gets a run.
"""

import math
from collections.abc import Callable, Sequence

from filecue.handover import alterations, stuck
from filecue.handover.route import Route
from filecue.rules import aside, delays, names
from filecue.rules.intents import Lingering
from filecue.rules.stuck import Cause
from filecue.rules.values import Sight
from filecue.sources.protocol import NameTaken, Source, Unreachable, Unreadable
from filecue.store.store import Store
from filecue.system import boundaries
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics

_CLOCK_TOLERANCE = 2.0
_FILLED_IN = (
    "it was written to after its move, and writers can't be seen here. If that was its sender, its upload wasn't "
    "finished when its job read it: deliver it again from {place}"
)


class LingeringFiles:
    """Looks at those of one source: after a guard window, and then after ever longer waits."""

    def __init__(self, store: Store, clock: Clock, metrics: Metrics, sweep: Callable[[str], None]) -> None:
        """`sweep` is given each hidden folder that a file has left."""
        self._store = store
        self._clock = clock
        self._metrics = metrics
        self._sweep = sweep
        self._is_first = True
        self._clock_offset = clock.wall() - clock.monotonic()
        # The monotonic time of the next step.
        self._due = 0.0

    def expect(self, seconds: float) -> None:
        """Note that another file is due after this time."""
        self._due = min(self._due, self._clock.monotonic() + seconds)

    async def step(self, route: Route) -> float:
        """Look at some of the files that are due, and return how long it is until more are."""
        if self._clock.monotonic() >= self._due:
            self._due = self._clock.monotonic() + await self._look_at_some(route)
        return max(self._due - self._clock.monotonic(), 0.0)

    async def _look_at_some(self, route: Route) -> float:
        files, upcoming = await self._store.lingering.due(route.key)
        is_first, self._is_first = self._is_first, False
        was_clock_set = self._was_clock_set()
        if not files and upcoming is None:
            return math.inf
        # At a start any of them may have grown. Once the clock has been set, their ages are unknown.
        if is_first or was_clock_set:
            await self._store.lingering.hasten(route.key, begin_anew=was_clock_set)
            return 0.0
        if upcoming is not None:
            return min(upcoming - self._clock.wall(), delays.LONGEST_RETRY)
        await self._look_at(route, files)
        return 0.0

    def _was_clock_set(self) -> bool:
        before, self._clock_offset = self._clock_offset, self._clock.wall() - self._clock.monotonic()
        return abs(self._clock_offset - before) > _CLOCK_TOLERANCE

    async def _look_at(self, route: Route, files: Sequence[Lingering]) -> None:
        mounts = await self._store.intents.target_mounts(route.key)
        ended: set[str] = set()
        later: dict[str, tuple[float, str | None]] = {}
        for root in {each.file.root for each in files}:
            group = [each for each in files if each.file.root == root]
            holder = route.holder(root, mounts)
            for each, sight in zip(group, await _look(holder, group), strict=True):
                if each.id in ended:
                    continue
                try:
                    await self._judge(route, holder, each, sight, ended, later)
                except Exception as error:
                    boundaries.contain(self._metrics, "disposal", error, trigger=route.name, run_id=each.run_id)
                    later[each.id] = self._clock.wall() + delays.LONGEST_RETRY, each.reason
        await self._store.lingering.update(ended, later)
        for each in files:
            hidden = aside.hidden_folder_of(each.file.present)
            if hidden and each.id in ended and not each.file.root:
                self._sweep(f"{hidden}/")

    async def _judge(
        self,
        route: Route,
        holder: Source,
        each: Lingering,
        sight: Sight,
        ended: set[str],
        later: dict[str, tuple[float, str | None]],
    ) -> None:
        now = self._clock.wall()
        end = each.since + route.trigger.linger
        try:
            if sight.problem:
                raise Unreachable(sight.problem)
            if await _has_changed(holder, each, sight):
                each = await self._tell_once(route, each, Cause.GREW, alterations.GREW)
                ended.update(await self._bring_back(route, each))
            elif not each.is_hidden and await _is_filled_in(holder, each, sight):
                # Whoever works on the target's files may have done that, so it must not run again unasked.
                await self._tell_once(route, each, Cause.CHANGED, _FILLED_IN.format(place=_place(route, each)))
                ended.add(each.id)
            elif now < end and not sight.absent:
                later[each.id] = min(now + max(now - each.since, route.trigger.settle), end), each.reason
            else:
                if each.is_hidden:
                    await holder.discard(each.file.present)
                ended.add(each.id)
        except (NameTaken, Unreachable, Unreadable) as error:
            if now > end and not (each.is_hidden or each.reason):
                # It has been published where it can no longer be seen, and nothing is left to do.
                ended.add(each.id)
                return
            if now > end + route.trigger.stuck_after:
                reason = f"it has waited as {_place(route, each)} since its disposal: {error}"
                each = await self._tell_once(route, each, Cause.LEFTOVER, reason)
            later[each.id] = now + delays.retry_delay(now - each.since), each.reason

    async def _bring_back(self, route: Route, grown: Lingering) -> list[str]:
        """Move the file and the rest of its set back into the source, and return their ids."""
        if not grown.is_hidden and _is_followed(route, grown):
            return [grown.id]
        # The file goes last, since only its look leads here again after a crash.
        members = [*await self._store.lingering.rest_of_set(grown), grown]
        for member in members:
            file = member.file
            (sight,) = await _look(route.holder(file.root, None), [member])
            if sight.version:
                await route.source.bring_back(file.root, file.present, file.subject)
            route.source.hints.path(file.relative)
        return [member.id for member in members]

    async def _tell_once(self, route: Route, each: Lingering, cause: Cause, reason: str) -> Lingering:
        reason = names.printable(reason)
        if each.reason is None or (cause is Cause.LEFTOVER and reason != each.reason):
            path = route.locate(each.file.subject).rstrip("/")
            await stuck.tell(self._store, self._metrics, route, cause, path, reason, run_id=each.run_id)
            return each._replace(reason=reason)
        return each


async def _look(holder: Source, files: Sequence[Lingering]) -> list[Sight]:
    try:
        return await holder.look([each.file.present for each in files])
    except Unreachable as error:
        return [Sight(problem=str(error))] * len(files)


async def _has_changed(holder: Source, each: Lingering, sight: Sight) -> bool:
    """Say whether more has been written to the file. Anyone can touch or replace one that has been published."""
    given = each.file.given
    if sight.version is None or sight.version.looks_like(given.version):
        return False
    if not given.version.has_size:
        # Only its new time can show that it has grown.
        return True
    if not each.is_hidden:
        return await holder.has_grown(each.file.present, given)
    return sight.version.size != given.version.size or await _is_filled_in(holder, each, sight)


async def _is_filled_in(holder: Source, each: Lingering, sight: Sight) -> bool:
    """Say whether the file has its size and other bytes. Some clients set the size first, and others the time last."""
    given = each.file.given
    if sight.version is None or sight.version.size != given.version.size or sight.version.looks_like(given.version):
        return False
    has_hash = given.sha256 is not None and each.file.role != "folder"
    return has_hash and await holder.digest(each.file.present, "sha256") not in (None, given.sha256)


def _place(route: Route, each: Lingering) -> str:
    return f"{each.file.root or route.source.url.rstrip('/')}/{each.file.present}".rstrip("/")


def _is_followed(route: Route, each: Lingering) -> bool:
    """Say whether the file has been published where its own trigger sees it change, and runs it."""
    inside = route.source.relative(_place(route, each))
    return inside is not None and route.selection.wants(inside)
