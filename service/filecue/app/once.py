"""`--once`: knowing when all is done, and whether it went well."""

import asyncio

from filecue.app.parts import Parts
from filecue.app.steward import Steward
from filecue.dispatch.dispatcher import Dispatcher
from filecue.store.store import Store
from filecue.system import boundaries


class Once:
    def __init__(self, store: Store, parts: Parts, dispatcher: Dispatcher, steward: Steward) -> None:
        self._store = store
        self._parts = parts
        self._dispatcher = dispatcher
        self._steward = steward
        self._is_done = False

    async def stop_when_done(self, stop: asyncio.Event) -> None:
        while not ((is_quiet := self._parts.are_quiet()) and await self._is_idle()):  # noqa: ASYNC110
            await asyncio.sleep(0.02 if is_quiet else 0.01)
        await self._dispatcher.sweep_downloads()
        self._is_done = True
        stop.set()

    async def went_well(self) -> bool:
        parts, dispatcher = self._parts, self._dispatcher
        return self._is_done and not (
            dispatcher.reporter.failures
            or boundaries.any_reported(parts.shared.metrics)
            or dispatcher.waits.any_unreachable
            or any(each.deadlines and each.deadlines.missed for each in parts.timekeepers)
            or any(state != "held" for _, state in await self._store.runs.open_counts())
            or any(disposer.failing for disposer in parts.disposers.values())
            or not all(loop.is_whole for loop in parts.loops.values())
        )

    async def _is_idle(self) -> bool:
        store, parts, cut_off = self._store, self._parts, self._dispatcher.cut_off
        await self._steward.sentinel.look(parts.loops, parts.shared.troubled, at_once=True)
        if await store.runs.are_idle(list(cut_off), but_reports=True):
            await self._steward.report_stuck()
            await store.notices.hasten()
        if self._dispatcher.is_stalled:
            return parts.are_quiet()
        # A suspect that is held gets its turn. This is asked first too, since the turn may pass during the write.
        was_busy = self._dispatcher.isolation.is_busy
        is_idle = await store.runs.are_idle(list(cut_off))
        return is_idle and not (was_busy or self._dispatcher.isolation.is_busy) and parts.are_quiet()
