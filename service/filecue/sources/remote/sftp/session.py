"""An SFTP session on an SSH channel: sending requests, pairing the answers with them, and noticing silence.

asyncssh's own client doesn't tell when part of an answer has arrived, and rejects the packets of some servers.
"""

import asyncio
import re
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import asyncssh

from filecue.rules import names
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.sftp import packets
from filecue.sources.remote.sftp.packets import Answer, Reply, Request

# The seconds without a byte after which a link is dead.
PATIENCE = 15.0
# Patience is counted in ticks of a timer, so that a pause of this process doesn't use it up.
_TICKS_OF_PATIENCE = 15
_TICKS_BEFORE_PING = 5
# A server may fetch or copy a whole file for these.
_SLOW_REQUESTS = {Request.OPEN, Request.READ, Request.WRITE, Request.CLOSE, Request.RENAME}
_SLOW_FACTOR = 4
_REQUESTS_AT_ONCE = 96
_LARGEST_PACKET = 16 * 1024**2
_LONGEST_GREETING = 64 * 1024
_HEADER = struct.Struct(">IBI")
_INIT = _HEADER.pack(5, 1, 3)
# A login script may print text before it.
_VERSION = re.compile(rb"\0\0..\x02\0\0\0[\x01-\x03]", re.DOTALL)
_LOST = "the connection was lost"


@dataclass
class _Call:
    kind: Request
    body: bytes
    answer: asyncio.Future[Answer]
    # For how many ticks it has waited since a later request was answered.
    overtaken_for: int = 0


class Session(asyncssh.SSHClientSession[bytes]):
    def __init__(self, hang_up: Callable[[], None]) -> None:
        """`hang_up` ends the connection, which serves no other session."""
        self._hang_up = hang_up
        self._loop = asyncio.get_running_loop()
        # Whether it has begun. It is False if it has ended before that.
        self._began: asyncio.Future[bool] = self._loop.create_future()
        self._version_packet = b""
        self._received = bytearray()
        self._numbers = count()
        self._queued: deque[_Call] = deque()
        self._sent: dict[int, _Call] = {}
        self._latest_answered = -1
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None
        self._ends_when_idle = False
        self.requests_at_once = _REQUESTS_AT_ONCE
        # Why it has ended.
        self.ending: str | None = None

    async def begin(self) -> None:
        """Agree on the version. Raises Unreachable."""
        self._channel.write(_INIT)
        self._keep_watch()
        if not await self._began:
            said = names.printable(self._received[:200].decode(errors="replace").strip())
            raise Unreachable(f'it starts no SFTP session, and says "{said}"' if said else str(self.ending))

    def offers(self, extension: bytes) -> bool:
        return packets.string(extension) in self._version_packet

    def send(self, kind: Request, *fields: bytes) -> asyncio.Future[Answer]:
        """Send a request when its turn comes, unless its answer has been cancelled by then.

        The answer raises Unreachable if the session ends, and Denied if this request alone hangs.
        """
        answer = self._queue(kind, b"".join(fields))
        self._send_queued()
        return answer

    def ping(self, times: int = 1) -> list[asyncio.Future[Answer]]:
        """Send the request with which clients usually begin, so many times in one piece. Any answer is a good one."""
        answers = [self._queue(Request.REALPATH, packets.string(b".")) for _ in range(times)]
        self._send_queued()
        return answers

    def _queue(self, kind: Request, body: bytes) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = self._loop.create_future()
        # An answer that was asked for ahead may never be awaited.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        if self.ending:
            answer.set_exception(Unreachable(self.ending))
        else:
            self._queued.append(_Call(kind, body, answer))
        return answer

    def end(self, reason: str = _LOST) -> None:
        if self.ending:
            return
        self.ending = reason
        if not self._began.done():
            self._began.set_result(False)
        for call in (*self._sent.values(), *self._queued):
            if not call.answer.done():
                call.answer.set_exception(Unreachable(reason))
        self._sent.clear()
        self._queued.clear()
        self._hang_up()

    def end_when_idle(self, *, wanted: bool) -> None:
        """Have it end as soon as no request is under way, or call that off."""
        self._ends_when_idle = wanted
        self._end_if_idle()

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

    def eof_received(self) -> bool:
        self.end()
        return False

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if datatype is not None or self.ending:
            return
        self._silent_ticks = 0
        received = self._received
        received += data
        if not (self._version_packet or self._take_in_version()):
            return
        while len(received) >= _HEADER.size:
            length, kind, number = _HEADER.unpack_from(received)
            if not _HEADER.size - 4 <= length <= _LARGEST_PACKET:
                self.end(packets.NONSENSE)
                return
            if len(received) < 4 + length:
                break
            answer = Answer(kind, bytes(memoryview(received)[_HEADER.size : 4 + length]))
            del received[: 4 + length]
            self._deliver(number, answer)
        self._send_queued()
        self._end_if_idle()

    def _take_in_version(self) -> bool:
        """Say whether the server's first packet has arrived."""
        match = _VERSION.search(self._received)
        if not match:
            if len(self._received) > _LONGEST_GREETING:
                self.end()
            return False
        start = match.start()
        end = start + 4 + int.from_bytes(self._received[start : start + 4])
        if end > len(self._received):
            return False
        self._version_packet = bytes(self._received[start:end])
        del self._received[:end]
        if not self._began.done():
            self._began.set_result(True)
        return True

    def _deliver(self, number: int, answer: Answer) -> None:
        self._latest_answered = max(self._latest_answered, number)
        call = self._sent.pop(number, None)
        if call and not call.answer.done():
            call.answer.set_result(answer)
        elif answer.kind == Reply.HANDLE:
            # Nobody waits for it any more.
            self.send(Request.CLOSE, answer.body)

    def _send_queued(self) -> None:
        if self._queued and self._channel.is_closing():
            self.end()
        requests = []
        while self._queued and len(self._sent) < self.requests_at_once:
            call = self._queued.popleft()
            if call.answer.done():
                continue
            number = next(self._numbers) % 2**32
            if not number:
                self._latest_answered = -1
            self._sent[number] = call
            requests.append(_HEADER.pack(5 + len(call.body), call.kind, number) + call.body)
        if requests:
            self._channel.write(b"".join(requests))
            self._keep_watch()

    def _end_if_idle(self) -> None:
        if self._ends_when_idle and not (self._sent or self._queued):
            self.end()

    def _keep_watch(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(PATIENCE / _TICKS_OF_PATIENCE, self._tick)

    def _tick(self) -> None:
        self._timer = None
        if self.ending or (self._version_packet and not self._sent):
            self._silent_ticks = 0
            return
        self._silent_ticks += 1
        if self._silent_ticks >= _TICKS_OF_PATIENCE:
            self.end(f"no answer for {PATIENCE:.0f}s")
            return
        if self._silent_ticks == _TICKS_BEFORE_PING and self._version_packet:
            # Its answer tells a request that hangs from a link that is dead.
            self.ping()
        self._give_up_on_hung_requests()
        self._keep_watch()

    def _give_up_on_hung_requests(self) -> None:
        """Fail those that later ones have long overtaken. One that merely waits in line is never given up."""
        for number, call in list(self._sent.items()):
            if number < self._latest_answered:
                call.overtaken_for += 1
            factor = _SLOW_FACTOR if call.kind in _SLOW_REQUESTS else 1
            if call.overtaken_for >= factor * _TICKS_OF_PATIENCE:
                del self._sent[number]
                if not call.answer.done():
                    reason = f"the server answers other requests, but for {factor * PATIENCE:.0f}s none about this"
                    call.answer.set_exception(Denied(reason))
        self._send_queued()
