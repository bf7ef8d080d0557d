"""The named pipe between a command and its spool file.

On Linux `>/dev/stderr` opens the output anew, which would empty a file. The command has its pipe open for reading
too, so that it gets no SIGPIPE while nobody pours. Whoever holds the file's lock is the one who pours.
"""

import os
import select
from collections.abc import Callable
from contextlib import suppress

from filecue.actions.locks import lock, open_locked

_SUFFIX = ".pipe"
_CHUNK = 1 << 16
# As much as a pipe can hold. One that is never empty must not hold up the others.
_MOST_CHUNKS = 16


def pipe_of(spool_path: str) -> str:
    return spool_path + _SUFFIX


class Pipe:
    def __init__(self, path: str, file: int) -> None:
        self.path, self.file = path, file
        self.reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._is_ours = False
        # What takes the output. None once the attempt is over, though what is left of it may write on.
        self.sink: Callable[[bytes], None] | None = None

    def pour(self) -> bool:
        """Move what it holds to the sink. Says whether more may come."""
        self._is_ours = self._is_ours or lock(self.file)
        for _ in range(_MOST_CHUNKS if self._is_ours else 0):
            try:
                data = os.read(self.reader, _CHUNK)
            except BlockingIOError:
                break
            if not data:
                return False
            if self.sink:
                self.sink(data)
        return True


class Pipes:
    """Those of one process. Each is kept for as long as anything can write to it."""

    def __init__(self, events: "select.poll") -> None:
        self._events = events
        self.by_reader: dict[int, Pipe] = {}

    def make(self, spool_path: str, file: int) -> tuple[int, Pipe] | None:
        """With the locked descriptor for the command. None on a file system that has no pipes."""
        path, writer = pipe_of(spool_path), None
        try:
            os.mkfifo(path, 0o600)
            writer = open_locked(path)
            pipe = Pipe(path, file)
        except OSError:
            if writer is not None:
                os.close(writer)
            with suppress(OSError):
                os.unlink(path)
            return None
        self.by_reader[pipe.reader] = pipe
        self._events.register(pipe.reader, select.POLLIN)
        return writer, pipe

    def pour(self, reader: int) -> None:
        if not self.by_reader[reader].pour():
            self._events.unregister(reader)
            os.close(reader)
            os.close(self.by_reader.pop(reader).file)
