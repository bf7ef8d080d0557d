"""A SOCKS5 and HTTP proxy on loopback, which reaches one port there and nothing else."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress

USER, PASSWORD = "gate", "open the gate"
# Only the proxy knows this name.
HOST = "partner.invalid"


@asynccontextmanager
async def proxy_to(port, scheme):
    """Give the settings of a proxy that needs a login."""

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            target = await (_socks_request if scheme == "socks5" else _http_request)(reader, writer)
            if target in ((HOST, port), ("127.0.0.1", port)):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
                agreed = b"\5\0\0\1" + bytes(6) if scheme == "socks5" else b"HTTP/1.1 200 OK\r\nVia: test\r\n\r\n"
                # The server's greeting comes in one piece with the answer.
                writer.write(agreed + await from_server.readline())
                await asyncio.gather(_pour(reader, to_server), _pour(from_server, writer))
            elif target:
                writer.write(b"\5\2\0\1" + bytes(6) if scheme == "socks5" else b"HTTP/1.1 403 Forbidden\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield {"proxy": url, "proxy_user": USER, "proxy_password": PASSWORD}
    finally:
        server.close()


async def _socks_request(reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    await counted()
    writer.write(b"\5\2")
    await reader.readexactly(1)
    if (await counted(), await counted()) != (USER.encode(), PASSWORD.encode()):
        writer.write(b"\1\1")
        return None
    writer.write(b"\1\0")
    is_name = (await reader.readexactly(4))[3] == 3
    host = (await counted()).decode() if is_name else ".".join(map(str, await reader.readexactly(4)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _http_request(reader, writer):
    request = await reader.readuntil(b"\r\n\r\n")
    if b"Proxy-Authorization: Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()) not in request:
        writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        return None
    host, _, port = request.split()[1].decode().rpartition(":")
    return host, int(port)


async def _pour(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
