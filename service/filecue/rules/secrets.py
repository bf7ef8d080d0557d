"""Keeping secrets out of what operators are shown, also when a job prints them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

_NAME = re.compile(r"PASS|SECRET|TOKEN|CREDENTIAL|DSN|(?:^|_)(?:KEY|AUTH|PW)(?:$|_)|APIKEY|_PWD$", re.IGNORECASE)
_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# Anything shorter would blot out ordinary words and numbers.
_SHORTEST = 4


def by_name(tables: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """The values whose names say that they are secret, and the passwords in URLs."""
    for name, value in (item for table in tables for item in table.items()):
        if isinstance(value, str):
            yield from [value] if _NAME.search(name) else _IN_URL.findall(value)


def redactor(values: Iterable[str]) -> Callable[[str], str]:
    known = sorted({value for value in values if len(value) >= _SHORTEST}, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, known)) or "(?!)")
    return lambda text: pattern.sub("[redacted]", text)
