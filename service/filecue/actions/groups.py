"""An attempt's process group, and the end of its leader."""

import os
import signal
from contextlib import suppress

# How often to look at a group that lingers.
POLL_SECONDS = 0.01


def signal_group(group: int, *, force: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL if force else signal.SIGTERM)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"


class Group:
    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._forced = False
        self.cancelled = False

    def cancel(self, *, force: bool) -> None:
        self.cancelled, self._forced = True, force
        signal_group(self._leader, force=force)

    def lingers(self) -> bool:
        """A cancelled attempt is over only when its children are too."""
        if self.cancelled and not self._forced:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, 0)
                return True
        return False
