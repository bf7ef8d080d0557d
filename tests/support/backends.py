"""The service's own SFTP client, for tests that call it directly."""

from contextlib import asynccontextmanager

from filecue.config.sftp import Sftp as Settings
from filecue.rules import places
from filecue.sources.remote.sftp.backend import Sftp


@asynccontextmanager
async def backend_of(server, port=None, **settings):
    """Give a client of this server, or of the relay that has this port."""
    login = {key: str(value) for key, value in server.keys["sftp"].items()} | settings
    url = server.url("").replace(f":{server.port}/", f":{port or server.port}/")
    backend = Sftp(places.url(url), Settings.model_validate(login))
    try:
        yield backend
    finally:
        await backend.close()


async def read(backend, path, offset=0):
    version = await backend.version(str(path))
    return b"".join([block async for block in backend.read(str(path), version, offset)])


async def logged_in(server, port=None, **settings):
    """Log in and list the top folder. Raises Unreachable."""
    async with backend_of(server, port, **settings) as backend:
        return await backend.list_folder(str(server.root)) is not None
