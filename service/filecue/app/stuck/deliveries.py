"""Reporting a delivery that was replaced or removed before its jobs had finished with it."""

import math
from collections.abc import Callable, Mapping

from filecue.app.stuck.reporting import Owner
from filecue.handover.route import Route
from filecue.handover.stuck import Report
from filecue.rules.stuck import Cause
from filecue.rules.values import Fingerprint, Sight
from filecue.sources.protocol import Unreachable, Unreadable
from filecue.store.store import Store
from filecue.store.unread import Unread
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup

_PAGE = 200
_LOOK_AGAIN = 0.5
# How long one of a source that only another replica has in its config is left to that replica.
_LEFT_TO_OTHERS = 60.0
_REASONS = {
    Cause.REPLACED: "it was replaced before its jobs had finished with the earlier version ({size:,} bytes)",
    Cause.REMOVED: "it was removed before its jobs had finished with it ({size:,} bytes)",
}


class _TooEarly(Exception):
    """It can't be told yet whether the file will end up with the same content."""


def _is_same(given: Fingerprint, sight: Sight) -> bool:
    """An empty file has nothing that could be lost."""
    is_empty = sight.version is not None and given.version.is_empty and sight.version.is_empty
    return is_empty or given.matches(sight)


class LostDeliveries:
    """Judges each file that has left its run. One that was only touched, opened or sent again is no loss."""

    def __init__(self, store: Store, metrics: Metrics, clock: Clock, routes: Callable[[], Mapping[int, Route]]) -> None:
        self._store = store
        self._metrics = metrics
        self._clock = clock
        self._routes = routes
        self._wakeup = Wakeup()

    async def run(self) -> None:
        self._store.listeners.unread = self._wakeup.set
        while True:
            is_any_open = await self.judge_all()
            await self._wakeup.wait(_LOOK_AGAIN if is_any_open else math.inf)

    def look_soon(self) -> None:
        """A replica that has gone may have left some."""
        self._wakeup.set()

    async def judge_all(self) -> bool:
        """Report those that were lost. Returns whether any have to be looked at again."""
        is_any_open, after = False, 0
        while page := await self._store.unread.after(after, _PAGE):
            after = page[-1].key
            causes: dict[Unread, Cause | None] = {}
            for unread in page:
                try:
                    causes[unread] = await self._judge(unread)
                except _TooEarly:
                    is_any_open = True
            if causes:
                await self._close(causes)
        return is_any_open

    async def _judge(self, unread: Unread) -> Cause | None:
        route = self._routes().get(unread.source)
        if route is None:
            if self._clock.wall() - unread.time < _LEFT_TO_OTHERS:
                raise _TooEarly
            return None
        if unread.successor:
            return None if _is_same(unread.given, Sight(*unread.successor)) else Cause.REPLACED
        is_patient = self._clock.wall() - unread.time < route.trigger.rule.patience
        try:
            return await self._judge_by_looking(route, unread, is_patient=is_patient)
        except (Unreachable, Unreadable):
            if is_patient:
                raise _TooEarly from None
            return Cause.REPLACED

    async def _judge_by_looking(self, route: Route, unread: Unread, *, is_patient: bool) -> Cause | None:
        (sight,) = await route.source.look([unread.path])
        if sight.problem:
            raise Unreadable(sight.problem)
        if sight.version is None:
            # It may be absent because its successor has just been given a run, and taken away.
            again = await self._store.unread.after(unread.key - 1, 1)
            if again and again[0].successor:
                raise _TooEarly
            return Cause.REMOVED
        if sight.version == unread.given.version:
            return None
        if is_patient and self._clock.wall() - sight.version.changed_at < route.trigger.settle + _LOOK_AGAIN:
            raise _TooEarly
        if unread.given.sha256 and not sight.sha256 and sight.version.size == unread.given.version.size:
            sight = sight._replace(sha256=await route.source.digest(unread.path, "sha256"))
        return None if _is_same(unread.given, sight) else Cause.REPLACED

    async def _close(self, causes: Mapping[Unread, Cause | None]) -> None:
        reports: dict[int, tuple[Owner, Report]] = {}
        for unread, cause in causes.items():
            route = self._routes().get(unread.source)
            if cause and route:
                owner, reason = Owner.of(route), _REASONS[cause].format(size=unread.given.version.size)
                reports[unread.key] = owner, Report(cause, owner.locate(unread.path), reason, unread.job, unread.run_id)
        postings = {key: owner.posting(report) for key, (owner, report) in reports.items()}
        wanted = {key: posting for key, posting in postings.items() if posting}
        closed = await self._store.unread.close([unread.key for unread in causes], wanted)
        for key, (owner, report) in reports.items():
            if key in closed:
                report.warn(self._metrics, owner.trigger)
