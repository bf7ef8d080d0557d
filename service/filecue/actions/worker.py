"""The process that runs a `python` job's function, one run at a time. It imports little else of filecue.

The service sends a line of JSON with the attempt's spool file attached, and gets a line of JSON back:
null for success, the reason for failure, or false if the replica's lease has lapsed.
The first line back answers the import.
"""

import importlib
import json
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, reduce
from typing import Any

from filecue.actions import groups, lease

_LOOK_SECONDS = 1.0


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


class _Watchdog:
    """Kills a call, with its children, that a frozen replica has left running."""

    def __init__(self, channel: socket.socket, folder: str) -> None:
        self._channel, self._folder = channel, folder
        self._is_calling = False
        # The channel gets one answer.
        self._answering = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def call_begins(self) -> None:
        self._is_calling = True
        self._look()

    def call_has_ended(self) -> None:
        with self._answering:
            self._is_calling = False

    def _watch(self) -> None:
        while True:
            left = self._look()
            time.sleep(min(left, _LOOK_SECONDS) if left > 0 else _LOOK_SECONDS)

    def _look(self) -> float:
        with self._answering:
            left = groups.KILL_AFTER - lease.overdue(self._folder)
            if left <= 0 and self._is_calling:
                with suppress(OSError):
                    self._channel.sendall(b"false\n")
                groups.signal_group(0, force=True)
        return left


def _serve(channel: socket.socket, function: Callable[[Record], object], folder: str) -> None:
    worker, nowhere = os.getpid(), os.open(os.devnull, os.O_WRONLY)
    _redirect(nowhere)
    # The lease is there before the first run, but not yet at the import.
    channel.recv(1, socket.MSG_PEEK)
    watchdog = _Watchdog(channel, folder) if lease.exists(folder) else None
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
        if watchdog:
            watchdog.call_begins()
        failure = _call(function, run)
        _redirect(nowhere)
        if os.getpid() != worker:
            # A fork of the function must not answer for it.
            os._exit(1 if failure else 0)
        if watchdog:
            watchdog.call_has_ended()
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
            _serve(channel, function, sys.argv[3])


if __name__ == "__main__":
    main()
