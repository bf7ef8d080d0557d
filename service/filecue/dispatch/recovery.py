"""Attempts that an earlier service began: waiting them out, and only then letting their runs go on."""

from filecue.actions.orphans import Orphan
from filecue.config.jobs import Job
from filecue.dispatch.outcomes import Outcomes
from filecue.dispatch.remotes import Remotes, output_limit, whereabouts_of
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.supervision import Supervisor
from filecue.handover import aside, flushing, keeping
from filecue.handover.downloads import kept, lending
from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.route import Route
from filecue.rules.runs import KEPT_RESULT, Result, Run, take_kept_result, with_kept_result
from filecue.store.sources import HELD_REMOVED, HELD_RESTART
from filecue.store.store import Store
from filecue.system.threads import in_thread


class Recovery:
    def __init__(
        self,
        store: Store,
        outcomes: Outcomes,
        remotes: Remotes,
        supervisor: Supervisor,
        reporter: Reporter,
        spool_folder: str,
    ) -> None:
        self._store = store
        self._runs = store.runs
        self._outcomes = outcomes
        self._remotes = remotes
        self._supervisor = supervisor
        self._reporter = reporter
        self._spool_folder = spool_folder

    async def wait_out(self, run: Run, job: Job | None, elapsed: float) -> Result:
        """`job` is what the config now has under that name, which may be of another kind."""
        if whereabouts_of(run):
            return await self._remotes.follow(run, job, elapsed)
        if KEPT_RESULT in run.detail and (stored := take_kept_result(run)[1]):
            # It was stored before it could be recorded, as the reaper of a dead replica does.
            return stored
        orphan = Orphan(self._spool_folder, run.id, output_limit(job), run.attempt)
        if await orphan.lives():
            processes = await in_thread(orphan.holders)
            reason = "its attempt from before the restart is still running"
            self._reporter.log.warning("run_waiting", **self._reporter.about(run), reason=reason, processes=processes)
            return await self._supervisor.wait(orphan, run.key, job.time_limit if job else None, elapsed)
        if job and job.kubernetes:
            # A version that kept no whereabouts may have made a Job.
            return await self._remotes.follow(run, job, elapsed)
        return await self._supervisor.wait(orphan, run.key, None)

    async def record(self, route: Route | None, run: Run, result: Result, *, resume: bool) -> None:
        """With no `route` its trigger has been removed."""
        self._outcomes.remember(run, result)
        has_outcome = result.final and result.outcome in ("succeeded", "failed")
        held_for = HELD_RESTART if route else HELD_REMOVED
        downloads = await kept.of_route(route, self._store, run.firing) if route else None
        if downloads:
            await lending.clear_away(downloads, run)
        if route and has_outcome:
            await keeping.report_changes(route, self._store, self._reporter.metrics, run)
            if flush := flushing.begin_in_place(route, run):
                await flush
        elif route:
            run = await aside.recover(route, self._store, run)
        if downloads and not has_outcome and await self._was_still_downloading(downloads, run):
            await self._runs.postpone(run, 0, None, None if resume else held_for)
        elif route and resume:
            await self._outcomes.conclude(route, run, result)
        elif has_outcome and whereabouts_of(run):
            # It keeps its attempt's number, under which its outcome will be found again.
            self._remotes.forget(run)
            await self._runs.postpone(run, 0, None, held_for)
        elif has_outcome and route:
            await self._outcomes.conclude(route, run, result, held_for=held_for)
        elif has_outcome:
            # Only its trigger can say what follows, so the result waits with the run until that is back.
            await self._runs.keep_detail(with_kept_result(run, result.redacted(self._reporter.redact)))
            await self._runs.postpone(run, 0, None, held_for)
        elif run.key in self._supervisor.cancelled and (result.final or not route):
            await self._outcomes.cancel(run, result)
        else:
            result = result._replace(outcome="interrupted")
            await self._runs.try_again(run, result, 0, held_for)
            self._reporter.retrying(run, result, 0)
        self._remotes.release(run)

    async def _was_still_downloading(self, downloads: KeptDownloads, run: Run) -> bool:
        """Say whether the job can't have started, so that no attempt counts. Another replica's downloads can't tell."""
        if self._store.database.is_shared:
            return False
        try:
            parts = await in_thread(lambda: downloads.parts(file for file in run.files if file.is_handed_over))
        except OSError:
            return False
        return any(part.record and not part.is_whole for part in parts)
