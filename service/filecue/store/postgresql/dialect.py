"""From the verbs' SQL, which is SQLite's, to PostgreSQL's.

SQLite takes a parameter's type from its value, so each placeholder is cast to the type of the value that it gets.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import NoneType

Kinds = tuple[type, ...]

_TYPES: dict[type, str] = {bool: "bigint", int: "bigint", float: "float8", str: "text", bytes: "bytea"}
_REWRITES = [
    (r" (INDEXED BY \w+|NOT INDEXED)", ""),
    (r"CROSS JOIN(?= \w+ (USING|ON) )", "JOIN"),
    (r"CAST\(group_concat(\(.*?\)) AS BLOB\)", r"string_agg\1"),
    (r"\bgroup_concat\b", "string_agg"),
    (r"\bmax\(0, ", "greatest(0, "),
    (r"\bNOT IN \(\)", "<> ALL ('{}')"),
    (r"\bIN \(\)", "= ANY ('{}')"),
]
_WILDCARDS = {"*": ".*", "?": r"[^\u0080-\u00bf][\u0080-\u00bf]*"}


@lru_cache(4096)
def statement(sql: str, kinds: Kinds) -> tuple[str, tuple[int, ...]]:
    """The text, and which of the values it takes. A None stands in the text, where it needs no type."""
    taken: dict[int, int] = {}
    highest = 0

    def placeholder(match: re.Match[str]) -> str:
        nonlocal highest
        number = int(match[1] or highest + 1)
        highest = max(highest, number)
        if kinds[number - 1] is NoneType:
            return "NULL"
        return f"${taken.setdefault(number - 1, len(taken) + 1)}::{_TYPES[kinds[number - 1]]}"

    return re.sub(r"\?(\d*)", placeholder, _rewritten(sql)), tuple(taken)


@lru_cache(256)
def over_arrays(sql: str, kinds: Kinds) -> str:
    """For a statement with `(VALUES {rows})`, which then takes an array for each column."""
    arrays = ", ".join(f"${number}::{_TYPES[kind]}[]" for number, kind in enumerate(kinds, 1))
    columns = ", ".join(f"column{number}" for number in range(1, len(kinds) + 1))
    return _rewritten(sql).replace("VALUES {rows}", f"SELECT * FROM unnest({arrays}) AS given ({columns})")


def _rewritten(sql: str) -> str:
    for pattern, replacement in _REWRITES:
        sql = re.sub(pattern, replacement, sql)
    return sql


def kinds_of(columns: Iterable[Sequence[object]]) -> Kinds:
    found = [set(map(type, column)) - {NoneType} for column in columns]
    return tuple(float if float in kinds else next(iter(kinds), NoneType) for kinds in found)


def regex_of(glob: bytes) -> str:
    """For a path that has been read as Latin-1, so that bytes which are no UTF-8 do no harm."""
    parts = (_WILDCARDS.get(char) or f"\\u{ord(char):04x}" for char in glob.decode("latin-1"))
    return f"^{''.join(parts)}$"
