"""Reading one file from SFTP servers that seek, end or describe it in odd ways."""

import random

import pytest

from filecue.sources.remote.backend import CannotResume, Changed, Denied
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
        "short_reads answers_out_of_order no_size",
        "small_packets",
        "small_packets no_seek",
        "no_seek short_reads",
        "ignores_offsets",
        "ignores_offsets short_reads no_size read_once_on_open",
        "failure_at_end",
        "empty_data_at_end",
        "read_once",
        "read_once no_fstat",
        "read_once_at_end no_fstat",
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


@pytest.mark.parametrize("oddities", ["", "no_size", "small_size", "short_reads"])
@pytest.mark.parametrize("offset", [1, 500_000, len(CONTENT), len(CONTENT) + 5])
async def test_read_resumes_at_an_offset(tmp_path, oddities, offset):
    with OddSftp(tmp_path, *oddities.split()) as server:
        server.put("a", CONTENT)
        async with backend_of(server) as backend:
            assert await read(backend, server.root / "a", offset) == CONTENT[offset:]
        assert server.served["a"] < len(CONTENT[offset:]) + 20_000


@pytest.mark.parametrize("oddity", ["no_seek", "ignores_offsets", "no_mtime"])
@pytest.mark.parametrize("content", [CONTENT, bytes(50_000) + CONTENT], ids=["varied", "zeros first"])
async def test_server_that_cannot_resume_safely_gives_no_wrong_bytes(tmp_path, oddity, content):
    with OddSftp(tmp_path, oddity) as server:
        server.put("a", content)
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


async def test_file_of_zeros_is_resumed(tmp_path):
    with OddSftp(tmp_path) as server:
        server.put("a", bytes(50_000))
        async with backend_of(server) as backend:
            assert await read(backend, server.root / "a", 20_000) == bytes(30_000)


@pytest.mark.parametrize("oddity", ["read_once", "read_once_at_end"])
async def test_mailbox_keeps_a_file_whose_download_is_stopped_at_its_last_block(tmp_path, oddity):
    with OddSftp(tmp_path, oddity) as server:
        server.put("a", "whole")
        async with backend_of(server) as backend:
            path = f"{server.root}/a"
            blocks = backend.read(path, await backend.version(path))
            await anext(blocks)
            await blocks.aclose()
            assert await read(backend, path) == b"whole"


async def test_file_that_has_all_arrived_and_left_the_mailbox_needs_no_rest(tmp_path):
    with OddSftp(tmp_path, "read_once") as server:
        server.put("a", "whole")
        async with backend_of(server) as backend:
            path = f"{server.root}/a"
            version = await backend.version(path)
            await read(backend, path)
            assert [block async for block in backend.read(path, version, 5)] == []
            with pytest.raises(Denied, match="No such file"):
                await anext(backend.read(path, version, 4))
