"""The headers that an object keeps. A copy that adds to them, or is made in parts, has to send them all again."""

from collections.abc import Mapping

from filecue.sources.remote.s3.facts import is_unpacked

PREFIX = "x-amz-meta-"
_STANDARD = {"cache-control", "content-disposition", "content-encoding", "content-language", "content-type"}
_MOST_BYTES = 2000


def kept_headers(headers: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Return what a copy has to be given, from the headers of its original's HEAD and some `more` metadata."""
    kept = {name: _as_text(value) for name, value in headers.items() if name in _STANDARD or name.startswith(PREFIX)}
    if is_unpacked(headers):
        kept["content-encoding"] = "gzip"
    return kept | {PREFIX + name: value for name, value in more.items()}


def can_add(headers: Mapping[str, str], more: Mapping[str, str]) -> bool:
    """Say whether all of it fits, and is ASCII. Stores differ in how they read other characters."""
    kept = kept_headers(headers, more)
    size = sum(len(name + value) for name, value in kept.items() if name.startswith(PREFIX))
    return size <= _MOST_BYTES and all(map(str.isascii, kept.values()))


def _as_text(value: str) -> str:
    """Read a value that isn't UTF-8 as Latin-1, since only text can be sent."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
