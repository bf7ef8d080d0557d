"""SFTP over links that are slow, far, hung or cut, and with servers that take little at once."""

import asyncio
import random
import time

import pytest

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.sftp import session
from tests.support.backends import backend_of, read
from tests.support.odd_sftp import OddSftp
from tests.support.relay import Relay

CONTENT = random.Random(1).randbytes(3_000_000)


@pytest.fixture
def server(tmp_path):
    with OddSftp(tmp_path) as server:
        yield server


async def connect_and_hurry(backend, server, monkeypatch, patience):
    """Shorten the patience only after the login, which a loaded machine can make slow."""
    await backend.confirm(str(server.root))
    monkeypatch.setattr(session, "PATIENCE", patience)


async def test_slow_link_serves_many_downloads_and_listings_on_one_connection(server, monkeypatch):
    names = [f"{number:02}" for number in range(32)]
    for name in names:
        server.put(name, CONTENT[:40_000])
    with Relay(server.port, rate=300_000) as relay:
        async with backend_of(server, relay.port) as backend:
            await connect_and_hurry(backend, server, monkeypatch, 2.0)
            downloads = asyncio.gather(*(read(backend, server.root / name) for name in names))
            listings = 0
            while not downloads.done():
                assert len((await backend.list_folder(str(server.root))).files) == len(names)
                listings += 1
            assert await downloads == [CONTENT[:40_000]] * len(names)
    assert (server.logins(), listings > 1) == (1, True)


async def test_small_file_waits_behind_little_of_a_large_one(server):
    server.put("large", CONTENT)
    server.put("small", "1")
    with Relay(server.port, rate=200_000) as relay:
        async with backend_of(server, relay.port) as backend:
            path = f"{server.root}/large"
            blocks = backend.read(path, await backend.version(path))
            sizes = []

            async def download():
                async for block in blocks:
                    sizes.append(len(block))

            large = asyncio.create_task(download())
            assert await read(backend, server.root / "small") == b"1"
            large.cancel()
    assert 0 < sum(sizes) < len(CONTENT) / 2
    assert max(sizes) <= 200_000


async def test_far_link_is_kept_busy(server):
    server.put("a", CONTENT)
    with Relay(server.port, delay=0.05) as relay:
        async with backend_of(server, relay.port) as backend:
            await backend.confirm(str(server.root))
            began = time.monotonic()
            assert await read(backend, server.root / "a") == CONTENT
    # One request at a time would take over 9 seconds.
    assert time.monotonic() - began < 6


async def test_download_that_is_not_taken_in_asks_for_little_ahead(server):
    server.put("a", CONTENT * 4)
    async with backend_of(server) as backend:
        path = f"{server.root}/a"
        blocks, taken = backend.read(path, await backend.version(path)), 0
        while taken < 4_000_000:
            taken += len(await anext(blocks))
        await backend.confirm(str(server.root))
        assert server.served["a"] - taken <= 2 * 1024**2
        await blocks.aclose()


async def test_request_that_hangs_is_its_own_files_trouble(server, monkeypatch):
    for name in ("hung", "other"):
        server.put(name, "1")
    server.mishap = lambda request, path: "hang" if (request, path) == ("lstat", "hung") else None
    async with backend_of(server) as backend:
        await connect_and_hurry(backend, server, monkeypatch, 1.5)
        with pytest.raises(Denied, match="answers other requests"):
            await backend.version(f"{server.root}/hung")
        assert await read(backend, server.root / "other") == b"1"
    assert server.logins() == 1


async def test_dead_link_is_noticed_and_the_next_call_connects_again(server, monkeypatch):
    with Relay(server.port) as relay:
        async with backend_of(server, relay.port) as backend:
            await connect_and_hurry(backend, server, monkeypatch, 1.0)
            relay.passing.clear()
            with pytest.raises(Unreachable, match="no answer for 1s"):
                await backend.confirm(str(server.root))
            monkeypatch.undo()
            relay.passing.set()
            await backend.confirm(str(server.root))


async def test_session_that_the_server_ends_when_idle_is_begun_anew(server):
    server.oddities.add("idle_disconnects")
    async with backend_of(server) as backend:
        await backend.confirm(str(server.root))
        server.oddities.clear()
        async with asyncio.timeout(20):
            while not server.connections[0].is_closed():
                await asyncio.sleep(0.02)
        await backend.confirm(str(server.root))


@pytest.mark.parametrize("oddity", ["few_handles", "one_open_file", "one_request_at_a_time"])
async def test_downloads_take_turns_where_the_server_needs_that(tmp_path, oddity):
    with OddSftp(tmp_path, oddity) as server:
        names = [f"{number:02}" for number in range(20)]
        for name in names:
            server.put(name, CONTENT[:20_000])
        async with backend_of(server) as backend:
            downloads = await asyncio.gather(*(read(backend, server.root / name) for name in names))
        assert downloads == [CONTENT[:20_000]] * len(names)
