"""The download that begins an attempt: it shows its progress, and obeys cancel, pause, timeout and shutdown."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from filecue.config.jobs import Job
from filecue.dispatch.outcomes import Outcomes
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.supervision import CANCELLED, Supervisor
from filecue.handover.downloads import lending
from filecue.handover.downloads.fetching import Fetcher, FilesUnreadable
from filecue.handover.downloads.kept import KeptDownloads, Part
from filecue.handover.route import Route
from filecue.rules import delays
from filecue.rules.runs import Result, Run
from filecue.sources.protocol import OtherVersion, Unreachable, Unreadable
from filecue.sources.transfer.room import NoRoom, TooLarge
from filecue.store.downloads import DOWNLOADED_TO, DOWNLOADING
from filecue.store.store import Store
from filecue.system.clock import Clock
from filecue.system.threads import in_thread

# How often a download asks whether it may go on, and how often it records its progress.
_CHECK_SECONDS = 0.2
_PROGRESS_SECONDS = 1.0
# A download goes on at once after its link was cut. At this cut it gives way to other runs.
_CUTS_TO_GIVE_WAY = 2
_GIVE_WAY_SECONDS = 0.25
# A download that is to stop waits so long to hear whether the server still has its files.
_LOOK_SECONDS = 2.0


class _KeepsBeingCut(Unreadable):
    """The server can be reached, but the link has been lost again during this download."""


class _Transfer:
    """A download as an execution, so that the supervisor can end it like any attempt.

    Where stopping could lose a file, it goes on to its end, unless the service itself has to let go of it.
    """

    outlives_service = False

    def __init__(
        self,
        route: Route,
        fetcher: Fetcher,
        tell: Callable[[str], Awaitable[None]],
        may_go_on: Callable[[], bool],
        must_stop_now: Callable[[], bool],
        *,
        is_from_mailbox: bool,
    ) -> None:
        self._route = route
        self._fetcher = fetcher
        self._tell = tell
        self._may_go_on = may_go_on
        self._must_stop_now = must_stop_now
        self._must_finish = is_from_mailbox
        self._is_asked_to_stop = False
        self.has_told = False
        self.parts: list[Part] = []
        self._task = asyncio.create_task(self._fetch())

    async def wait(self) -> Result:
        """Return `interrupted` if it was stopped. Raises what the download raises."""
        task, loop = self._task, asyncio.get_running_loop()
        told_at = loop.time()
        try:
            while not (await asyncio.wait([task], timeout=_CHECK_SECONDS))[0]:
                is_to_stop = self._is_asked_to_stop or not self._may_go_on()
                if task.cancelling():
                    continue
                if self._must_stop_now():
                    task.cancel()
                elif is_to_stop and not self._must_finish:
                    await self._stop_if_safe()
                elif loop.time() - told_at >= _PROGRESS_SECONDS:
                    told_at = loop.time()
                    self.has_told = True
                    await self._tell(DOWNLOADING + self._fetcher.describe())
        finally:
            task.cancel()
        if task.cancelled():
            return Result("interrupted")
        self.parts = task.result()
        return Result("succeeded")

    def cancel(self, *, force: bool) -> None:
        self._is_asked_to_stop = True

    async def _stop_if_safe(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                self._must_finish = await self._fetcher.is_reading_a_removed_file()
        if not self._must_finish:
            self._task.cancel()

    async def _fetch(self) -> list[Part]:
        cuts = 0
        while True:
            try:
                return await self._fetcher.fetch()
            except Unreachable as error:
                # If the source as a whole is away, this raises. All of its runs are then held, and keep their order.
                await self._route.source.look([])
                cuts += 1
                if cuts >= _CUTS_TO_GIVE_WAY:
                    raise _KeepsBeingCut(str(error)) from None


class Transfers:
    def __init__(
        self,
        store: Store,
        supervisor: Supervisor,
        outcomes: Outcomes,
        reporter: Reporter,
        clock: Clock,
        must_stop_now: Callable[[], bool],
    ) -> None:
        self._must_stop_now = must_stop_now
        self._runs = store.runs
        self._supervisor = supervisor
        self._outcomes = outcomes
        self._reporter = reporter
        self._clock = clock
        # The sources that removed the last files that were read from them. They may do so when a file is closed early.
        self._mailboxes: set[int] = set()

    async def download(
        self, route: Route, kept: KeptDownloads, run: Run, job: Job, may_go_on: Callable[[], bool], held: AsyncExitStack
    ) -> tuple[Run, Run] | None:
        """Return the run with the files that it still has, and as its job is to see it.

        Returns None if it has been ended or put off instead. Raises Unreachable, with nothing recorded.
        The room for the job's copies stays reserved until `held` is closed.
        """
        await lending.clear_away(kept, run)
        fetcher = Fetcher(route, kept, run.files)
        is_from_mailbox = run.source in self._mailboxes
        tell = partial(self._runs.explain, run)
        transfer = _Transfer(route, fetcher, tell, may_go_on, self._must_stop_now, is_from_mailbox=is_from_mailbox)
        try:
            result = await self._supervisor.wait(transfer, run.key, job.timeout)
            if transfer.parts:
                run = await self._note_whole(kept, run, transfer.parts)
            if result.outcome == "succeeded" and may_go_on():
                given = await self._lay_out(route, kept, run, transfer.parts, held)
                # Copying a large file takes a while.
                if may_go_on() and run.key not in self._supervisor.cancelled:
                    if transfer.has_told:
                        await self._runs.explain(run, None)
                    return run, given
                await lending.clear_away(kept, run)
        except FilesUnreadable as error:
            if rest := await self._part_batch(route, kept, run, error):
                return await self.download(route, kept, rest, job, may_go_on, held)
            await self._put_off(route, run, error, fetcher)
        except Unreadable as error:
            await lending.clear_away(kept, run)
            await self._put_off(route, run, error, fetcher)
        else:
            await self._record_stop(route, run, result, fetcher)
        return None

    async def _note_whole(self, kept: KeptDownloads, run: Run, parts: list[Part]) -> Run:
        """Record where the run's downloads lie, and remember whether their originals have gone."""
        if all(part.record and part.record.is_only_copy for part in parts):
            self._mailboxes.add(run.source)
        else:
            self._mailboxes.discard(run.source)
        if run.detail.get(DOWNLOADED_TO) != kept.download_to:
            run = run._replace(detail={**run.detail, DOWNLOADED_TO: kept.download_to})
            await self._runs.keep_detail(run)
        return run

    async def _lay_out(
        self, route: Route, kept: KeptDownloads, run: Run, parts: list[Part], held: AsyncExitStack
    ) -> Run:
        limit = route.trigger.download_limit
        async with AsyncExitStack() as while_copying:
            # Once the copies are made, the disk's free space shows them. The count against a limit doesn't.
            has_room = await lending.reserve_copies(kept, parts, limit, held if limit else while_copying)
            return await lending.lay_out(kept, run, parts, has_room=has_room)

    async def _record_stop(self, route: Route, run: Run, result: Result, fetcher: Fetcher) -> None:
        if run.key in self._supervisor.cancelled:
            await self._outcomes.cancel(run, CANCELLED)
        elif result.outcome == "failed":
            timed_out = Result("failed", f"{result.detail} of {DOWNLOADING}{fetcher.describe()}")
            await self._outcomes.conclude(route, _unread(run), timed_out)
        else:
            await self._runs.postpone(run, 0, None)

    async def _put_off(self, route: Route, run: Run, error: Unreadable, fetcher: Fetcher) -> None:
        reason = f"it can't be downloaded: {error}"
        if run.key in self._supervisor.cancelled:
            await self._outcomes.cancel(run, CANCELLED)
        elif isinstance(error, TooLarge):
            await self._outcomes.end(route, _unread(run), "failed", reason)
        elif isinstance(error, _KeepsBeingCut) and fetcher.has_advanced:
            # It is getting there, so nothing is in its way.
            reason = f"its download gives way to other runs, since {error}; it goes on from {fetcher.describe()}"
            self._reporter.obstructed(run, reason, None)
            await self._runs.give_way(run, _GIVE_WAY_SECONDS, reason)
        else:
            path = route.locate_file(next(iter(error.reasons))) if isinstance(error, FilesUnreadable) else None
            self._reporter.obstructed(run, reason, path)
            waited = self._clock.wall() - run.obstructed if run.obstructed else 0.0
            # These two cost the server next to nothing, and may be over at any moment.
            may_pass_soon = isinstance(error, NoRoom | OtherVersion)
            delay = delays.retry_delay(waited) if may_pass_soon else delays.after_failed_download(waited)
            await self._runs.postpone(run, delay, reason)

    async def _part_batch(self, route: Route, kept: KeptDownloads, run: Run, error: FilesUnreadable) -> Run | None:
        """Give the files of a batch that can't be downloaded a run of their own. Returns the run with the rest."""
        troubled = {file.lead or file.relative for file in error.reasons}
        leaving = [file for file in run.files if (file.lead or file.relative) in troubled]
        if run.has_begun or len(leaving) == len(run.files):
            return None
        parts = await in_thread(partial(kept.parts, leaving))
        if any(part.record and part.record.is_only_copy for part in parts):
            # The new run would have no downloads.
            return None
        reason = f"it can't be downloaded: {error}"
        paths = [file.relative for file in leaving]
        new_id = await self._runs.part(run, paths, delays.after_failed_download(0), reason)
        if new_id is None:
            return None
        self._reporter.obstructed(run._replace(id=new_id, files=tuple(leaving), obstacle=None), reason, None)
        return run._replace(files=tuple(file for file in run.files if (file.lead or file.relative) not in troubled))


def _unread(run: Run) -> Run:
    """Return the run marked so that `on_failure` deletes none of its files, which no job may have read."""
    return run._replace(detail={**run.detail, "refused": True})
