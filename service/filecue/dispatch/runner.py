"""One claimed run, from the last look at its files to the end of its attempt."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from functools import partial

from filecue.actions.protocol import Action
from filecue.actions.statuses import LAUNCHER_KILLED, STOPPED_WITH_SERVICE
from filecue.config.jobs import Job
from filecue.dispatch.controls import with_overrides
from filecue.dispatch.gates import Gates
from filecue.dispatch.lastlook import last_look
from filecue.dispatch.outcomes import Outcomes
from filecue.dispatch.remotes import Remotes, whereabouts_of
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.secrets import AttemptSecrets
from filecue.dispatch.semaphores import JobSemaphore
from filecue.dispatch.supervision import CANCELLED, Supervisor
from filecue.dispatch.transfers import Transfers
from filecue.handover import aside, flushing, keeping
from filecue.handover.alterations import Alterations
from filecue.handover.downloads import kept, lending
from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.downloads.sweeping import DownloadSweeper
from filecue.handover.route import Route
from filecue.rules import delays, runs
from filecue.rules.runs import Result, Run
from filecue.rules.templates import Context, RenderError
from filecue.sources.protocol import Unreadable
from filecue.store.store import Store
from filecue.system.clock import Clock

# The wait before the next look at a run whose file changed just as it was taken aside.
_LOOK_AGAIN_SECONDS = 0.05


class OutsideWindows(Exception):
    """The run has yet to begin, and its trigger's windows are closed."""


class Runner:
    def __init__(
        self,
        store: Store,
        jobs: Mapping[str, Job],
        actions: Mapping[str, Action],
        supervisor: Supervisor,
        remotes: Remotes,
        outcomes: Outcomes,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._actions = actions
        self._supervisor = supervisor
        self._remotes = remotes
        self._outcomes = outcomes
        self._reporter = reporter
        self._clock = clock
        self._alterations = Alterations(store, reporter.metrics)
        self._transfers = Transfers(store, supervisor, outcomes, reporter, clock, self._must_stop_now)
        self.download_sweeper = DownloadSweeper(store, clock)
        self.draining = False
        # The sources of paused triggers. A run that was claimed before the pause goes back, and the store holds it.
        self.paused: Collection[int] = ()
        self.may_start: Callable[[], bool] = lambda: True
        # Told of a run, and how long its attempt lasted, if that was cut off by a signal that only the launcher got.
        self.on_launcher_struck: Callable[[Run, float], Awaitable[None]] | None = None
        # Told the name of a job, and whether its attempt has succeeded.
        self.on_attempt_ended: Callable[[str, bool], None] = lambda job, has_succeeded: None
        self.secrets = AttemptSecrets(jobs, outcomes)
        self.gates = Gates(clock, store.runs.claim)

    async def attempt(self, route: Route, run: Run, semaphore: JobSemaphore) -> None:
        """Raises Unreachable or OutsideWindows, with nothing recorded."""
        downloads = await kept.of_route(route, self._store, run.firing) if run.files else None
        await self._attempt(route, run, semaphore, downloads)
        if downloads:
            await self.download_sweeper.after_run(downloads)

    async def _attempt(self, route: Route, run: Run, semaphore: JobSemaphore, downloads: KeptDownloads | None) -> None:
        if run.detail and whereabouts_of(run):
            # The attempt has been made, and its run was held before it could take the outcome.
            await self._outcomes.conclude(route, run, await self._remotes.follow(run, self._jobs.get(run.job)))
            return self._remotes.release(run)
        if run.key in self._supervisor.cancelled:
            return await self._outcomes.cancel(run, CANCELLED)
        if run.interrupted and self._must_not_rerun(route, run):
            run = run._replace(attempt=run.attempt - 1)
            return await self._outcomes.end(route, run, "failed", 'it was interrupted, and on_interrupt is "fail"')
        if run.job not in self._outcomes.jobs_of(route, run):
            return await self._outcomes.end(route, run, "skipped", "its trigger no longer names this job")
        job = self._jobs[run.job]

        self._keep_to_windows(route, run)
        if run.interrupted:
            run = await aside.recover(route, self._store, run)
        # Files that stay within a sender's reach get their last look only when it is their turn.
        if not (route.takes_aside or await self._gets_place(run, semaphore)):
            return None
        ready = await self._look_at_files(route, run, downloads)
        if ready and await self._may_begin(route, ready):
            ready = await self._secure_files(route, ready)
            if ready and await self._gets_place(ready, semaphore) and await self._may_begin(route, ready):
                await self._carry_out(route, ready, job, semaphore, downloads)
        return None

    async def _gets_place(self, run: Run, semaphore: JobSemaphore) -> bool:
        """Wait for a place in the job's concurrency. If there is none to be had soon, the run is given back."""
        if await semaphore.acquire(run.key):
            return True
        await self._store.runs.postpone(run, 0, None)
        return False

    async def _look_at_files(self, route: Route, run: Run, downloads: KeptDownloads | None) -> Run | None:
        """Return the run with the files that it still has, or None if it has been ended or put off."""
        while True:
            findings = await last_look(route, self._store, self._alterations, run, downloads)
            if findings.altered:
                run = run.with_files(findings.altered)
            if not findings.withdrawn:
                break
            await self._store.runs.withdraw(run, findings.withdrawn)
            sets = {file.lead or file.relative for file in run.files if file.relative in findings.withdrawn}
            run = run._replace(files=tuple(file for file in run.files if (file.lead or file.relative) not in sets))
            if not run.files:
                return None
        obstacle = findings.obstacle
        if route.trigger.type == "control" and run.files and not (obstacle or findings.problem):
            try:
                run = await with_overrides(route, self._jobs, self._store, run, downloads)
            except Unreadable as error:
                obstacle = route.locate_file(run.files[0]), str(error)
        problem = findings.problem or run.detail.get("problem")
        if run.key in self._supervisor.cancelled:
            await self._outcomes.cancel(run, CANCELLED)
        elif problem:
            await self._outcomes.end(route, run, "failed", problem)
        elif obstacle:
            await self._postpone(run, obstacle[1], obstacle[0])
        else:
            return run
        return None

    async def _may_begin(self, route: Route, run: Run) -> bool:
        """Say whether the job may start at this moment. If not, the run is ended or given back."""
        if run.key in self._supervisor.cancelled:
            await self._outcomes.cancel(run, CANCELLED)
            return False
        self._keep_to_windows(route, run)
        if not self._may_go_on(run):
            await self._store.runs.postpone(run, 0, None)
            return False
        return True

    def _may_go_on(self, run: Run) -> bool:
        """Say whether no pause, shutdown or lost lease keeps the run from its job."""
        is_paused = run.source in self.paused and not run.is_report
        return not (is_paused or self.draining) and self.may_start()

    def _must_stop_now(self) -> bool:
        """Say whether the service is at its end, or another replica may take over its runs."""
        return self._supervisor.is_interrupting or not self.may_start()

    async def _secure_files(self, route: Route, run: Run) -> Run | None:
        """Take aside the files that the trigger owns. Return the run, or None if it has been put off."""
        if not route.takes_aside:
            await flushing.of_working_folders(route, run)
            return run
        jobs = [self._jobs[name] for name in route.trigger.job]
        has_environment = any(job.command or job.kubernetes for job in jobs)
        try:
            run, has_changed = await aside.take(route, self._store, run, has_environment=has_environment)
        except Unreadable as error:
            await self._postpone(run, f"it can't be taken aside: {error}")
            return None
        if has_changed:
            await self._store.runs.postpone(run, _LOOK_AGAIN_SECONDS, None)
            return None
        await flushing.of_working_folders(route, run)
        return run

    async def _carry_out(
        self, route: Route, run: Run, job: Job, semaphore: JobSemaphore, downloads: KeptDownloads | None
    ) -> None:
        began, action = self._clock.monotonic(), self._actions[run.job]
        async with AsyncExitStack() as held:
            if downloads:
                may_go_on = partial(self._may_go_on, run)
                downloaded = await self._transfers.download(route, downloads, run, job, may_go_on, held)
                if downloaded is None:
                    return None
                run, given = downloaded
            else:
                given = route.with_real_urls(run)
            result = await self._execute(action, route, run, given, job)
            self._outcomes.remember(run, result)
        self.on_attempt_ended(run.job, result.outcome == "succeeded")
        semaphore.release(run.key)
        if downloads:
            await lending.clear_away(downloads, run)
        if result.outcome == "unreachable":
            self._remotes.forget(run)
            if run.key in self._supervisor.cancelled:
                return await self._outcomes.cancel(run, CANCELLED)
            if not (result.in_doubt and job.on_interrupt == "fail"):
                return await self._await_destination(run, action, result)
            return await self._outcomes.end(
                route, run, "failed", Result("failed", f'{result.detail}, and on_interrupt is "fail"')
            )
        self.gates.open(run.job)
        seconds = self._clock.monotonic() - began
        was_struck = result.outcome == "interrupted" and result.detail in (LAUNCHER_KILLED, STOPPED_WITH_SERVICE)
        if was_struck and not self.draining and self.on_launcher_struck:
            await self.on_launcher_struck(run, seconds)
        await keeping.report_changes(route, self._store, self._reporter.metrics, run)
        await self._outcomes.conclude(route, run, result, seconds)
        return self._remotes.release(run)

    async def _with_notices(self, run: Run) -> Run:
        if run.detail.get("event") == "notice":
            return run._replace(detail={**run.detail, "notices": await self._store.notices.of_firing(run.firing)})
        return run

    async def _await_destination(self, run: Run, action: Action, result: Result) -> None:
        if result.alone:
            self.gates.open(run.job)
        if result.alone or not action.gated:
            return await self._postpone(run, result.detail, least=result.wait)
        until_probe = self.gates.close(run.job, result.detail, result.wait)
        unanswered = self._clock.wall() - run.obstructed if result.in_doubt and run.obstructed else 0.0
        return await self._store.runs.postpone(run, delays.give_way(unanswered, until_probe), result.detail)

    def _keep_to_windows(self, route: Route, run: Run) -> None:
        schedule = route.trigger.schedule
        if schedule.windows and run.attempt == 1 and not run.is_report and not schedule.is_open(self._clock.wall()):
            raise OutsideWindows

    async def _execute(self, action: Action, route: Route, run: Run, given: Run, job: Job) -> Result:
        """`given` is the run with its files where the job finds them."""
        try:
            context = self._outcomes.context(route, await self._with_notices(given))
            return await self.secrets.hidden_during(
                self._start_and_wait(action, context, route, run, job), run, context
            )
        except RenderError as error:
            return Result("failed", str(error))

    async def _start_and_wait(self, action: Action, context: Context, route: Route, run: Run, job: Job) -> Result:
        started = await action.start(context)
        if isinstance(started, Result):
            return started
        if started.outlives_service:
            self._remotes.enlist(run, started)
        # Files that stay in their places go to disk while the job runs, so that its start doesn't wait for that.
        flush = flushing.begin_in_place(route, run)
        announce = partial(self._reporter.started, run)
        result = await self._supervisor.wait(started, run.key, job.time_limit, 0.0, announce)
        # Without its output, which has yet to be redacted. Neither that nor the flush may cost it its outcome.
        self._outcomes.remember(run, result._replace(output=b""))
        if flush and result.outcome == "succeeded":
            await flush
        return result

    async def _postpone(self, run: Run, reason: str, path: str | None = None, least: float = 0.0) -> None:
        self._reporter.obstructed(run, reason, path)
        waited = self._clock.wall() - run.obstructed if run.obstructed else 0.0
        await self._store.runs.postpone(run, max(delays.retry_delay(waited), least), reason)

    def _must_not_rerun(self, route: Route, run: Run) -> bool:
        """If its job has left the config, the one in its place decides: it may only have been renamed."""
        name: str | None = run.job
        if name not in self._jobs:
            name = runs.next_job(self._outcomes.jobs_of(route, run), run.done, route.renamed_jobs)
        return name is not None and self._jobs[name].on_interrupt == "fail"
