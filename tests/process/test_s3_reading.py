"""Reading an object from an offset, from odd stores and over bad links."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Changed, Denied
from tests.support.odd_s3 import OddS3, Zeros
from tests.support.relay import Relay
from tests.support.s3_backend import backend_of, read_all


@pytest.fixture
def store():
    with OddS3() as server:
        server.put("a", "0123456789")
        yield server


@pytest.fixture
async def backend(store):
    async with backend_of(store) as made:
        yield made


@pytest.mark.parametrize("oddities", [[], ["ignores_range"]], ids=str)
async def test_read_starts_at_its_offset(store, backend, oddities):
    store.oddities.update(oddities)
    version = await backend.version("/a")
    for offset in (0, 4, 9, 10, 11):
        assert await read_all(backend, "/a", version, offset) == b"0123456789"[offset:]


@pytest.mark.parametrize("offset", [0, 4, 10])
@pytest.mark.parametrize("content", ["9876543210", "01", None])
async def test_read_of_another_version_says_that_it_has_changed(store, backend, content, offset):
    version = await backend.version("/a")
    store.remove("a")
    if content:
        store.put("a", content)
    with pytest.raises(Changed):
        await read_all(backend, "/a", version, offset)


@pytest.mark.parametrize("framing", [{}, {"transfer-encoding": "chunked"}, {"connection": "close"}], ids=str)
async def test_body_that_ends_early_is_no_success(store, backend, framing):
    version = await backend.version("/a")
    store.after = lambda _, answer: answer._replace(cut_at=2, headers=answer.headers | framing)
    with pytest.raises(Unreachable):
        await read_all(backend, "/a", version, 4)


async def test_archived_object_is_denied_and_has_not_changed(store, backend):
    store.put("a", "1", {"x-amz-storage-class": "GLACIER"})
    with pytest.raises(Denied, match="InvalidObjectState") as refusal:
        await read_all(backend, "/a", await backend.version("/a"))
    assert not isinstance(refusal.value, Changed)


async def test_bytes_are_yielded_as_they_arrive_on_a_slow_link(store):
    store.put("a", Zeros(10**7))
    with Relay(store.port, rate=20_000) as relay:
        async with backend_of(store, endpoint=f"http://127.0.0.1:{relay.port}") as backend:
            blocks = backend.read("/a", await backend.version("/a"))
            assert await asyncio.wait_for(anext(blocks), 10)
            await blocks.aclose()


async def test_long_downloads_leave_room_for_other_requests(store, backend):
    store.put("a", Zeros(10**10))
    version = await backend.version("/a")
    async with AsyncExitStack() as stack, asyncio.timeout(30):
        for _ in range(40):
            blocks = await stack.enter_async_context(aclosing(backend.read("/a", version)))
            assert len(await anext(blocks)) <= 2 * 1024**2
        assert list((await backend.list_folder("")).files) == ["a"]
