"""A TCP relay on loopback, which stands for the network between one replica and its database."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._target = self._listener.getsockname()[1], port
        # While it is clear, nothing gets through, and nothing is refused either.
        self.passing = threading.Event()
        self.passing.set()
        # Given what a client sends, says what goes wrong: "request" or "answer" is lost with the connection, or the
        # client seems to "freeze" halfway through.
        self.mishap = lambda data: None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.passing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                server, doomed = socket.create_connection(("127.0.0.1", self._target)), threading.Event()
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server, doomed, True), (server, client, doomed, False)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, origin, target, doomed, is_request):
        with suppress(OSError):
            while (data := origin.recv(65536)) and self.passing.wait() and not doomed.is_set():
                mishap = is_request and self.mishap(data)
                if mishap == "request":
                    break
                if mishap == "answer":
                    doomed.set()
                # The last five bytes are the protocol's Sync, without which the server is never idle.
                target.sendall(data[:-5] if mishap == "freeze" else data)
        for each in (origin, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        origin.close()
