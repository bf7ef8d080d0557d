"""Reading an object from an offset, from odd stores and over bad links."""

import asyncio
import gzip
from contextlib import AsyncExitStack, aclosing

import pytest

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Changed, Denied
from tests.support.odd_s3 import Zeros, error
from tests.support.relay import Relay
from tests.support.s3_backend import backend_of, read_all

pytest_plugins = ["tests.support.s3_backend"]


@pytest.fixture(autouse=True)
def digits(odd_store):
    odd_store.put("a", "0123456789")


@pytest.mark.parametrize("oddities", [[], ["ignores_range"]], ids=str)
async def test_read_starts_at_its_offset(odd_store, s3, oddities):
    odd_store.oddities.update(oddities)
    version = await s3.version("/a")
    for offset in (0, 4, 9, 10, 11):
        assert await read_all(s3, "/a", version, offset) == b"0123456789"[offset:]


@pytest.mark.parametrize("offset", [0, 4, 10])
@pytest.mark.parametrize("content", ["9876543210", "01", None])
async def test_read_of_another_version_says_that_it_has_changed(odd_store, s3, content, offset):
    version = await s3.version("/a")
    odd_store.remove("a")
    if content:
        odd_store.put("a", content)
    with pytest.raises(Changed):
        await read_all(s3, "/a", version, offset)


@pytest.mark.parametrize("framing", [{}, {"transfer-encoding": "chunked"}, {"connection": "close"}], ids=str)
async def test_body_that_ends_early_is_no_success(odd_store, s3, framing):
    version = await s3.version("/a")
    odd_store.after = lambda _, answer: answer._replace(cut_at=2, headers=answer.headers | framing)
    with pytest.raises(Unreachable):
        await read_all(s3, "/a", version, 4)


async def test_archived_object_is_denied_and_has_not_changed(odd_store, s3):
    odd_store.put("a", "1", {"x-amz-storage-class": "GLACIER"})
    with pytest.raises(Denied, match="InvalidObjectState") as refusal:
        await read_all(s3, "/a", await s3.version("/a"))
    assert not isinstance(refusal.value, Changed)


async def test_bytes_are_yielded_as_they_arrive_on_a_slow_link(odd_store):
    odd_store.put("a", Zeros(10**7))
    with Relay(odd_store.port, rate=20_000) as relay:
        async with backend_of(odd_store, endpoint=f"http://127.0.0.1:{relay.port}") as s3:
            blocks = s3.read("/a", await s3.version("/a"))
            assert await asyncio.wait_for(anext(blocks), 10)
            await blocks.aclose()


async def test_long_downloads_leave_room_for_other_requests(odd_store, s3):
    odd_store.put("a", Zeros(10**10))
    version = await s3.version("/a")
    async with AsyncExitStack() as stack, asyncio.timeout(30):
        for _ in range(40):
            blocks = await stack.enter_async_context(aclosing(s3.read("/a", version)))
            assert len(await anext(blocks)) <= 2 * 1024**2
        assert list((await s3.list_folder("")).files) == ["a"]


@pytest.mark.parametrize("oddities", [[], ["unzips"], ["unzips", "weak_etags", "no_length"]], ids=str)
async def test_gzipped_object_is_read_as_it_is_stored(odd_store, s3, oddities):
    odd_store.oddities.update(oddities)
    packed = gzip.compress(b"text " * 100)
    odd_store.put("a", packed, {"content-encoding": "gzip"})
    version = await s3.version("/a")
    assert version == (await s3.list_folder("")).files["a"]
    for offset in (0, 5):
        assert await read_all(s3, "/a", version, offset) == packed[offset:]


@pytest.mark.parametrize("text", [b"1", b"text " * 100], ids=["shorter", "longer"])
async def test_object_that_is_unpacked_with_no_hint_is_never_whole_until_it_is_read_as_stored(odd_store, s3, text):
    def drop_hint(_, answer):
        (answer.headers or {}).pop("x-goog-stored-content-encoding", None)

    odd_store.oddities.add("unzips")
    odd_store.after, packed, received = drop_hint, gzip.compress(text), b""
    odd_store.put("a", packed, {"content-encoding": "gzip"})
    version = await s3.version("/a")
    with pytest.raises(Changed):  # noqa: PT012
        async for block in s3.read("/a", version):
            received += block
    assert len(received) < len(packed)
    assert await read_all(s3, "/a", version) == packed


async def test_error_inside_a_200_is_not_taken_for_the_content(odd_store, s3):
    version = await s3.version("/a")
    odd_store.before = lambda request: request.method == "GET" and error(200, "InternalError")
    with pytest.raises(Denied, match="something other than"):
        await read_all(s3, "/a", version)
