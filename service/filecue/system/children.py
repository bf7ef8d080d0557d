"""Starting a module of this program in a process and session of its own."""

import socket
import subprocess
import sys
from collections.abc import Mapping


def start(
    module: str, *arguments: str, cwd: str, environment: Mapping[str, str] | None = None
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """Returns it with a channel to it. The module's first argument is the descriptor of the other end."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=cwd,
                env=environment,
                start_new_session=True,
            ), ours
        except OSError:
            ours.close()
            raise
