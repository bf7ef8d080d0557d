"""The processes that start commands and wait for them, so that this work doesn't compete for the service's GIL.

The service sends the launcher one socket for each job, and it forks to serve that: a program on a mount
that hangs holds up no other job. A socket's first message sets the job up. After that come `start` and
`cancel`, and back goes each run's id with its result. When the service ends, they
leave running commands to the next one, and only pour their output. There may be many of them, so they import little.
"""

import ctypes
import errno
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

from filecue.actions import groups, lease
from filecue.actions.frames import frame, take_frames
from filecue.actions.pipes import Pipes
from filecue.actions.spawning import Spawner
from filecue.actions.spool import TRIM_SECONDS, Spool
from filecue.actions.spools import Spools, no_room

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_RESET_ON_FORK = 1
_SET_CHILD_SUBREAPER = 36
_SLICE_NANOSECONDS = 100_000


class _Attempt:
    def __init__(self, run_id: str, group: groups.Group, spool: Spool) -> None:
        self.run_id, self.group, self.spool = run_id, group, spool
        self.has_lapsed = False


class _Job:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._unsent = bytearray()
        self._hang_up = select.poll()
        self._hang_up.register(channel, select.POLLHUP)
        # By process id: the attempts, and the exit status of those whose own process has ended.
        self._attempts: dict[int, _Attempt] = {}
        self._exits: dict[int, int] = {}
        self._spools: Spools | None = None
        self._is_leased = False
        self._events = select.poll()
        self._pipes = Pipes(self._events)

    def serve(self) -> None:
        signals, wake_up = os.pipe()
        os.set_blocking(wake_up, False)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for each in self._channel, signals:
            self._events.register(each, select.POLLIN)
        with suppress(ConnectionError):
            self._follow_orders(signals)
        for each in self._channel, signals:
            self._events.unregister(each)
        self._see_the_rest_out()

    def _follow_orders(self, signals: int) -> None:
        received = bytearray()
        next_trim = 0.0
        while True:
            patience = groups.POLL_SECONDS if self._exits else TRIM_SECONDS
            for descriptor, events in self._events.poll(patience * 1000 if self._attempts else None):
                if descriptor in self._pipes.by_reader:
                    self._pipes.pour(descriptor)
                elif events == select.POLLOUT:
                    self._send(b"")
                elif not (data := os.read(descriptor, 1 << 16)):
                    return
                elif descriptor != signals:
                    received += data
            self._reap()
            for verb, *arguments in take_frames(received):
                getattr(self, verb)(*arguments)
            if time.monotonic() >= next_trim:
                next_trim = time.monotonic() + TRIM_SECONDS
                self._tend()

    def _send(self, data: bytes) -> None:
        """Never waits: a frozen service reads nothing, and that is when its attempts must be ended."""
        self._unsent += data
        with suppress(BlockingIOError):
            del self._unsent[: self._channel.send(self._unsent, socket.MSG_DONTWAIT)]
        self._events.modify(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))

    def _tend(self) -> None:
        overdue = self._overdue()
        for pid, attempt in self._attempts.items():
            attempt.spool.trim()
            if overdue > 0 and not (pid in self._exits or attempt.group.cancelled):
                attempt.has_lapsed = True
                attempt.group.wind_down()
            # A lease that is renewed after the TERM doesn't save the attempt.
            if overdue > groups.KILL_AFTER or attempt.group.is_late():
                attempt.group.cancel(force=True)

    def _overdue(self) -> float:
        return lease.overdue(self._spool_folder) if self._is_leased else -1.0

    def _see_the_rest_out(self) -> None:
        """The service has gone. What still runs has its locks to itself, and needs its output poured."""
        self._channel.close()
        for attempt in self._attempts.values():
            os.close(attempt.spool.descriptor)
        if self._spools:
            self._spools.close()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.chdir("/")
        while self._pipes.by_reader:
            for reader, _ in self._events.poll():
                self._pipes.pour(reader)

    def set_up(self, cwd: str, environment: dict[str, str], spool_folder: str, limit: int) -> None:
        # Elsewhere `/dev/stderr` is the descriptor itself, and a pipe takes no lock.
        pipes = self._pipes if sys.platform == "linux" else None
        self._spool_folder, self._spools = spool_folder, Spools(spool_folder, limit, pipes)
        self._is_leased = lease.exists(spool_folder)
        self._spawner = Spawner(cwd, environment)

    def start(self, run_id: str, words: list[str], environment: dict[str, str], run: bytes) -> None:
        assert self._spools
        if self._overdue() > 0:
            return self._send(frame(run_id, "unreachable", lease.LAPSED))
        try:
            stdin = _input_file(self._spool_folder, run)
            try:
                spool = self._spools.take(run_id)
                # If the service has died, the next may already have looked for this lock and found none.
                if self._hang_up.poll(0):
                    spool.release()
                    raise ConnectionResetError
                try:
                    pid = self._spawner.spawn(words, environment, stdin, spool.descriptor)
                except (OSError, ValueError) as error:
                    spool.release()
                    return self._send(frame(run_id, *_not_started(words[0], error)))
            finally:
                os.close(stdin)
        except OSError as error:
            return self._send(frame(run_id, "unreachable", no_room(self._spool_folder, error)))
        self._attempts[pid] = _Attempt(run_id, groups.Group(pid), spool)
        return None

    def cancel(self, run_id: str, force: bool) -> None:
        for attempt in self._attempts.values():
            if attempt.run_id == run_id:
                attempt.group.cancel(force=force)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (waited := os.waitpid(-1, os.WNOHANG))[0]:
                if waited[0] in self._attempts:
                    self._exits[waited[0]] = os.waitstatus_to_exitcode(waited[1])
        replies, ended = b"", []
        for pid, status in list(self._exits.items()):
            attempt = self._attempts[pid]
            group, spool = attempt.group, attempt.spool
            if status:
                group.wind_down()
            if group.lingers():
                continue
            del self._exits[pid], self._attempts[pid]
            spool.empty()
            outcome = ("failed", groups.describe_exit(status)) if status else ("succeeded", "")
            if attempt.has_lapsed:
                outcome = "interrupted", lease.LAPSED
            replies += frame(attempt.run_id, *outcome, spool.output())
            ended.append(spool)
        try:
            if replies:
                self._send(replies)
        finally:
            # While the service commits.
            for spool in ended:
                spool.release()


def _input_file(folder: str, content: bytes) -> int:
    """A whole file, not a pipe, which a crash could cut."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("run")
    else:
        path = f"{folder}/input-{os.getpid()}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        os.unlink(path)
    try:
        if os.pwrite(descriptor, content, 0) < len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _not_started(program: str, error: OSError | ValueError) -> tuple[str, str]:
    """Only a command line that can never work is the run's own failure; anything else may be mended."""
    if isinstance(error, ValueError):
        return "failed", f"can't start {program}: {error}"
    cause = f"can't start {program}: {error.strerror}"
    if error.errno == errno.ENOEXEC:
        cause += "; a script needs a first line like #!/bin/sh"
    elif error.filename not in (None, program):
        cause += f": {error.filename}"
    elif error.errno == errno.ENOENT:
        cause += "; if it is a script, check its #! line, which must not end in CRLF"
    return "failed" if error.errno == errno.E2BIG else "unreachable", cause


def _ask_for_short_slices() -> None:
    """Linux 6.12 and later then let this process go on at once after an `exec`, rather than behind its child."""
    number, nice = _SCHED_SETATTR.get(os.uname().machine), os.nice(0)
    # Children get the usual slice again. That reset would also take a raised priority from them.
    if sys.platform == "linux" and number and nice >= 0 and os.sched_getscheduler(0) == os.SCHED_OTHER:
        attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, _RESET_ON_FORK, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)


def _adopt_descendants() -> None:
    """A process group isn't gone until its dead have been waited for, which not every init does at once."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def main() -> None:
    # A supervisor may signal all of the service's processes; these must outlast the draining.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=int(sys.argv[1])) as control, suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as channel:
                if os.fork() == 0:
                    control.close()
                    channel.set_inheritable(False)
                    _ask_for_short_slices()
                    _adopt_descendants()
                    return _Job(channel).serve()
    return None


if __name__ == "__main__":
    main()
