"""The process that runs a `python` job's function, one run at a time. It imports nothing else of filecue.

The service sends a line of JSON with the attempt's spool file attached, and gets a line of JSON back:
null for success, or the reason for failure. The first line back answers the import.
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


def _serve(channel: socket.socket, function: Callable[[Record], object]) -> None:
    worker, nowhere = os.getpid(), os.open(os.devnull, os.O_WRONLY)
    _redirect(nowhere)
    while True:
        data, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 1)
        parts = [data]
        while parts[-1] and not parts[-1].endswith(b"\n"):
            parts.append(channel.recv(1 << 20))
        if not parts[-1]:
            return
        run, environment = json.loads(b"".join(parts), object_hook=Record)
        os.environ.update(environment)
        _redirect(descriptors[0])
        failure = _call(function, run)
        _redirect(nowhere)
        if os.getpid() != worker:
            # A fork of the function must not answer for it.
            os._exit(1 if failure else 0)
        os.close(descriptors[0])
        channel.sendall(json.dumps(failure).encode() + b"\n")


def main() -> None:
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
    # If the service has died, this attempt is over and there are no more.
    with suppress(ConnectionError):
        channel.sendall(json.dumps(problem).encode() + b"\n")
        if problem is None:
            _serve(channel, function)


if __name__ == "__main__":
    main()
