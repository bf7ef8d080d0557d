"""The processes that start commands and wait for them, so that this work doesn't compete for the service's GIL.

The service sends the launcher one socket for each job, and it forks to serve that: a program on a mount
that hangs holds up no other job. A socket's first message sets the job up. After that come `start` and
`cancel`, and back go the run's id when it has started, and its id and result when it has ended. They end
with the service, and leave running commands to the next one.
"""

import errno
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from filecue.actions import groups
from filecue.actions.frames import frame, take_frames
from filecue.actions.spool import TRIM_SECONDS, Spool, no_room
from filecue.rules.runs import Result

# A job that redirects its own output must still hold the lock. Shell scripts use the numbers below this.
_LOCK_DESCRIPTOR = 99
# Python ignores these, and programs expect not to.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)


class _Attempt(NamedTuple):
    pid: int
    group: groups.Group
    spool: Spool


class _Job:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._events, self._hang_up = select.poll(), select.poll()
        self._events.register(channel, select.POLLIN)
        self._hang_up.register(channel, select.POLLHUP)
        self._attempts: dict[str, _Attempt] = {}
        # Run ids by the descriptor that announces the end; and those that are polled, with their status if known.
        self._announced: dict[int, str] = {}
        self._polled: dict[str, int | None] = {}

    def serve(self) -> None:
        received = bytearray()
        trimmed = time.monotonic()
        # News of starts waits a moment for news of ends, which saves the service a wake-up.
        replies = b""
        while True:
            patience = groups.POLL_SECONDS if self._polled or replies else TRIM_SECONDS if self._attempts else None
            for descriptor, _ in self._events.poll(patience and patience * 1000):
                if descriptor in self._announced:
                    self._events.unregister(descriptor)
                    os.close(descriptor)
                    self._polled[self._announced.pop(descriptor)] = None
                elif data := self._channel.recv(1 << 16):
                    received += data
                else:
                    return
            if replies := replies + self._reap():
                self._channel.sendall(replies)
            replies = b"".join([getattr(self, verb)(*arguments) for verb, *arguments in take_frames(received)])
            if time.monotonic() - trimmed >= TRIM_SECONDS:
                trimmed = time.monotonic()
                for attempt in self._attempts.values():
                    attempt.spool.trim()

    def set_up(self, cwd: str, environment: dict[str, str], spool_folder: str, limit: int) -> bytes:
        self._cwd, self._spool_folder, self._limit = cwd, spool_folder, limit
        self._environment = environment
        return b""

    def start(self, run_id: str, words: list[str], environment: dict[str, str], run: bytes) -> bytes:
        try:
            stdin = _input_file(self._spool_folder, run)
            try:
                spool = Spool.create(self._spool_folder, run_id, self._limit)
                # If the service has died, the next may already have looked for this lock and found none.
                if self._hang_up.poll(0):
                    spool.close()
                    raise SystemExit
                try:
                    pid = self._spawn(words, self._environment | environment, stdin, spool.descriptor)
                except (OSError, ValueError) as error:
                    spool.close()
                    return frame(run_id, *_not_started(words[0], error))
            finally:
                os.close(stdin)
        except OSError as error:
            return frame(run_id, *no_room(self._spool_folder, error))
        self._attempts[run_id] = _Attempt(pid, groups.Group(pid), spool)
        descriptor = groups.exit_descriptor(pid)
        if descriptor is None:
            self._polled[run_id] = None
        else:
            self._events.register(descriptor, select.POLLIN)
            self._announced[descriptor] = run_id
        return frame(run_id)

    def cancel(self, run_id: str, force: bool) -> bytes:
        if attempt := self._attempts.get(run_id):
            attempt.group.cancel(force=force)
        return b""

    def _spawn(self, words: list[str], environment: dict[str, str], stdin: int, spool: int) -> int:
        # The program is looked for on this process's PATH, from its folder, which may since have been made anew.
        os.putenv("PATH", environment.get("PATH", os.defpath))
        os.chdir(self._cwd)
        copies = [(os.POSIX_SPAWN_DUP2, stdin, 0)]
        copies += [(os.POSIX_SPAWN_DUP2, spool, number) for number in (1, 2, _LOCK_DESCRIPTOR)]
        return os.posix_spawnp(
            words[0], words, environment, file_actions=copies, setpgroup=0, setsigdef=_DEFAULT_SIGNALS
        )

    def _reap(self) -> bytes:
        replies = b""
        for run_id, status in list(self._polled.items()):
            pid, group, spool = self._attempts[run_id]
            if status is None and (waited := os.waitpid(pid, os.WNOHANG))[0]:
                status = self._polled[run_id] = os.waitstatus_to_exitcode(waited[1])
            if status is None or group.lingers():
                continue
            del self._polled[run_id], self._attempts[run_id]
            spool.trim(slack=-1)
            outcome = ("failed", groups.describe_exit(status)) if status else ("succeeded", "")
            replies += frame(run_id, *outcome, spool.close())
        return replies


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


def _not_started(program: str, error: OSError | ValueError) -> Result:
    """Only a command line that can never work is the run's own failure; anything else may be mended."""
    if isinstance(error, ValueError):
        return Result("failed", f"can't start {program}: {error}")
    cause = f"can't start {program}: {error.strerror}"
    if error.errno == errno.ENOEXEC:
        cause += "; a script needs a first line like #!/bin/sh"
    elif error.filename not in (None, program):
        cause += f": {error.filename}"
    elif error.errno == errno.ENOENT:
        cause += "; if it is a script, check its #! line, which must not end in CRLF"
    return Result("failed" if error.errno == errno.E2BIG else "unreachable", cause)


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
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return _Job(channel).serve()
    return None


if __name__ == "__main__":
    main()
