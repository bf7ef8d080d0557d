"""The queue of claimed runs, and a task for each of them under its job's semaphore."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial

from filecue.actions import spools
from filecue.actions.groups import KILL_AFTER
from filecue.actions.kinds import Actions
from filecue.actions.protocol import Action
from filecue.config.jobs import Job
from filecue.config.models import Settings
from filecue.dispatch.isolation import HELD_SUSPECT, Isolation
from filecue.dispatch.lookahead import GATHER_SECONDS, RUNS_AHEAD, Lookahead, eligible_jobs
from filecue.dispatch.outcomes import Outcomes
from filecue.dispatch.recovery import Recovery
from filecue.dispatch.remotes import Remotes, whereabouts_of
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.rescue import Rescue
from filecue.dispatch.runner import OutsideWindows, Runner
from filecue.dispatch.semaphores import JobSemaphore
from filecue.dispatch.supervision import CANCELLED, Supervisor
from filecue.dispatch.waits import HELD_CLOSED, HELD_UNREACHABLE, Waits
from filecue.handover.route import Route
from filecue.rules.runs import KEPT_RESULT, Run, take_kept_result
from filecue.rules.units import format_duration
from filecue.sources.protocol import Unreachable
from filecue.store.sources import HELD_REMOVED
from filecue.store.store import Store
from filecue.system.boundaries import keep_trying
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics

# Runs of a job that has left the config are claimed only to be passed on to their trigger's present job.
_LEFTOVER_CONCURRENCY = 32
# Time for an attempt that runs elsewhere to get under way, before it is left to the next service.
_LEAVE_AFTER = 1.0


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        routes: Mapping[int, Route],
        maker: Actions,
        actions: Mapping[str, Action],
        spool_folder: str,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._store = store
        self._routes = dict(routes)
        # These keep what a reload has removed, for the runs that are under way.
        self._jobs, self._actions = dict(settings.jobs), dict(actions)
        self._spool_folder = spool_folder
        self._clock = clock
        self._metrics = metrics
        self._supervisor = Supervisor(metrics)
        self.reporter = Reporter(self._routes, metrics)
        self._remotes = Remotes(store, maker, self._supervisor)
        self._outcomes = Outcomes(store, self._jobs, self._routes, self._supervisor, self.reporter, clock)
        self._runner = Runner(
            store, self._jobs, self._actions, self._supervisor, self._remotes, self._outcomes, self.reporter, clock
        )
        self._sweeper = self._runner.download_sweeper
        self._recovery = Recovery(store, self._outcomes, self._remotes, self._supervisor, self.reporter, spool_folder)
        self._rescue = Rescue(
            store, self._routes, self._outcomes, self._recovery, self._remotes, self._runner.secrets, clock, metrics
        )
        self.isolation = Isolation(store, self._outcomes, self.reporter, clock, self._local_runs, self._publish_limits)
        self._runner.on_launcher_struck = self.isolation.count_against_launcher
        self._runner.gates.on_new_limits = self._publish_limits
        self.interrupt_running = self._supervisor.interrupt_running
        self._rebuilding: set[int] = set()
        self._is_reloading = False
        self._rebuilt = asyncio.Event()
        self._semaphores: dict[str, JobSemaphore] = {}
        self.waits = Waits(store, clock, metrics)
        self._attempts: dict[asyncio.Task[None], Run] = {}
        self._recoveries: dict[asyncio.Task[None], Run] = {}
        # By key: the latest claim of each run that this service has, from its commit to the end of its task.
        self._claims: dict[int, Run] = {}
        self._lookahead = Lookahead(self._semaphores, self._claims, self._publish_limits)
        self._runner.on_attempt_ended = self._lookahead.note_attempt
        # The store claims no more than the jobs have room for, which bounds it.
        self._queue: asyncio.Queue[Run] = asyncio.Queue()
        # The attempts of an earlier service that have yet to get a task, each with the time at which it began.
        self._orphans: list[tuple[Run, float]] = []

    async def prepare(self) -> None:
        """Before any trigger starts."""
        listeners = self._store.listeners
        listeners.claimed = partial(self._hand_on, self._enqueue)
        listeners.delayed = self.waits.delays_changed.set
        listeners.withdrawn = self.reporter.withdrawn
        listeners.cancelling = self.cancel
        listeners.cancelled = lambda run: self.reporter.ended(run, "cancelled", CANCELLED)
        await self._adopt_orphans()
        spools.sweep(self._spool_folder, {run.id for run, _ in self._orphans})
        await self._set_limits()

    async def take_over(self) -> None:
        """A replica has come or gone. Nobody may be left to wait for what it had begun, held or put off."""
        if self._runner.draining:
            return
        await self._store.runs.release_all([HELD_UNREACHABLE, HELD_CLOSED, HELD_SUSPECT])
        await self.adopt()
        self._remotes.sweep_wanted.set()
        await self._set_limits()

    async def adopt(self) -> None:
        if not self._runner.draining:
            await self._adopt_orphans()
            await self._recover_orphans()

    async def _adopt_orphans(self) -> None:
        adopted = await self._store.runs.adopt_orphans()
        self._orphans += adopted
        for orphan, _ in adopted:
            self._claims[orphan.key] = orphan
            self._note_cancel(orphan)

    def seek(self, jobs: Collection[str], *, greedy: bool = False) -> None:
        """Claim runs that other replicas have left waiting."""
        if wanted := [job for job in jobs if self._store.listeners.jobs.get(job)]:
            self._store.runs.claim(wanted, greedy=greedy)

    def start_only_while(self, condition: Callable[[], bool]) -> None:
        self._runner.may_start = condition

    def _hand_on(self, step: Callable[[Run], None], run: Run) -> None:
        """Take a claimed run one step towards its task. After an unexpected error it goes back to the store."""
        try:
            step(run)
        except Exception as error:
            self._claims.pop(run.key, None)
            self._rescue.give_back(run, error)

    def _enqueue(self, run: Run) -> None:
        self._claims[run.key] = run
        self._note_cancel(run)
        self._queue.put_nowait(run)

    def _note_cancel(self, run: Run) -> None:
        """A cancel outlasts a hold and a restart, and one that came too late must not hit the run's retry."""
        if run.cancelling:
            self._supervisor.cancelled.add(run.key)
        else:
            self._supervisor.cancelled.discard(run.key)

    async def _recover_orphans(self) -> None:
        """Give each adopted attempt a task. Its job may still be at work, so an error leaves it for the next call."""
        while self._orphans and not self._runner.draining:
            orphan, started = self._orphans[0]
            self._start(self._recoveries, orphan, partial(self._recover, started=started))
            del self._orphans[0]

    def pause(self, sources: Collection[int]) -> None:
        """These, and no others."""
        self._runner.paused = sources

    def cancel(self, runs: Collection[int]) -> None:
        for run in runs:
            self._supervisor.cancel(run)

    async def take_retried(self) -> None:
        """An operator may have retried a run of a job that has left the config, which nothing claims so far."""
        if self._semaphores and set(await self._store.runs.waiting_jobs()) - self._semaphores.keys():
            await self._set_limits()

    def let_go(self, sources: Collection[int]) -> None:
        """Before a reload rebuilds or removes these sources. Their runs that come up meanwhile wait for it."""
        self._rebuilt.clear()
        self._rebuilding, self._is_reloading = set(sources), True
        self.waits.forget(self._rebuilding)

    async def reload(self, settings: Settings, routes: Mapping[int, Route], actions: Mapping[str, Action]) -> None:
        """`actions` are those of the jobs that are new or have changed."""
        self._settings = settings
        self._jobs.update(settings.jobs)
        self._actions.update(actions)
        self._outcomes.configured = settings.jobs
        for job in actions:
            self._runner.gates.open(job, forced=True)
        self._routes.clear()
        self._routes.update(routes)
        self._rebuilding, self._is_reloading = set(), False
        self._rebuilt.set()
        self.waits.delays_changed.set()
        await self._set_limits()

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def cut_off(self) -> Collection[str]:
        """The jobs whose destinations can't be reached."""
        return self._runner.gates.outages.keys()

    def under_way(self, jobs: Collection[str]) -> list["asyncio.Task[None]"]:
        return [task for task, run in (self._attempts | self._recoveries).items() if run.job in jobs]

    async def _set_limits(self) -> None:
        concurrency = dict.fromkeys(
            [*self._jobs, *(job for job, _ in await self._store.runs.open_counts())], _LEFTOVER_CONCURRENCY
        )
        concurrency |= {name: job.concurrency for name, job in self._settings.jobs.items()}
        for job, limit in concurrency.items():
            self._semaphores.setdefault(job, JobSemaphore(limit)).limit = limit
        self._lookahead.allow(eligible_jobs(self._settings, is_state_shared=self._store.database.is_shared))
        self._store.listeners.concurrency = concurrency
        self._store.listeners.max_running = self._settings.max_running
        self._runner.gates.set_concurrency(concurrency)
        self.reporter.introduce(self._settings.jobs)
        await self._store.runs.claim()

    def _publish_limits(self) -> None:
        """Tell the store how many runs of each job it may claim."""
        may_claim = not (self._runner.draining or self.isolation.blocks_claims)
        limits, fast_jobs = self._runner.gates.limits, self._lookahead.fast_jobs
        extended = {job: limits[job] + RUNS_AHEAD for job in fast_jobs if job not in self.cut_off}
        self._store.listeners.jobs = {**limits, **extended} if may_claim else {}
        self._store.database.gather_seconds = GATHER_SECONDS if fast_jobs else 0.0

    def _local_runs(self) -> set[int]:
        """Return the keys of the claimed runs, apart from those whose attempts run elsewhere."""
        return {
            key for key, run in self._claims.items() if not (whereabouts_of(run) or self._remotes.is_following(run))
        }

    @property
    def is_stalled(self) -> bool:
        """Unexpected errors that keep coming are in the way of all that is left to do."""
        stalled = self._rescue.stalled
        return self._claims.keys() <= stalled and bool(stalled or self._store.database.has_failing_step)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            background: dict[str, Callable[[], Awaitable[None]]] = {
                "recovery": self._recover_orphans,
                "delays": self.waits.end_delays,
                "sweeps": partial(self._remotes.keep_sweeping, self._used_jobs),
                "downloads": partial(self._sweeper.keep_sweeping, self._routes.values, lambda: self._settings.history),
                "isolation": self.isolation.pass_turns_on,
            }
            for name, work in background.items():
                self._tasks.create_task(keep_trying(self._metrics, name, work))
            while True:
                self._hand_on(self._start_attempt, await self._queue.get())

    async def drain(self, hurry: asyncio.Event) -> None:
        """Start nothing more, give running jobs their grace or until `hurry`, and then end them."""
        self._runner.draining = True
        self._supervisor.begin_shutdown()
        self._lookahead.allow(())
        self._publish_limits()
        self._rebuilt.set()
        asyncio.get_running_loop().call_later(_LEAVE_AFTER, self._supervisor.leave_to_next_service)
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

    async def sweep_downloads(self) -> None:
        """Remove the downloads that nothing needs, when no more runs will follow."""
        await self._sweeper.sweep(self._routes.values(), self._settings.history, is_last=True)

    async def _await_attempts(self, seconds: float, hurry: asyncio.Event | None) -> None:
        deadline = self._clock.monotonic() + seconds
        # Behind a commit that may still be claiming runs.
        barrier = asyncio.ensure_future(self._store.runs.claim())
        while self._clock.monotonic() < deadline and not (hurry and hurry.is_set()):
            if not self._attempts and self._queue.empty() and (barrier.done() or self._store.database.trouble):
                break
            await asyncio.sleep(0.01)
        barrier.cancel()

    def _start_attempt(self, run: Run) -> None:
        self._start(self._attempts, run, self._carry_after_crashes if run.crashes else self._carry)

    def _start(self, group: dict["asyncio.Task[None]", Run], run: Run, work: Callable[[Run], Awaitable[None]]) -> None:
        task = self._tasks.create_task(self._within_boundary(run, work))
        group[task] = run
        task.add_done_callback(group.pop)

    async def _within_boundary(self, run: Run, work: Callable[[Run], Awaitable[None]]) -> None:
        try:
            await work(run)
        except Exception as error:
            await self._rescue.see_through(run, error, lambda: self._claims.get(run.key) is run)
        finally:
            if self._claims.get(run.key) is run:
                del self._claims[run.key]

    async def _carry_after_crashes(self, run: Run) -> None:
        def is_off() -> bool:
            return self._runner.draining or run.key in self._supervisor.cancelled

        await self.isolation.carry(run, self._jobs.get(run.job), partial(self._carry, run), is_off)

    async def _carry(self, run: Run) -> None:
        runs = self._store.runs
        if self._is_reloading and (run.source in self._rebuilding or run.source not in self._routes):
            await self._rebuilt.wait()
        route = self._routes.get(run.source)
        if route is None:
            await runs.pass_up(run, HELD_REMOVED)
            return await self._release_if_rebuilt(run.source, None, HELD_REMOVED)
        if KEPT_RESULT in run.detail:
            run, result = take_kept_result(run)
            if result:
                return await self._outcomes.conclude(route, run, result)
        try:
            return await self._attempt(route, run)
        except Unreachable:
            await runs.pass_up(run, HELD_UNREACHABLE)
            reason = HELD_UNREACHABLE
        except OutsideWindows:
            await runs.hold_unbegun(run, HELD_CLOSED)
            reason = HELD_CLOSED
        await self._release_if_rebuilt(run.source, route, reason)
        if self._routes.get(route.key) is route:
            self.waits.end_hold(self._tasks, route, reason)
        return None

    async def _attempt(self, route: Route, run: Run) -> None:
        semaphore = self._semaphores[run.job]
        try:
            await self._runner.attempt(route, run, semaphore)
        except Exception:
            # Its job may still be at work, so no run that waits gets its place.
            self._lookahead.note_attempt(run.job, has_succeeded=False)
            raise
        finally:
            semaphore.release(run.key)

    async def _release_if_rebuilt(self, source: int, route: Route | None, reason: str) -> None:
        """Runs were held under this route. A reload that has replaced it may have come too early to free them."""
        if self._is_reloading:
            await self._rebuilt.wait()
        if self._routes.get(source, route) is not route:
            await self._store.runs.release_source(source, reason)

    async def _recover(self, run: Run, started: float) -> None:
        result = await self._rescue.wait_out(run, self._jobs.get(run.job), started)
        if self._is_reloading and run.source not in self._routes:
            await self._rebuilt.wait()
        await self._recovery.record(self._routes.get(run.source), run, result, resume=self._settings.resume_runs)

    def _used_jobs(self) -> list[Job]:
        used = self._settings.used_jobs
        return [job for name, job in self._settings.jobs.items() if name in used]
