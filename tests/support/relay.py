"""A TCP relay on loopback, which stands for a network that is far, slow, cut or hung."""

import queue
import socket
import threading
import time
from contextlib import suppress

# So many pieces can be under way in each direction of a connection, as in the buffers of a real link.
_PIECES_UNDER_WAY = 64


class Relay:
    """`delay` is in seconds, each way. `rate` is in bytes a second, each way, and all connections share it.

    Both can be changed while it runs. With `cut_every`, all connections are cut after each so many seconds.
    """

    def __init__(self, port, *, delay=0.0, rate=None, cut_every=None):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._target = self._listener.getsockname()[1], port
        self.delay, self.rate = delay, rate
        # The bytes that have reached the clients, and the server.
        self.downloaded = self.uploaded = 0
        # While it is clear, nothing gets through, and nothing is refused either.
        self.passing = threading.Event()
        self.passing.set()
        # Given what a client sends, says what goes wrong: "request" or "answer" is lost with the connection, or the
        # client seems to "freeze" halfway through.
        self.mishap = lambda data: None
        self._sockets = set()
        self._lock = threading.Lock()
        # For requests and for answers: the time until which the line is in use.
        self._busy_until = {True: 0.0, False: 0.0}
        self._closed = threading.Event()
        _start(self._accept)
        if cut_every:
            _start(self._keep_cutting, cut_every)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self.cut()

    def close(self):
        """Accept no more connections."""
        self._closed.set()
        self.passing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        """End every connection, and lose what is under way."""
        _hang_up(*list(self._sockets))

    def _keep_cutting(self, seconds):
        while not self._closed.wait(seconds):
            self.cut()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self._connect(client)

    def _connect(self, client):
        try:
            server = socket.create_connection(("127.0.0.1", self._target))
        except OSError:
            client.close()
            return
        doomed = threading.Event()
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.add(each)
        for origin, target in ((client, server), (server, client)):
            under_way = queue.Queue(_PIECES_UNDER_WAY)
            _start(self._receive, origin, under_way, doomed, origin is client)
            _start(self._deliver, origin, target, under_way, origin is client)

    def _receive(self, origin, under_way, doomed, is_request):
        with suppress(OSError):
            while (data := origin.recv(self._piece_size())) and self.passing.wait() and not doomed.is_set():
                mishap = is_request and self.mishap(data)
                if mishap == "request":
                    break
                if mishap == "answer":
                    doomed.set()
                # The last five bytes are the protocol's Sync, without which PostgreSQL is never idle.
                under_way.put((time.monotonic() + self.delay, data[:-5] if mishap == "freeze" else data))
        under_way.put(None)

    def _deliver(self, origin, target, under_way, is_request):
        is_open = True
        for due, data in iter(under_way.get, None):
            if not is_open:
                continue
            _sleep_until(due)
            self._wait_for_line(len(data), is_request)
            try:
                target.sendall(data)
            except OSError:
                is_open = False
                _hang_up(origin)
                continue
            with self._lock:
                self.uploaded += len(data) if is_request else 0
                self.downloaded += 0 if is_request else len(data)
        _hang_up(origin, target)
        self._sockets.discard(origin)
        origin.close()

    def _piece_size(self):
        """On a slow line the bytes trickle, and don't come in rare lumps."""
        return max(min(int(self.rate / 50), 65536), 1) if self.rate else 65536

    def _wait_for_line(self, size, is_request):
        rate = self.rate
        if not rate:
            return
        with self._lock:
            sent_at = max(self._busy_until[is_request], time.monotonic() - 0.01) + size / rate
            self._busy_until[is_request] = sent_at
        _sleep_until(sent_at)


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _sleep_until(moment):
    left = moment - time.monotonic()
    if left > 0:
        time.sleep(left)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
