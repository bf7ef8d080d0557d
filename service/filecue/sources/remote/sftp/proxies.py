"""Opening a TCP connection through a SOCKS5 proxy (RFC 1928 and 1929) or an HTTP proxy's CONNECT."""

import asyncio
import base64
import ipaddress
import os
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from filecue.config.sftp import Sftp as Settings
from filecue.rules import names
from filecue.sources.protocol import Unreachable

_LONGEST_HTTP_ANSWER = 16 * 1024
_BAD_LOGIN = "it refuses the login; check sftp.proxy_user and sftp.proxy_password"
_NO_LOGIN, _PASSWORD_LOGIN = 0, 2
_IPV4, _NAME, _IPV6 = 1, 3, 4
_SOCKS_ERRORS = {
    2: "its rules forbid it",
    3: "the network is unreachable",
    4: "the host is unreachable",
    5: "the connection is refused",
}


def reason_of(error: Exception) -> str:
    """Describe a failure to connect."""
    code = getattr(error, "errno", None)
    return (os.strerror(code) if code and code > 0 else str(error)) or "no answer"


class Proxy:
    """A tunnel for asyncssh. The proxy resolves the server's name."""

    def __init__(self, settings: Settings) -> None:
        self._url = urlsplit(settings.proxy or "")
        self._user = (settings.proxy_user or "").encode()
        self._password = (settings.proxy_password or "").encode()

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        """Raises Unreachable."""
        try:
            self._socket = await self._reach_proxy()
            try:
                shake_hands = self._ask_by_http if self._url.scheme == "http" else self._ask_by_socks
                await shake_hands(host, port)
            except BaseException:
                self._socket.close()
                raise
        except (OSError, ValueError) as error:
            raise Unreachable(f"the proxy {self._url.netloc}: {reason_of(error)}") from None
        return await asyncio.get_running_loop().create_connection(factory, sock=self._socket)

    async def _reach_proxy(self) -> socket.socket:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(asyncio.Protocol, self._url.hostname or "", self._url.port or 0)
        # A stream would read ahead, into what the SSH server sends.
        own: socket.socket = transport.get_extra_info("socket").dup()
        transport.abort()
        own.setblocking(False)
        return own

    async def _ask_by_http(self, host: str, port: int) -> None:
        target = f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if self._user:
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(self._user + b':' + self._password).decode()}")
        await self._send("\r\n".join([*lines, "", ""]).encode())
        answer = await self._receive(5)
        while answer.startswith(b"HTTP/") and not answer.endswith((b"\r\n\r\n", b"\n\n")):
            if len(answer) > _LONGEST_HTTP_ANSWER:
                raise ValueError("its answer has no end")
            answer += await self._receive(1)
        if not answer.startswith(b"HTTP/"):
            raise ValueError("it doesn't speak HTTP; check sftp.proxy")
        status = names.printable(answer.splitlines()[0].partition(b" ")[2][:200].decode(errors="replace"))
        if status.startswith("407"):
            raise ValueError(_BAD_LOGIN)
        if not status.startswith("2"):
            raise ValueError(f"it doesn't connect to {target}: {status}")

    async def _ask_by_socks(self, host: str, port: int) -> None:
        await self._log_in_by_socks()
        try:
            address = ipaddress.ip_address(host)
            target = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
        except ValueError:
            target = bytes([_NAME]) + _counted(host.encode("idna"))
        await self._send(b"\5\1\0" + target + port.to_bytes(2))
        _, error, _, kind = await self._receive(4)
        if error:
            raise ValueError(f"it doesn't connect to {host}:{port}: {_SOCKS_ERRORS.get(error, f'error {error}')}")
        # The proxy's own address and port follow.
        length = {_IPV4: 4, _IPV6: 16}.get(kind) or (await self._receive(1))[0]
        await self._receive(length + 2)

    async def _log_in_by_socks(self) -> None:
        methods = [_NO_LOGIN, _PASSWORD_LOGIN] if self._user else [_NO_LOGIN]
        await self._send(b"\5" + _counted(bytes(methods)))
        version, method = await self._receive(2)
        if version != 5:
            raise ValueError("it doesn't speak SOCKS5; check sftp.proxy")
        if method not in methods:
            raise ValueError(_BAD_LOGIN)
        if method == _PASSWORD_LOGIN:
            await self._send(b"\1" + _counted(self._user) + _counted(self._password))
            if (await self._receive(2))[1]:
                raise ValueError(_BAD_LOGIN)

    async def _send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def _receive(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            more = await asyncio.get_running_loop().sock_recv(self._socket, length - len(data))
            if not more:
                raise ValueError("it has closed the connection")
            data += more
        return data


def _counted(data: bytes) -> bytes:
    if len(data) > 255:
        raise ValueError("SOCKS5 takes at most 255 bytes for a host, a user or a password")
    return bytes([len(data)]) + data
