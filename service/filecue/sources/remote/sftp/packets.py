"""The packets of version 3 of SFTP. Decoding is lenient, and raises Denied for what makes no sense."""

import os
import re
import stat
import struct
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from filecue.rules import names
from filecue.sources.remote.backend import Denied, Refused

NONSENSE = "the server's answer makes no sense"

_NUMBER = struct.Struct(">I")
_HAS_SIZE, _HAS_OWNERS, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 0x1, 0x2, 0x4, 0x8, 0x8000_0000
# Flags, size, owner and group, mode, atime, mtime: what nearly every server sends.
_USUAL = struct.Struct(">IQ8xI4xI")
_USUAL_FLAGS = _HAS_SIZE | _HAS_OWNERS | _HAS_MODE | _HAS_TIMES
# A size from here on is a negative number, by which a server says that it knows none.
_NO_SIZE = 2**63
# The start of a line from `ls -l`: type and permissions, links, owner, group and size.
_LONG_NAME = re.compile(rb"([-dlbcps])[-rwxsStT]{9}\S?(?: +(\d+) +\S+ +\S+ +(\d{1,18}) +[A-Za-z]{3} )?")


class Request(IntEnum):
    OPEN = 3
    CLOSE = 4
    READ = 5
    WRITE = 6
    LSTAT = 7
    FSTAT = 8
    SETSTAT = 9
    OPENDIR = 11
    READDIR = 12
    REMOVE = 13
    MKDIR = 14
    RMDIR = 15
    REALPATH = 16
    STAT = 17
    RENAME = 18
    READLINK = 19
    EXTENDED = 200


class Reply(IntEnum):
    STATUS = 101
    HANDLE = 102
    DATA = 103
    NAME = 104
    ATTRS = 105
    EXTENDED = 201


class Status(IntEnum):
    OK = 0
    END = 1
    NO_SUCH_FILE = 2
    PERMISSION_DENIED = 3
    FAILURE = 4
    UNSUPPORTED = 8
    # Some servers send these codes of later versions.
    NO_SUCH_PATH = 10
    NOT_A_FOLDER = 19


class StatusError(Refused):
    """The server has answered a request with an error status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(names.printable(message.strip()[:300]) or _MEANINGS.get(code, f"Status {code}"))
        self.code = code

    @property
    def is_missing(self) -> bool:
        return self.code in (Status.NO_SUCH_FILE, Status.NO_SUCH_PATH, Status.NOT_A_FOLDER)


_MEANINGS: dict[int, str] = {
    Status.END: "End of file",
    Status.NO_SUCH_FILE: "No such file",
    Status.PERMISSION_DENIED: "Permission denied",
    Status.FAILURE: "Failure",
    Status.UNSUPPORTED: "Operation unsupported",
}


class Answer(NamedTuple):
    kind: int
    body: bytes

    @property
    def is_end(self) -> bool:
        return self.kind == Reply.STATUS and self.body[:4] == number(Status.END)

    def expect(self, kind: Reply) -> bytes:
        """Return the body of an answer of this kind. Raise StatusError if the server reports an error instead."""
        if self.kind == Reply.STATUS and (code := int.from_bytes(self.body[:4])):
            # The message is optional.
            message = self.body[8 : 8 + int.from_bytes(self.body[4:8])]
            raise StatusError(code, message.decode(errors="replace"))
        if self.kind != kind:
            raise Denied(NONSENSE)
        return self.body


class Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    OTHER = auto()


class Attributes(NamedTuple):
    """What a server states of a name. None is what it leaves out. The mtime is in seconds."""

    kind: Kind | None = None
    size: int | None = None
    mtime: int | None = None
    permissions: int | None = None

    def completed_by(self, other: "Attributes") -> "Attributes":
        return Attributes._make(theirs if ours is None else ours for ours, theirs in zip(self, other, strict=True))


_KIND_OF_MODE = {0: None, stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER}
_KIND_OF_LETTER = {b"-": Kind.FILE, b"d": Kind.FOLDER}


def number(value: int) -> bytes:
    return _NUMBER.pack(value)


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def path(value: str) -> bytes:
    """Encode a path, in which a leading `/~` is the user's home."""
    return string(names.to_bytes("." + value[2:] if value.split("/")[1:2] == ["~"] else value or "/"))


def attributes(*, permissions: int | None = None, mtime: int | None = None) -> bytes:
    flags, fields = 0, b""
    if permissions is not None:
        flags, fields = _HAS_MODE, number(permissions)
    if mtime is not None:
        flags, fields = flags | _HAS_TIMES, fields + number(mtime) * 2
    return number(flags) + fields


def first_string(body: bytes) -> bytes:
    end = 4 + int.from_bytes(body[:4])
    if end > len(body):
        raise Denied(NONSENSE)
    return body[4:end]


def decode_attributes(body: bytes) -> Attributes:
    return _attributes_at(body, 0)[1]


def decode_names(body: bytes) -> Iterator[tuple[str, bytes, Attributes]]:
    """Yield each name of a NAME packet, with its line as from `ls -l` and its attributes."""
    number_at, at = _NUMBER.unpack_from, 4
    try:
        for _ in range(number_at(body)[0]):
            name_end = at + 4 + number_at(body, at)[0]
            line_end = name_end + 4 + number_at(body, name_end)[0]
            name, line = os.fsdecode(body[at + 4 : name_end]), body[name_end + 4 : line_end]
            at, stated = _attributes_at(body, line_end)
            if stated.kind is None or stated.size is None:
                stated = stated.completed_by(_from_long_name(name, line))
            yield name, line, stated
    except struct.error:
        raise Denied(NONSENSE) from None


def links_in(line: bytes) -> int | None:
    """Return the number of a file's names, which only its line as from `ls -l` has."""
    words = line.split()
    return int(words[1]) if words[1:] and words[1].isdigit() else None


def _from_long_name(name: str, line: bytes) -> Attributes:
    match = _LONG_NAME.match(line)
    if not match or line == os.fsencode(name):
        return Attributes()
    # A server that knows no size prints 0.
    return Attributes(_KIND_OF_LETTER.get(match[1], Kind.OTHER), int(match[3] or 0) or None)


def _attributes_at(body: bytes, at: int) -> tuple[int, Attributes]:
    """Return where the attributes end, and what they state."""
    flags = None
    if at + _USUAL.size <= len(body):
        flags, size, mode, mtime = _USUAL.unpack_from(body, at)
    if flags == _USUAL_FLAGS:
        at += _USUAL.size
    else:
        at, size, mode, mtime = _unusual_fields_at(body, at)
    kind = _KIND_OF_MODE.get(mode & 0o170000, Kind.OTHER)
    # A server that knows no time may state 0.
    return at, Attributes(kind, size if size < _NO_SIZE else None, mtime or None, mode & 0o777 or None)


def _unusual_fields_at(body: bytes, at: int) -> tuple[int, int, int, int]:
    """Return where they end, and the size, mode and mtime. Some servers set flags of later versions, with no field."""

    def take(length: int) -> int:
        nonlocal at
        at += length
        if at > len(body):
            raise Denied(NONSENSE)
        return int.from_bytes(body[at - length : at])

    flags = take(4)
    size = take(8) if flags & _HAS_SIZE else _NO_SIZE
    if flags & _HAS_OWNERS:
        take(8)
    mode = take(4) if flags & _HAS_MODE else 0
    mtime = take(8) & 0xFFFFFFFF if flags & _HAS_TIMES else 0
    if flags & _HAS_EXTENSIONS:
        # They are pairs of strings.
        for _ in range(2 * take(4)):
            take(take(4))
    return at, size, mode, mtime
