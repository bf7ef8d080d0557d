"""What one answer says of an object. Any of it may be missing, and the next answer may differ in small ways."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from filecue.rules.values import Version
from filecue.sources.remote.s3.client import parse_date

SECOND = 10**9
# Stores round a time in one call and cut it off in another, or keep two times that were taken a moment apart.
_MOST_SECONDS_APART = 2
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


def version_of(size: int, seconds: int, etag: str) -> Version:
    """Make a version, as the state has them.

    A listing has milliseconds and a HEAD hasn't. The ETag takes their place, and so counts wherever mtime does.
    """
    return Version(size, seconds * SECOND + crc32(etag.strip('"').encode(errors="replace")) % SECOND, 0)


class Facts(NamedTuple):
    size: int | None
    # When it was last modified, since the epoch.
    seconds: int | None
    # As the store wrote it. It is empty if there is none.
    etag: str

    @property
    def version(self) -> Version | None:
        return None if self.size is None else version_of(self.size, self.seconds or 0, self.etag)

    @property
    def tag(self) -> str:
        return bare_tag(self.etag)

    def may_be(self, other: "Facts") -> bool:
        """Say whether both can describe the same upload. With equal ETags, a size may be that of unpacked content."""
        if self.seconds and other.seconds and abs(self.seconds - other.seconds) > _MOST_SECONDS_APART:
            return False
        if self.tag and other.tag:
            return self.tag == other.tag
        return self.size is None or other.size is None or self.size == other.size

    def completed_by(self, other: "Facts") -> "Facts":
        size = other.size if self.size is None else self.size
        return Facts(size, self.seconds or other.seconds, self.etag or other.etag)


def bare_tag(etag: str) -> str:
    """Return an ETag without its quotes, and without what a compressing proxy adds to it."""
    return etag.strip().removeprefix("W/").strip('"').removesuffix("-gzip")


def facts_in(headers: Mapping[str, str]) -> Facts:
    """Read the headers of a HEAD or a GET. The size is that of the whole object, as it is stored."""
    part = _RANGE.fullmatch(headers.get("content-range", ""))
    size = part[2] if part else headers.get("content-length", "")
    if is_unpacked(headers):
        size = headers.get("x-goog-stored-content-length", "")
    seconds = parse_date(headers.get("last-modified"))
    return Facts(int(size) if size.isdecimal() else None, seconds, headers.get("etag", ""))


def start_of(headers: Mapping[str, str]) -> int | None:
    """Return the offset at which the body of a GET begins, if its headers name a range."""
    part = _RANGE.fullmatch(headers.get("content-range", ""))
    return int(part[1]) if part else None


def is_unpacked(headers: Mapping[str, str]) -> bool:
    """Say whether the store tells that it has unpacked an object for this answer, as Google's does."""
    return headers.get("x-goog-stored-content-encoding") == "gzip" and headers.get("content-encoding") != "gzip"
