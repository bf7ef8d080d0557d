"""The worker processes of a `python` job, in the launcher."""

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from filecue.actions import marks, process_table
from filecue.actions.attempts import Attempt
from filecue.actions.channels import Channel
from filecue.actions.frames import frame
from filecue.actions.groups import describe_exit
from filecue.actions.starters import family_of
from filecue.actions.statuses import Ending

# A worker that is no longer needed gets this long for its exit handlers.
_EXIT_SECONDS = 1.0


class _Worker:
    def __init__(self, pid: int, since: int, channel: Channel) -> None:
        self.pid = pid
        self.since = since
        self.channel = channel
        self.has_imported = False
        self.attempt: Attempt | None = None
        # The attempt's run, while it waits for the import.
        self.order = b""

    def call(self) -> None:
        assert self.attempt
        marks.apply(self.pid, self.attempt.status.mark)
        self.channel.send(self.order, self.attempt.spool.descriptor)
        self.order = b""


class WorkerPool:
    def __init__(self, function: str, cwd: str, environment: dict[str, str], events: "select.poll") -> None:
        self._function = function
        self._cwd = cwd
        self._environment = environment
        self._events = events
        self._by_pid: dict[int, _Worker] = {}
        self.by_descriptor: dict[int, _Worker] = {}
        self._idle: list[_Worker] = []
        self._is_closed = False
        # The time by which each worker that has been dismissed must have exited.
        self.dismissed: dict[int, float] = {}
        # The answers to `check` that have yet to be passed on: why the function can't be had, or None.
        self.checks: list[str | None] = []

    def check(self) -> None:
        """Start a first worker, to learn whether the function can be imported."""
        try:
            self._spawn()
        except OSError as error:
            self.checks.append(f"can't start a worker process: {error}")

    def start(self, attempt: Attempt, variables: dict[str, str], run: bytes) -> Ending | None:
        """Return why the call couldn't start, if it couldn't."""
        try:
            worker = self._idle.pop() if self._idle else self._spawn()
        except (OSError, ValueError) as error:
            return "unreachable", f"can't start a worker process: {error}"
        worker.attempt = attempt
        worker.order = frame(run, variables)
        attempt.family = family_of(attempt, worker.pid, worker.since)
        if worker.has_imported:
            worker.call()
        return None

    def hear(self, descriptor: int) -> None:
        worker = self.by_descriptor[descriptor]
        for (failure,) in worker.channel.receive():
            if worker.has_imported:
                self._call_ended(worker, failure)
            else:
                self._import_ended(worker, failure)

    def child_exited(self, pid: int, status: int) -> None:
        worker = self._by_pid.get(pid)
        if not worker:
            return
        # It may have answered just before.
        if self.by_descriptor.get(worker.channel.descriptor) is worker:
            self.hear(worker.channel.descriptor)
        if not worker.has_imported and pid not in self.dismissed:
            self._import_ended(worker, f"its worker process ended: {describe_exit(status)}")
        elif worker.attempt:
            worker.attempt.process_exited(status, is_worker=True)
        self._dismiss(worker)
        del self._by_pid[pid], self.dismissed[pid]

    def kill_overdue(self) -> None:
        """Kill the dismissed workers that haven't exited, as one with a thread that never ends doesn't."""
        for pid, deadline in self.dismissed.items():
            if time.monotonic() > deadline:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        """Dismiss each worker as soon as it has no call."""
        self._is_closed = True
        for worker in self._by_pid.values():
            if not worker.attempt:
                self._dismiss(worker)

    def _import_ended(self, worker: _Worker, problem: str | None) -> None:
        problem = problem and f"can't load {self._function}: {problem}"
        worker.has_imported = problem is None
        attempt = worker.attempt
        if not attempt:
            self.checks.append(problem)
            self._take_back(worker, is_usable=not problem)
        elif problem or attempt.verdict:
            attempt.ended("unreachable", problem or "it was ended before its function had been imported")
            self._take_back(worker, is_usable=False)
        else:
            worker.call()

    def _call_ended(self, worker: _Worker, failure: str | None) -> None:
        attempt = worker.attempt
        if not attempt:
            return
        if failure is None:
            attempt.ended("succeeded", "")
        elif _has_left_processes(attempt, worker):
            # The worker is ended with them: it may count on them, as on a pool that this call has made.
            attempt.ended("failed", failure)
        else:
            attempt.own_ending = "failed", failure
        self._take_back(worker, is_usable=not attempt.family.is_ending)

    def _take_back(self, worker: _Worker, *, is_usable: bool) -> None:
        worker.attempt = None
        if is_usable and not self._is_closed:
            self._idle.append(worker)
        else:
            self._dismiss(worker)

    def _dismiss(self, worker: _Worker) -> None:
        """A worker exits when its channel closes."""
        if worker.pid not in self.dismissed:
            self.dismissed[worker.pid] = time.monotonic() + _EXIT_SECONDS
            del self.by_descriptor[worker.channel.descriptor]
            worker.channel.close()
        if worker in self._idle:
            self._idle.remove(worker)

    def _spawn(self) -> _Worker:
        os.chdir(self._cwd)
        since = process_table.now()
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            arguments = [sys.executable, "-P", "-m", "filecue.actions.worker", str(theirs.fileno()), self._function]
            try:
                pid = os.posix_spawn(sys.executable, arguments, self._environment)
            except (OSError, ValueError):
                ours.close()
                raise
        worker = _Worker(pid, since, Channel(ours, self._events))
        self._by_pid[pid] = self.by_descriptor[worker.channel.descriptor] = worker
        return worker


def _has_left_processes(attempt: Attempt, worker: _Worker) -> bool:
    """Say whether the call has started a process that still lives."""
    status = attempt.status
    return any(
        process.pid != worker.pid and (process.mark == status.mark or process.started > status.since)
        for process in attempt.family.find()
    )
