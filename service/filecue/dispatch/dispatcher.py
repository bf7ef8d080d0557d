"""The queue of claimed runs, and a task for each of them under its job's semaphore."""

import asyncio
import math
from collections.abc import Coroutine, Mapping
from typing import Any

from filecue.actions import spools
from filecue.actions.groups import KILL_AFTER
from filecue.actions.orphans import Orphan
from filecue.actions.protocol import Action
from filecue.config.models import Settings
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.runner import OutsideWindows, Runner
from filecue.dispatch.supervision import Supervisor
from filecue.handover.route import Route
from filecue.rules.runs import Run
from filecue.rules.units import format_duration
from filecue.sources.protocol import Unreachable
from filecue.store.sources import HELD_REMOVED, HELD_RESTART
from filecue.store.store import Store
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.threads import in_thread
from filecue.system.wakeup import Wakeup

_HELD_UNREACHABLE = "its source is unreachable"
_HELD_CLOSED = "its trigger's windows are closed"
_RECHECK_SECONDS = 1.0
# A wall clock can be set, so a long wait is checked against it now and then.
_CLOCK_CHECK_SECONDS = 60.0
# Runs of a job that has left the config are claimed only to be passed on to their trigger's present job.
_LEFTOVER_CONCURRENCY = 32
_ORPHAN_OUTPUT = 64 * 1024


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        routes: Mapping[int, Route],
        actions: Mapping[str, Action],
        spool_folder: str,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._store = store
        self._routes = routes
        self._spool_folder = spool_folder
        self._clock = clock
        self._supervisor = Supervisor()
        self.reporter = Reporter(routes, list(settings.jobs), metrics)
        self._runner = Runner(store, settings.jobs, actions, self._supervisor, self.reporter, clock)
        self._semaphores: dict[str, asyncio.Semaphore] = {}
        self._delays_changed = Wakeup()
        self._attempts: set[asyncio.Task[None]] = set()
        self._recoveries: set[asyncio.Task[None]] = set()
        self._queue: asyncio.Queue[Run] = asyncio.Queue()
        self._orphans: list[tuple[Run, float]] = []
        # The sources whose runs are set aside until they can be read.
        self.unreachable: set[int] = set()
        self._closed: set[int] = set()

    async def prepare(self) -> None:
        """Before any trigger starts."""
        store, listeners = self._store, self._store.listeners
        spools.sweep(self._spool_folder)
        concurrency = {job: _LEFTOVER_CONCURRENCY for job, _ in await store.runs.open_counts()}
        concurrency |= {name: job.concurrency for name, job in self._settings.jobs.items()}
        self._semaphores = {job: asyncio.Semaphore(limit) for job, limit in concurrency.items()}
        # The store claims no more than the jobs have room for, so the queue is never full.
        self._queue = asyncio.Queue(sum(concurrency.values()))
        listeners.claimed = self._queue.put_nowait
        listeners.delayed = self._delays_changed.set
        listeners.withdrawn = self.reporter.withdrawn
        self._orphans = await store.runs.adopt_orphans()
        listeners.jobs = concurrency
        await store.runs.claim()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            for orphan, started in self._orphans:
                self._start(self._recoveries, self._recover(orphan, started))
            self._tasks.create_task(self._end_delays())
            while True:
                self._start(self._attempts, self._carry(await self._queue.get()))

    async def drain(self, hurry: asyncio.Event) -> None:
        """Start nothing more, give running jobs their grace or until `hurry`, and then end them."""
        self._runner.draining = True
        self._store.listeners.jobs = {}
        # Attempts of an earlier service are left to the next.
        for recovery in self._recoveries:
            recovery.cancel()
        if self._attempts:
            grace = format_duration(self._settings.shutdown_grace)
            self.reporter.log.info(
                "draining", runs=len(self._attempts), reason=f"running jobs get {grace}; a second signal ends them now"
            )
        await self._await_attempts(self._settings.shutdown_grace, hurry)
        self._supervisor.interrupt_all()
        await self._await_attempts(KILL_AFTER + 1, None)

    async def _await_attempts(self, seconds: float, hurry: asyncio.Event | None) -> None:
        deadline = self._clock.monotonic() + seconds
        # Behind a commit that may still be claiming runs.
        barrier = asyncio.ensure_future(self._store.runs.claim())
        while self._clock.monotonic() < deadline and not (hurry and hurry.is_set()):
            if not self._attempts and self._queue.empty() and (barrier.done() or self._store.database.trouble):
                break
            await asyncio.sleep(0.01)
        barrier.cancel()

    def _start(self, group: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(work)
        group.add(task)
        task.add_done_callback(group.discard)

    async def _carry(self, run: Run) -> None:
        route = self._routes[run.source]
        try:
            async with self._semaphores[run.job]:
                await self._runner.attempt(route, run)
        except Unreachable:
            await self._store.runs.hold_source(run, _HELD_UNREACHABLE)
            if route.key not in self.unreachable:
                self.unreachable.add(route.key)
                self._tasks.create_task(self._await_source(route))
        except OutsideWindows:
            await self._store.runs.hold_unbegun(run, _HELD_CLOSED, route.trigger.on_missed)
            if route.key not in self._closed:
                self._closed.add(route.key)
                self.reporter.log.info("runs_held", path=route.source.url, trigger=route.name, reason=_HELD_CLOSED)
                self._tasks.create_task(self._await_window(route))

    async def _await_window(self, route: Route) -> None:
        schedule = route.trigger.schedule
        while not schedule.is_open(wall := self._clock.wall()):  # noqa: ASYNC110
            await asyncio.sleep(min(schedule.next_opening(wall) - wall + 0.002, _CLOCK_CHECK_SECONDS))
        self._closed.discard(route.key)
        await self._store.runs.release_source(route.key, _HELD_CLOSED)

    async def _await_source(self, route: Route) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            try:
                await route.source.look([])
            except Unreachable:
                continue
            self.unreachable.discard(route.key)
            return await self._store.runs.release_source(route.key, _HELD_UNREACHABLE)

    async def _recover(self, run: Run, started: float) -> None:
        """Wait out an attempt that an earlier service began, and only then let the run go on."""
        job, route = self._settings.jobs.get(run.job), self._routes.get(run.source)
        orphan = Orphan(self._spool_folder, run.id, job.max_output if job else _ORPHAN_OUTPUT)
        timeout = None
        if orphan.lives():
            timeout = job.timeout if job else None
            processes = await in_thread(orphan.holders)
            reason = "its attempt from before the restart is still running"
            self.reporter.log.warning("run_waiting", **self.reporter.about(run), reason=reason, processes=processes)
        result = await self._supervisor.wait(orphan, timeout, max(self._clock.wall() - started, 0))
        if route and job and self._settings.resume_runs:
            return await self._runner.conclude(route, run, result)
        held_for = HELD_REMOVED if not route else None if self._settings.resume_runs else HELD_RESTART
        result = result._replace(outcome="interrupted")
        await self._store.runs.try_again(run, result, 0, held_for)
        return self.reporter.retrying(run, result, 0)

    async def _end_delays(self) -> None:
        while True:
            upcoming = await self._store.runs.wake_due()
            await self._delays_changed.wait(
                math.inf if upcoming is None else min(upcoming - self._clock.wall(), _CLOCK_CHECK_SECONDS)
            )
