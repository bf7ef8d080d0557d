"""Reading one file from SFTP servers that seek, end or describe it in odd ways."""

import random

import pytest

from filecue.sources.remote.backend import CannotResume, Changed
from tests.support.backends import backend_of, read
from tests.support.odd_sftp import OddSftp

CONTENT = random.Random(1).randbytes(700_001)


@pytest.mark.parametrize(
    "oddities",
    [
        "",
        "no_size",
        "small_size",
        "short_reads",
        "no_seek",
        "ignores_offsets",
        "read_once",
        "read_once no_fstat",
        "read_once_on_open",
        "read_once_on_open no_fstat",
        "read_once_stays_listed",
    ],
)
async def test_file_is_read_whole_with_one_opening(tmp_path, oddities):
    with OddSftp(tmp_path, *oddities.split()) as server:
        server.put("a", CONTENT)
        async with backend_of(server) as backend:
            assert await read(backend, server.root / "a") == CONTENT
        assert server.opened == {"a": 1}


@pytest.mark.parametrize("oddities", ["", "no_size", "small_size"])
@pytest.mark.parametrize("offset", [1, 500_000, len(CONTENT), len(CONTENT) + 5])
async def test_read_resumes_at_an_offset(tmp_path, oddities, offset):
    with OddSftp(tmp_path, *oddities.split()) as server:
        server.put("a", CONTENT)
        async with backend_of(server) as backend:
            assert await read(backend, server.root / "a", offset) == CONTENT[offset:]
        assert server.served["a"] < len(CONTENT[offset:]) + 20_000


@pytest.mark.parametrize("oddity", ["no_seek", "ignores_offsets"])
async def test_server_that_cannot_seek_gives_no_wrong_bytes(tmp_path, oddity):
    with OddSftp(tmp_path, oddity) as server:
        server.put("a", CONTENT)
        async with backend_of(server) as backend:
            path = f"{server.root}/a"
            with pytest.raises(CannotResume):
                await anext(backend.read(path, await backend.version(path), 1000))


@pytest.mark.parametrize("oddities", ["", "no_fstat"])
async def test_other_version_is_reported_as_changed(tmp_path, oddities):
    with OddSftp(tmp_path, *oddities.split()) as server:
        server.put("a", "old")
        async with backend_of(server) as backend:
            path = f"{server.root}/a"
            version = await backend.version(path)
            server.put("a", "newer")
            with pytest.raises(Changed):
                [block async for block in backend.read(path, version)]
