"""Reaching a server and logging in: keys, passwords, algorithms, and the way through a proxy or a jump host."""

import asyncio
import getpass
import logging
import os
import re
from typing import Any, NamedTuple

import asyncssh
from asyncssh.encryption import get_default_encryption_algs, get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs
from asyncssh.public_key import get_public_key_algs

from filecue.config.sftp import Sftp as Settings
from filecue.config.sftp import SshLogin
from filecue.rules import names
from filecue.rules.places import Url
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.sftp import proxies
from filecue.system.threads import in_thread

logging.getLogger("asyncssh").setLevel(logging.CRITICAL)


class _Algorithms(NamedTuple):
    """One kind of algorithm: its key in the config, its option in asyncssh, and all that asyncssh has."""

    key: str
    option: str
    known: list[bytes]


# By their names in asyncssh's errors.
_ALGORITHMS = {
    "encryption": _Algorithms("ciphers", "encryption_algs", get_encryption_algs()),
    "key exchange": _Algorithms("key_exchanges", "kex_algs", get_kex_algs()),
    "MAC": _Algorithms("macs", "mac_algs", get_mac_algs()),
    "host key": _Algorithms("host_key_algorithms", "server_host_key_algs", get_public_key_algs()),
}
_NO_MATCH = re.compile(rf"No matching ({'|'.join(_ALGORITHMS)}) algorithm found, sent .* and received (.*)")


class Hop(NamedTuple):
    """An SSH server on the way. `table` is where its keys stand in the config."""

    table: str
    host: str
    port: int
    password: str | None
    options: dict[str, Any]


class Link:
    """The SSH connections to the jump host, if there is one, and to the server."""

    def __init__(self) -> None:
        self.connections: list[asyncssh.SSHClientConnection] = []

    @property
    def connection(self) -> asyncssh.SSHClientConnection:
        return self.connections[-1]

    def abort(self) -> None:
        for connection in reversed(self.connections):
            connection.abort()


class _PasswordPrompts(asyncssh.SSHClient):
    """Gives the password to a server's first question, whatever its wording."""

    def __init__(self, password: str | None) -> None:
        self._password = password
        self._has_begun = False
        self.unanswered: list[str] = []

    def kbdint_auth_requested(self) -> str | None:
        is_first, self._has_begun = not self._has_begun, True
        return "" if is_first and self._password is not None else None

    def kbdint_challenge_received(self, name: str, instructions: str, lang: str, prompts: Any) -> list[str] | None:
        if not prompts:
            return []
        if len(prompts) > 1 or self._password is None:
            self.unanswered = [text for text, _ in prompts]
            return None
        password, self._password = self._password, None
        return [password]


def read_hops(url: Url, settings: Settings) -> list[Hop]:
    """Read the keys for each hop, which blocks. Raises ValueError, starting with the key that is at fault."""
    _name_local_user()
    hops = [_hop("sftp", url, settings)]
    if settings.jump:
        hops.insert(0, _hop("sftp.jump", Url("sftp", settings.jump.host, "/"), settings.jump))
    return hops


async def connect(url: Url, settings: Settings, patience: float) -> Link:
    """Log in to each hop within so many seconds. Raises Unreachable."""
    try:
        async with asyncio.timeout(patience):
            # They are read anew, as a key may have been replaced.
            hops = await in_thread(lambda: read_hops(url, settings))
    except (ValueError, TimeoutError) as error:
        raise Unreachable(f"can't connect: {str(error) or 'its keys are slow to read'}") from None
    link = Link()
    try:
        for hop in hops:
            link.connections.append(await _log_in(hop, link, settings, patience))
    except BaseException:
        link.abort()
        raise
    return link


async def _log_in(hop: Hop, link: Link, settings: Settings, patience: float) -> asyncssh.SSHClientConnection:
    prompts = _PasswordPrompts(hop.password)
    tunnel: Any = ()
    if link.connections:
        tunnel = link.connection
    elif settings.proxy:
        tunnel = proxies.Proxy(settings)
    try:
        async with asyncio.timeout(patience):
            return await asyncssh.connect(
                hop.host,
                hop.port,
                **hop.options,
                tunnel=tunnel,
                client_factory=lambda: prompts,
                config=None,
                keepalive_interval=30,
                compression_algs=["none", "zlib@openssh.com"],
            )
    except (asyncssh.Error, OSError, ValueError) as error:
        reason = _explain(error, hop.table, prompts.unanswered)
        raise Unreachable(reason if hop.table == "sftp" else f"the jump host {hop.host}: {reason}") from None


def _explain(error: Exception, table: str, unanswered: list[str]) -> str:
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        return f"its host key is not a known one; if it is right, put it in {table}.host_key or {table}.known_hosts"
    if isinstance(error, asyncssh.PermissionDenied):
        if unanswered:
            asked = names.printable(" ".join(unanswered)[:200].strip())
            return f'it refuses the login, and asks for more than a password: "{asked}"; use {table}.key_file'
        return f"it refuses the login; check the user, and {table}.password or {table}.key_file"
    if isinstance(error, asyncssh.ChannelOpenError):
        return f"the jump host doesn't connect to it: {names.printable(error.reason)}"
    if isinstance(error, asyncssh.KeyExchangeFailed) and (match := _NO_MATCH.fullmatch(error.reason)):
        return _explain_algorithms(match[1], match[2].split(","), table)
    return f"can't connect: {proxies.reason_of(error)}"


def _explain_algorithms(kind: str, offered: list[str], table: str) -> str:
    algorithms = _ALGORITHMS[kind]
    offered = [name for name in offered if not name.startswith(("ext-info-", "kex-strict-"))]
    problem = f"it offers no {kind} algorithm that is allowed, only {names.printable(', '.join(offered))}"
    setting = f"{table}.{algorithms.key}"
    if not any(name.encode() in algorithms.known for name in offered):
        return f"{problem}; {setting} can allow none of these, so its owner must add a newer one"
    if kind == "host key":
        return f"{problem}; give a key of such a type in {table}.host_key, and if it is an old one, add it to {setting}"
    return f"{problem}; to allow one, add it to {setting}"


def _hop(table: str, url: Url, login: SshLogin) -> Hop:
    user, host, port = url.login()
    try:
        options = {"username": user or (), "known_hosts": _known_hosts(table, login), **_more_algorithms(login)}
        keys = _client_keys(login)
    except ValueError as error:
        raise ValueError(f"{table}.{error}") from None
    if keys or login.password:
        # An agent's keys would come first, and use up the tries that the server allows.
        options |= {"client_keys": keys or None, "agent_path": None, "password": login.password}
    return Hop(table, host, port, login.password, options)


def _more_algorithms(login: SshLogin) -> dict[str, str]:
    """Return the options that allow the configured algorithms after the usual ones."""
    # Processors have instructions for AES-GCM, which makes a download much faster than with ChaCha20.
    safe_ciphers = sorted((name.decode() for name in get_default_encryption_algs()), key=lambda name: "gcm" not in name)
    options = {}
    for key, option, known in _ALGORITHMS.values():
        wanted = getattr(login, key)
        for name in wanted:
            if name.encode() not in known:
                raise ValueError(f'{key}: "{name}" is unknown; choose from {b", ".join(known).decode()}')
        if wanted:
            options[option] = "+" + ",".join(wanted)
    options["encryption_algs"] = ",".join([*safe_ciphers, *login.ciphers])
    if "ssh-rsa" in login.host_key_algorithms:
        # A server that signs only so also verifies only so.
        options["signature_algs"] = "+ssh-rsa"
    return options


def _name_local_user() -> None:
    """The client insists on a name for this process's user, which a container's user id need not have."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = str(os.getuid())


def _client_keys(login: SshLogin) -> list[asyncssh.SSHKey]:
    try:
        keys = [asyncssh.read_private_key(login.key_file, login.passphrase)] if login.key_file else []
        return keys + ([asyncssh.import_private_key(login.key + "\n", login.passphrase)] if login.key else [])
    except (OSError, ValueError) as error:
        key = "key_file" if login.key_file else "key"
        raise ValueError(f"{key}: can't load it: {getattr(error, 'strerror', error)}") from None


def _known_hosts(table: str, login: SshLogin) -> object:
    if login.host_key:
        try:
            return [asyncssh.import_public_key(key) for key in login.host_key], [], []
        except ValueError:
            raise ValueError(
                'host_key: not a public key like "ssh-ed25519 AAAA…"; `ssh-keyscan` prints them after the host'
            ) from None
    path = login.known_hosts or os.path.expanduser("~/.ssh/known_hosts")
    try:
        asyncssh.read_known_hosts(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ValueError(f"known_hosts: can't read {path}: {reason}; name a file, or give {table}.host_key") from None
    return path
