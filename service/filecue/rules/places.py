"""Where a folder is: an absolute path on this machine, or a URL whose path is written as it is, with no escapes."""

import posixpath
import re
from typing import NamedTuple

_URL = re.compile(r"(sftp|s3)://([^/]*)(.*)", re.DOTALL)
_SFTP_SERVER = re.compile(r"(?:([^:]+)@)?(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?")


class Url(NamedTuple):
    scheme: str
    # A bucket, or `user@host:port`.
    server: str
    # Starts with `/`.
    path: str

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.server}"

    def __str__(self) -> str:
        return self.origin + self.path.rstrip("/")

    def login(self) -> tuple[str | None, str, int]:
        """User, host and port. Raises ValueError."""
        match = _SFTP_SERVER.fullmatch(self.server)
        if not match or int(match[4] or 22) > 65535:
            raise ValueError('write it like "sftp://user@host:22/folder", and a password under sftp.password')
        return match[1], match[2] or match[3], int(match[4] or 22)


def url(place: str) -> Url | None:
    match = _URL.fullmatch(place)
    return Url(match[1], match[2], match[3] or "/") if match else None


def check(place: Url) -> None:
    """Raises ValueError."""
    if place.scheme == "sftp":
        place.login()
    elif not re.fullmatch(r"[\w.-]+", place.server):
        raise ValueError('write it like "s3://bucket/prefix", and an endpoint or keys under s3')


def resolve(base: str, folder: str) -> str:
    """A folder as it is written, from `base`. On a remote base, an absolute path stays on that server."""
    if given := url(folder):
        return str(given._replace(path=_normal(given.path)))
    if remote := url(base):
        return str(remote._replace(path=_normal(posixpath.join(remote.path, folder))))
    return posixpath.normpath(posixpath.join(base, folder))


def _normal(path: str) -> str:
    home = "/~" if path.split("/")[1] == "~" else ""
    # Above the home folder there is more.
    below = posixpath.normpath(path[3:] or ".") if home else posixpath.normpath("/" + path.lstrip("/")).lstrip("/")
    return home + ("" if below == "." else "/" + below)


def path_of(place: str) -> str:
    """On its server, with no `/` at the end."""
    remote = url(place)
    return (remote.path if remote else place).rstrip("/")


def is_absolute(place: str) -> bool:
    return place.startswith("/") or url(place) is not None
