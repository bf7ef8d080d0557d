"""From a trigger's path to its source, and the connections that remote sources share."""

from weakref import WeakKeyDictionary

from filecue.config.s3 import S3
from filecue.config.sftp import Sftp
from filecue.config.triggers import Trigger
from filecue.rules import places
from filecue.rules.selection import Selection
from filecue.sources.local.source import LocalSource
from filecue.sources.protocol import Source
from filecue.sources.remote.backend import Backend
from filecue.sources.remote.source import RemoteSource

# One for each server and login.
_backends: dict[tuple[str, object], Backend] = {}
_in_use: WeakKeyDictionary[Source, Backend] = WeakKeyDictionary()


def backend_for(url: places.Url, trigger: Trigger) -> Backend:
    """Connects only when it is first used. Raises ValueError for bad settings, starting with their key."""
    backend = _shared(url, trigger)
    backend.vet()
    return backend


def _shared(url: places.Url, trigger: Trigger) -> Backend:
    settings = trigger.sftp or Sftp() if url.scheme == "sftp" else trigger.s3 or S3()
    key = url.origin, settings
    if key not in _backends:
        if isinstance(settings, Sftp):
            from filecue.sources.remote.sftp import backend as sftp

            _backends[key] = sftp.Sftp(url, settings)
        else:
            from filecue.sources.remote.s3 import backend as s3

            _backends[key] = s3.S3(url, settings)
    return _backends[key]


def unwatched(root: str, selection: Selection, trigger: Trigger) -> Source:
    """One that gives no hints, which a remote one never does."""
    url = places.url(root)
    if url is None:
        return LocalSource.unwatched(root, selection)
    whole_tree = trigger.spec.depth is None and not trigger.is_dated
    backend = _shared(url, trigger)
    source = RemoteSource(root, selection, backend, whole_tree=whole_tree)
    _in_use[source] = backend
    return source


async def disconnect_unused() -> None:
    """From the servers and logins that no source is left for."""
    in_use = set(_in_use.values())
    for backend in [_backends.pop(key) for key in list(_backends) if _backends[key] not in in_use]:
        await backend.close()


async def disconnect() -> None:
    while _backends:
        await _backends.popitem()[1].close()
