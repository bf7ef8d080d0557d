"""Durable webhook runs per second when 10,000 small files arrive at once and each gets its own request.

- filecue runs with `settle = 0` and sends its default CloudEvent. It is timed from the first rename until it
  reports every run as succeeded, which is after the commit that records it.
- The receiver is part of the benchmark's own process, on loopback. It answers at once and keeps connections.
- `xargs -P8 -n1` starts one process for each of as many files, exactly as in `burst`.

Each file must get exactly one request. Each figure is the median of five interleaved rounds.
"""

import json
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import burst
from benchmarks.report import RATE, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import Service, filecue
from benchmarks.workspace import Workspace, stage

CONCURRENCY = 64
_REPLY = b"HTTP/1.1 204 No Content\r\n\r\n"
_PATIENCE = 10.0


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds = (300, 2) if workspace.quick else (10_000, 5)
    contenders = {"filecue": partial(_filecue, count), burst.XARGS: partial(burst.measure_xargs, count)}
    work = f"{count:,} files at once, one webhook each, {CONCURRENCY} at a time"
    yield interleave(workspace, work, contenders, rounds).row(work, RATE, burst.XARGS, Target(1, at_least=True))


class Receiver:
    """Only as much of HTTP as these requests need, so that it takes little CPU from the contender."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=CONCURRENCY)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._unread: dict[socket.socket, bytes] = {}
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        self.bodies: list[bytes] = []

    def serve(self, seconds: float) -> bool:
        """Answer what comes within this time. Says whether anything came."""
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if key.fileobj is self._listener:
                connection, _ = self._listener.accept()
                self._selector.register(connection, selectors.EVENT_READ, connection)
                self._unread[connection] = b""
            else:
                self._read(key.data)
        return bool(ready)

    def close(self) -> None:
        self._selector.close()
        for each in (self._listener, *self._unread):
            each.close()

    def _read(self, connection: socket.socket) -> None:
        if not (more := connection.recv(65536)):
            self._selector.unregister(connection)
            return
        self._unread[connection] += more
        head, _, body = self._unread[connection].partition(b"\r\n\r\n")
        if body and len(body) == int(head.partition(b"Content-Length:")[2].split()[0]):
            self._unread[connection] = b""
            self.bodies.append(body)
            connection.sendall(_REPLY)


def _filecue(count: int, scratch: Path) -> Samples:
    folder = scratch / "in"
    folder.mkdir()
    first, *files = stage(scratch, count + 1)
    with (
        closing(Receiver()) as receiver,
        filecue(scratch, folder, {"webhook": receiver.url}, concurrency=CONCURRENCY) as service,
    ):
        _deliver([first], folder, receiver, service)
        seconds = _deliver(files, folder, receiver, service)
    if sorted(json.loads(body)["subject"] for body in receiver.bodies) != sorted(file.name for file in (first, *files)):
        raise Unmeasured("not every file got exactly one request")
    return {RATE: [count / seconds]}


def _deliver(files: list[Path], folder: Path, receiver: Receiver, service: Service) -> float:
    total = len(receiver.bodies) + len(files)
    moves = [(file, folder / file.name) for file in files]
    start = time.monotonic()
    for file, target in moves:
        file.rename(target)
    while len(receiver.bodies) < total:
        if not receiver.serve(_PATIENCE):
            raise service.process.failure(f"stalled after {len(receiver.bodies):,} of {total:,} requests")
    succeeded = partial(service.metric, "filecue_runs_total", outcome="succeeded")
    service.process.wait_until(lambda: succeeded() == total, f"{total} succeeded runs", _PATIENCE)
    return time.monotonic() - start
