"""The S3 backend by itself, connected to a test's server."""

from contextlib import asynccontextmanager

import pytest

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.rules.places import Url
from filecue.sources.remote.s3.backend import S3
from tests.support.odd_s3 import OddS3


@asynccontextmanager
async def backend_of(server, **settings):
    backend = S3(Url("s3", server.bucket, "/"), Settings(**server.keys["s3"] | settings))
    try:
        yield backend
    finally:
        await backend.close()


@pytest.fixture
def odd_store():
    with OddS3() as server:
        yield server


@pytest.fixture
async def s3(odd_store):
    async with backend_of(odd_store) as backend:
        yield backend


async def read_all(backend, path, version, offset=0):
    return b"".join([block async for block in backend.read(path, version, offset)])
