"""The process that runs a `python` job's function, one run at a time. It imports little else of filecue.

The launcher sends a frame with the run and its variables, with the descriptor for the attempt's output attached. It
gets a frame back: None for success, or the reason for failure. The first frame back answers the import.
"""

import importlib
import json
import os
import socket
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, reduce
from typing import Any

from filecue.actions.frames import frame, take_frames


class Record(dict[str, Any]):
    """JSON that reads as `run["id"]` and as `run.id`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _summary(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()[:1000]


@cache
def _event_loop() -> Any:
    """One for all runs, so that the function's connections and locks stay usable."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def _call(function: Callable[[Record], object], run: Record) -> str | None:
    try:
        result = function(run)
        if isinstance(result, Awaitable):
            _event_loop().run_until_complete(result)
        elif hasattr(result, "gi_frame") or hasattr(result, "ag_frame"):
            return "the function is a generator, so its body never ran"
    except SystemExit as error:
        return f"exit status {error.code}" if error.code else None
    except BaseException as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return _summary(error)
    return None


def _redirect(descriptor: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _receive(channel: socket.socket) -> tuple[Record, dict[str, str], int] | None:
    """Return the next run with its variables and its output's descriptor, or None if there are no more."""
    data, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 1)
    received = bytearray(data)
    while data:
        for run, variables in take_frames(received):
            return json.loads(run, object_hook=Record), variables, descriptors[0]
        data = channel.recv(1 << 20)
        received += data
    return None


def _serve(channel: socket.socket, function: Callable[[Record], object]) -> None:
    worker, nowhere = os.getpid(), os.open(os.devnull, os.O_WRONLY)
    _redirect(nowhere)
    while order := _receive(channel):
        run, variables, output = order
        os.environ.update(variables)
        _redirect(output)
        failure = _call(function, run)
        _redirect(nowhere)
        if os.getpid() != worker:
            # A fork of the function must not answer for it.
            os._exit(1 if failure else 0)
        os.close(output)
        channel.sendall(frame(failure))


def main() -> None:
    # Not every Python can have `posix_spawn` do this: conda's are built for a C library that lacks the option.
    os.setsid()
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    module, _, attribute = sys.argv[2].partition(":")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    sys.path.insert(0, os.getcwd())
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        problem = None if callable(function) else f"{attribute} is not a function"
    except BaseException as error:
        problem = _summary(error)
    # If the launcher has died, this attempt is over and there are no more.
    with suppress(ConnectionError):
        channel.sendall(frame(problem))
        if problem is None:
            _serve(channel, function)


if __name__ == "__main__":
    main()
