"""Starts filecue by a fork from a process that has already imported it, which spares each start half a second.

This file is also that process. What it forks is the real service, in a process of its own.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache


class Forked:
    """As much of `Popen` as the tests need."""

    def __init__(self, arguments, environment, cwd, stdout, stderr):
        self.args = ["filecue", *map(os.fspath, arguments)]
        self.returncode = None
        self._reports, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(), [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        self._reports.sendall(json.dumps([self.args, environment, str(cwd)]).encode() + b"\n")
        self.pid = self._read()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = self._read()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read(self):
        return int(self._reports.recv(16, socket.MSG_WAITALL))


def can_fork(command, environment):
    """Not with a wrapper, nor with a variable that Python reads as it starts."""

    def read_at_start(variables):
        return {name: value for name, value in variables.items() if name.startswith(("PYTHON", "LC_", "LANG", "TZ"))}

    is_plain = command == [sys.executable, "-m", "filecue"] and sys.platform == "linux"
    return is_plain and read_at_start(environment) == read_at_start(os.environ)


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        # It ends with its socket.
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", __file__],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
        )
    return ours


def _await_request():
    """Returns only in the process that is to be filecue."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            sys.exit()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=descriptors[0]) as reports:
        with reports.makefile() as request:
            arguments, environment, cwd = json.loads(request.readline())
        if pid := os.fork():
            with suppress(OSError):
                reports.sendall(b"%16d" % pid)
                reports.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *descriptors[1:]]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments


if __name__ == "__main__":
    import gc
    import importlib

    from filecue.cli.main import main

    for module in ("filecue.cli.serving", "filecue.web.server", "filecue.operations.check"):
        importlib.import_module(module)
    gc.freeze()
    _await_request()
    main(prog_name="filecue")
