"""A control file's `key=value` lines, which override its job's params."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from filecue.rules import text
from filecue.rules.spelling import suggest

if TYPE_CHECKING:
    import javaproperties

MAX_BYTES = 1024**2
# The parser's time grows with the square of this.
_MAX_CONTINUATIONS = 1000

_CONTINUED = re.compile(r"(?<!\\)(?:\\\\)*\\(?:\r\n?|\n)")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.|$)", re.DOTALL)
# Any other escape gives a control character, or silently drops its backslash.
_ESCAPABLE = frozenset("\\ :=#!\r\n")
_DRIVE_AT_END = re.compile(r"\b[A-Za-z]:\\(\r|\n|$)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FILE_PROTOCOL = re.compile(r"^file:(//(?=/))?")
_SLASHES = "write paths with forward slashes, or double each backslash"


def parse(data: bytes, declared: Collection[str], *, ignore_unknown: bool) -> dict[str, str]:
    """The values of the declared keys. Raises ValueError with the cause."""
    # It brings an XML parser, a megabyte that only control files need.
    import javaproperties

    content = text.decode(data)
    if len(_CONTINUED.findall(content)) > _MAX_CONTINUATIONS:
        raise ValueError(f"more than {_MAX_CONTINUATIONS:,} lines end in a backslash; give the path of a list instead")
    try:
        entries = list(javaproperties.parse(content))
    except javaproperties.InvalidUEscapeError as error:
        raise ValueError(f'a backslash starts the bad escape "{error.escape}"; {_SLASHES}') from None
    found = {}
    for entry in entries:
        if not isinstance(entry, javaproperties.KeyValue):
            continue
        written = entry.source.partition("=")[0].strip()
        if written != entry.key and written in declared:
            escaped = javaproperties.escape(written)
            raise ValueError(f'a space or colon ends the key "{written}" early; write it as {escaped}')
        for line in _CONTINUED.split(entry.source)[1:]:
            if "=" in line and line.partition("=")[0].strip().replace("\\", "") in declared:
                raise ValueError(f'in "{entry.key[:100]}", the last backslash would join the next line; {_SLASHES}')
        if entry.key in declared:
            found[entry.key] = _value(entry)
        elif not ignore_unknown:
            raise ValueError(_unknown(entry.key, declared))
    return found


def _value(entry: "javaproperties.KeyValue") -> str:
    value = entry.value.strip()
    for escape in _ESCAPE.findall(entry.source):
        if escape in ("t", "n", "r", "f"):
            raise ValueError(f'in "{entry.key}", the backslash of \\{escape} makes a control character; {_SLASHES}')
        if len(escape) == 1 and escape not in _ESCAPABLE:
            raise ValueError(f'in "{entry.key}", the backslash of \\{escape} would be dropped; {_SLASHES}')
    if _DRIVE_AT_END.search(entry.source):
        raise ValueError(f'in "{entry.key}", the last backslash would join the next line; {_SLASHES}')
    if _CONTROL_CHARACTER.search(value) or not _is_encodable(value):
        raise ValueError(f'the value of "{entry.key}" holds a control character; {_SLASHES}')
    return _FILE_PROTOCOL.sub("", value).lstrip()


def _is_encodable(value: str) -> bool:
    return not re.search(r"[\ud800-\udfff]", value)


def _unknown(key: str, declared: Collection[str]) -> str:
    by_case = {each.lower(): each for each in declared}
    if meant := by_case.get(key.lower()):
        way_out = f'; keys are case-sensitive, so write "{meant}"'
    else:
        keys = ", ".join(f'"{each}"' for each in sorted(declared))
        way_out = suggest(key, declared, f'; it has {keys}, and unknown_params = "ignore" passes over others')
    return f'the job declares no param "{key[:100]}"{way_out}'
