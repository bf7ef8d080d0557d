"""The one-to-one mapping between a bucket's keys and paths that are safe on any disk.

Most keys are their own path. A part that is empty, `.` or `..` is joined to the name after it, so `in//a` lies in the
folder `in`. What can't be in a name is then written as its code, as in `+x2f+a`. So is the `+` of a key that already
looks like such a name, which keeps any two keys apart.
"""

import re

_EMPTY = "+empty+"
_CODES = "(?:[01][0-9a-f]|2[bef]|7f)"
_CODE = re.compile(rf"\+x({_CODES})\+")
# A name, with the empty and dotted parts before it.
_SEGMENT = re.compile(r"(?:\.{0,2}/)*[^/]*")
_ODD_PART = re.compile(r"(?:\A|(?<=/))\.{0,2}(?=/|\Z)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_TO_ESCAPE = re.compile(
    rf"""
    [\x00-\x1f\x7f/]
    | \.(?=\.?/) | (?:\A|(?<=/)|(?<=\A\.)|(?<=/\.))\.(?=\.?\Z)  # the dots of a dotted part
    | \+(?=x{_CODES}|empty\+)  # what could be taken for the start of a code
    """,
    re.VERBOSE,
)
# It finds each key that is not its own path, and a few others.
_SUSPECT = re.compile(r"[\x00-\x1f\x7f+]|/[./]")


def path_of(key: str) -> str:
    """Return the relative path by which filecue knows this key."""
    if not _SUSPECT.search(f"/{key}/"):
        return key
    found, start = [], 0
    while start <= len(key):
        segment = _SEGMENT.match(key, start)
        assert segment
        found.append(_escape(segment[0]) if _needs_escape(segment[0]) else segment[0])
        start = segment.end() + 1
    return "/".join(found)


def key_of(path: str) -> str:
    """Return the key of the file at this path, which may start with `/`."""
    return "/".join(map(_segment_of, path.strip("/").split("/")))


def prefix_of(path: str) -> str:
    """Return what the keys in the folder at this path begin with."""
    return f"{key_of(path)}/" if path.strip("/") else ""


def has_odd_part(key: str) -> bool:
    """Say whether a part of the key is empty, `.` or `..`, which a proxy or a store may resolve as in a path."""
    return _ODD_PART.search(key) is not None


def respelt(key: str) -> str:
    """Return another key, which comes to the same as this one for whoever resolves its odd parts."""
    longer = {"": "////", ".": "././././.", "..": "../a/../a/.."}
    return _ODD_PART.sub(lambda part: longer[part[0]], key)


def _needs_escape(segment: str) -> bool:
    return has_odd_part(segment) or _CONTROL.search(segment) is not None or _segment_of(segment) != segment


def _escape(segment: str) -> str:
    return _TO_ESCAPE.sub(lambda found: f"+x{ord(found[0]):02x}+", segment) or _EMPTY


def _segment_of(name: str) -> str:
    """Undo the escapes of a name. One that `path_of` can't have escaped stands for itself."""
    segment = "" if name == _EMPTY else _CODE.sub(lambda code: chr(int(code[1], 16)), name)
    is_escaped = segment != name and _SEGMENT.fullmatch(segment) and _escape(segment) == name and _needs_escape(segment)
    return segment if is_escaped else name
