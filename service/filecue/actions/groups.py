"""An attempt's process group, and the end of its leader."""

import math
import os
import signal
import time
from contextlib import suppress

# From TERM to KILL. At shutdown it fits between the default grace and Kubernetes' 30 seconds.
KILL_AFTER = 3.0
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
        self._deadline = math.inf
        self.cancelled = False

    def cancel(self, *, force: bool) -> None:
        self.cancelled, self._forced = True, force
        signal_group(self._leader, force=force)

    def wind_down(self) -> None:
        """End all of it, which must not work on beside a retry."""
        if not self.cancelled:
            self._deadline = time.monotonic() + KILL_AFTER
            self.cancel(force=False)

    def is_late(self) -> bool:
        """Whether the time that `wind_down` gave it is up."""
        return time.monotonic() > self._deadline

    def lingers(self) -> bool:
        """A cancelled attempt is over only when its children are too."""
        if self.is_late():
            self.cancel(force=True)
        if self.cancelled and not self._forced:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, 0)
                return True
        return False
