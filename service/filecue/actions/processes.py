"""Child processes, each in a session of its own, and awaited without a thread where Linux allows."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from filecue.config.variables import PREFIX
from filecue.system.threads import in_thread

Process = subprocess.Popen[bytes]


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}


def missing_folder(cwd: str) -> str | None:
    return None if os.path.isdir(cwd) else f"cwd: there is no folder {cwd}; make it, or name another"


def exit_of(process: Process) -> "asyncio.Future[int]":
    """Reaps the process when it ends."""
    try:
        if sys.platform != "linux":
            raise OSError
        descriptor = os.pidfd_open(process.pid)
    except (OSError, AttributeError):
        return in_thread(process.wait)
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int] = loop.create_future()

    def reap() -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        code = process.wait()
        if not status.done():
            status.set_result(code)

    loop.add_reader(descriptor, reap)
    return status


def signal_group(group: int, *, force: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL if force else signal.SIGTERM)


class Group:
    """An attempt's process group."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._forced = False
        self.cancelled = False

    def cancel(self, *, force: bool) -> None:
        self.cancelled, self._forced = True, force
        signal_group(self._leader, force=force)

    async def ended_if_cancelled(self) -> None:
        """A cancelled attempt is over only when its children are too."""
        with suppress(ProcessLookupError, PermissionError):
            while self.cancelled and not self._forced:
                os.killpg(self._leader, 0)
                await asyncio.sleep(0.02)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"
