"""Opening files on other than local disks in helper processes.

Closing a file on FUSE, or a written one on NFS, waits for the server. Every new process closes all of its
parent's descriptors, and so does one that exits. So if the service held such a file while its mount hung,
no job could start and the service couldn't end. Folders are safe to hold.
"""

import errno
import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from filecue.sources.local.content import Beat
from filecue.system import children

T = TypeVar("T")

_MOST_IDLE = 4
_idle: list["_Helper"] = []


class _Helper:
    def __init__(self) -> None:
        self._process, self.channel = children.start(__name__, cwd="/")
        self.messages = Connection(os.dup(self.channel.fileno()))

    def close(self) -> None:
        self.messages.close()
        self.channel.close()
        self._process.wait()


def call(apart: bool, function: Callable[..., T], beat: Beat, folders: Sequence[int], *arguments: object) -> T:
    """`function(beat, *folders, *arguments)`, in a helper process if `apart`."""
    if not apart:
        return function(beat, *folders, *arguments)
    try:
        helper = _idle.pop()
    except IndexError:
        helper = _Helper()
    try:
        socket.send_fds(helper.channel, [b"."], folders)
        helper.messages.send((function, arguments))
        while (reply := helper.messages.recv()) is None:
            beat()
    except BaseException as error:
        helper.close()
        if isinstance(error, EOFError | ConnectionError):
            raise OSError(errno.EIO, "the process that was reading it has ended") from None
        raise
    if len(_idle) < _MOST_IDLE:
        _idle.append(helper)
    else:
        helper.close()
    result: T
    result, failure = reply
    if failure:
        raise failure
    return result


def _serve() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    messages = Connection(os.dup(channel.fileno()))
    while folders := socket.recv_fds(channel, 1, 2)[1]:
        function, arguments = messages.recv()
        reply: tuple[Any, OSError | None]
        try:
            reply = function(lambda: messages.send(None), *folders, *arguments), None
        except OSError as error:
            reply = None, error
        for folder in folders:
            os.close(folder)
        messages.send(reply)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve()
