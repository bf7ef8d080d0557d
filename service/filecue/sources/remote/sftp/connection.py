"""One connection, which all calls share and which is made anew when it has broken."""

import asyncio
import getpass
import logging
import os
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncssh

from filecue.config.sftp import Sftp as Settings
from filecue.rules.places import Url
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.system.threads import in_thread

PATIENCE = 15.0
_CALLS_AT_ONCE = 32

logging.getLogger("asyncssh").setLevel(logging.CRITICAL)


class Connection:
    def __init__(self, url: Url, settings: Settings) -> None:
        self._user, self._host, self._port = url.login()
        self._settings = settings
        self._connection: asyncssh.SSHClientConnection | None = None
        self._client: asyncssh.SFTPClient | None = None
        self._connecting: asyncio.Task[asyncssh.SFTPClient] | None = None
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    def vet(self) -> None:
        self._login()

    def close(self) -> None:
        self._drop(self._client)

    @asynccontextmanager
    async def session(
        self, client: asyncssh.SFTPClient | None = None
    ) -> AsyncIterator[tuple[asyncssh.SFTPClient, asyncio.Timeout]]:
        """An open file passes its own client, whose failure says nothing about a newer connection."""
        client = client or await self._connected()
        try:
            async with self._calls, asyncio.timeout(PATIENCE) as patience:
                yield client, patience
        except (asyncssh.Error, OSError, ValueError, struct.error) as error:
            # Not "bad message", which is also how OpenSSH says that a name is too long.
            is_lost = isinstance(error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection)
            if isinstance(error, asyncssh.SFTPError) and not is_lost:
                raise Denied(error.reason) from None
            if not isinstance(error, asyncssh.Error | OSError):
                raise Denied("the server's answer makes no sense") from None
            self._drop(client)
            raise Unreachable(
                f"no answer for {PATIENCE:.0f}s" if isinstance(error, TimeoutError) else "the connection was lost"
            ) from None

    async def _connected(self) -> asyncssh.SFTPClient:
        if self._client and self._connection and not self._connection.is_closed():
            return self._client
        # All who ask meanwhile share one try, and its failure.
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> asyncssh.SFTPClient:
        self._drop(self._client)
        try:
            async with asyncio.timeout(PATIENCE):
                # Read anew, as a key may have been replaced.
                login = await in_thread(self._login)
                self._connection = await asyncssh.connect(
                    self._host,
                    self._port,
                    **login,
                    config=None,
                    keepalive_interval=30,
                    compression_algs=["none", "zlib@openssh.com"],
                )
                self._client = await self._connection.start_sftp_client(path_encoding=None, sftp_version=3)
        except asyncssh.HostKeyNotVerifiable:
            raise Unreachable(
                "its host key is not a known one; if it is right, put it in sftp.host_key or sftp.known_hosts"
            ) from None
        except asyncssh.PermissionDenied:
            raise Unreachable("it refuses the login; check the user, and sftp.password or sftp.key_file") from None
        except (asyncssh.Error, OSError, ValueError) as error:
            self._drop(None)
            reason = os.strerror(code) if (code := getattr(error, "errno", None)) and code > 0 else str(error)
            raise Unreachable(f"can't connect: {reason or 'no answer'}") from None
        return self._client

    def _login(self) -> dict[str, Any]:
        _name_local_user()
        settings = self._settings
        login = {"username": self._user or (), "password": settings.password, "known_hosts": _known_hosts(settings)}
        if (keys := _client_keys(settings)) or settings.password:
            # An agent's keys would come first, and use up the tries that the server allows.
            login |= {"client_keys": keys or None, "agent_path": None}
        return login

    def _drop(self, client: asyncssh.SFTPClient | None) -> None:
        """Unless that connection has already been replaced."""
        if client is self._client:
            if self._connection:
                self._connection.abort()
            self._connection = self._client = None


def _name_local_user() -> None:
    """The client insists on a name for this process's user, which a container's user id need not have."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = str(os.getuid())


def _client_keys(settings: Settings) -> list[asyncssh.SSHKey]:
    try:
        keys = [asyncssh.read_private_key(settings.key_file, settings.passphrase)] if settings.key_file else []
        return keys + ([asyncssh.import_private_key(settings.key + "\n", settings.passphrase)] if settings.key else [])
    except (OSError, ValueError) as error:
        raise ValueError(
            f"sftp.{'key_file' if settings.key_file else 'key'}: can't load it: {getattr(error, 'strerror', error)}"
        ) from None


def _known_hosts(settings: Settings) -> object:
    if settings.host_key:
        try:
            return [asyncssh.import_public_key(key) for key in settings.host_key], [], []
        except ValueError:
            raise ValueError(
                'sftp.host_key: not a public key like "ssh-ed25519 AAAA…"; `ssh-keyscan` prints them after the host'
            ) from None
    path = settings.known_hosts or os.path.expanduser("~/.ssh/known_hosts")
    try:
        asyncssh.read_known_hosts(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ValueError(f"sftp.known_hosts: can't read {path}: {reason}; name a file, or give sftp.host_key") from None
    return path
