"""Ending attempts that run too long, or past the service's own end."""

import asyncio
from collections.abc import Callable

from filecue.actions.groups import KILL_AFTER
from filecue.actions.protocol import Execution, LocalExecution
from filecue.rules.runs import Result
from filecue.rules.units import format_duration
from filecue.system import boundaries
from filecue.system.countdown import Countdown
from filecue.system.metrics import Metrics

CANCELLED = "an operator has cancelled it"
_STOPPED = "the service was stopped while it ran"
# An attempt that ends sooner gets no timer of its own, and logs only its end.
_BRIEF = 0.1


class Supervisor:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._watched: dict[Execution, Result | None] = {}
        self._timers: dict[Execution, asyncio.TimerHandle] = {}
        self._brief = Countdown(_BRIEF)
        self._interrupting = False
        self._is_shutdown = False
        self._by_run: dict[int, Execution] = {}
        # The keys of the runs that an operator has cancelled, until they end.
        self.cancelled: set[int] = set()
        self._leavable: dict[Execution, asyncio.Task[object] | None] = {}

    async def wait(
        self,
        execution: Execution,
        run: int,
        limit: float | None,
        elapsed: float = 0.0,
        announce: Callable[[], None] | None = None,
    ) -> Result:
        """Wait for the attempt's end. The calling task must record the result before it ends.

        `announce` is called once the attempt has proved not to be brief.
        """
        self._watched[execution], self._by_run[run] = None, execution
        if execution.outlives_service:
            self._leavable[execution] = asyncio.current_task()
        if self._is_shutdown and isinstance(execution, LocalExecution):
            execution.expect_shutdown()
        if run in self.cancelled:
            self.cancel(run)
        elif self._interrupting:
            self._end(execution, Result("interrupted", _STOPPED))
        elif limit is not None and limit - elapsed <= _BRIEF:
            self._limit(execution, limit, elapsed)
        self._brief.start(execution, self._lasts, execution, limit, elapsed + _BRIEF, announce)
        try:
            result = await execution.wait()
        except Exception as error:
            if not isinstance(execution, LocalExecution):
                # One that runs elsewhere is found again, and a request ends with its run.
                if not execution.outlives_service:
                    execution.cancel(force=True)
                raise
            result = await self._wait_again(execution, error)
        finally:
            self._brief.stop(execution)
            imposed = self._watched.pop(execution)
            self._by_run.pop(run, None)
            self._leavable.pop(execution, None)
            if timer := self._timers.pop(execution, None):
                timer.cancel()
        if isinstance(execution, LocalExecution):
            _release_when_recorded(execution)
        # A job that catches TERM and exits 0 hasn't shown that it finished its work.
        return (
            imposed._replace(output=result.output)
            if imposed and result.outcome != "unreachable" and not result.final
            else result
        )

    async def _wait_again(self, execution: Execution, error: Exception) -> Result:
        """Go on waiting after an unexpected error: the job is still at work, and its outcome is kept on disk."""
        backoff = boundaries.Backoff()
        while True:
            boundaries.contain(self._metrics, "run", error)
            await asyncio.sleep(backoff.next_pause())
            try:
                return await execution.wait()
            except Exception as again:
                error = again

    def _lasts(
        self, execution: Execution, limit: float | None, elapsed: float, announce: Callable[[], None] | None
    ) -> None:
        if limit is not None and execution not in self._timers:
            self._limit(execution, limit, elapsed)
        if announce:
            announce()

    def _limit(self, execution: Execution, limit: float, elapsed: float) -> None:
        verdict = Result("failed", f"timed out after {format_duration(limit)}")
        self._timers[execution] = asyncio.get_running_loop().call_later(limit - elapsed, self._end, execution, verdict)

    @property
    def is_interrupting(self) -> bool:
        """Whether the time that a shutdown allows is over."""
        return self._interrupting

    def cancel(self, run: int) -> None:
        self.cancelled.add(run)
        if execution := self._by_run.get(run):
            self._end(execution, Result("cancelled", CANCELLED))

    def begin_shutdown(self) -> None:
        """Tell the attempts that the service has been signalled, since they may have been too."""
        self._is_shutdown = True
        for execution in self._watched:
            if isinstance(execution, LocalExecution):
                execution.expect_shutdown()

    def leave_to_next_service(self) -> None:
        """Stop waiting for the attempts that go on without us. Their runs stay as they are, to be recovered."""
        for task in filter(None, self._leavable.values()):
            task.cancel()

    def interrupt_all(self) -> None:
        self._interrupting = True
        self.leave_to_next_service()
        self.interrupt_running(_STOPPED)

    def interrupt_running(self, reason: str) -> None:
        """Apart from those that go on without us."""
        for execution in self._watched.keys() - self._leavable.keys():
            self._end(execution, Result("interrupted", reason))

    def _end(self, execution: Execution, verdict: Result) -> None:
        if self._watched[execution]:
            return
        self._watched[execution] = verdict
        if timer := self._timers.get(execution):
            timer.cancel()
        if isinstance(execution, LocalExecution):
            execution.impose(verdict)
        execution.cancel(force=False)
        self._timers[execution] = asyncio.get_running_loop().call_later(
            KILL_AFTER, lambda: execution.cancel(force=True)
        )


def _release_when_recorded(execution: LocalExecution) -> None:
    """Release the attempt when the current task has ended well. Otherwise its outcome stays for the next service."""

    def release(task: "asyncio.Task[object]") -> None:
        if not task.cancelled() and task.exception() is None:
            execution.release()

    task = asyncio.current_task()
    assert task
    task.add_done_callback(release)
