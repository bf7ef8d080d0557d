"""Keeping secrets out of what operators are shown, also when a job prints them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

_NAME = re.compile(r"PASS|SECRET|TOKEN|CREDENTIAL|DSN|(?:^|_)(?:KEY|AUTH|PW)(?:$|_)|APIKEY|_PWD$", re.IGNORECASE)
_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_CUT = re.compile(r"\[\d+ earlier bytes were dropped\]\n")
# Anything shorter would blot out ordinary words and numbers.
_SHORTEST = 4


def by_name(tables: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """The values whose names say that they are secret, and the passwords in URLs."""
    for name, value in (item for table in tables for item in table.items()):
        if isinstance(value, str):
            yield from [value] if _NAME.search(name) else _IN_URL.findall(value)


def redactor(values: Iterable[str]) -> Callable[[str], str]:
    # Output is shown by the line, so each line of a secret is one too.
    parts = {part for value in values for part in (value, *map(str.strip, value.splitlines()))}
    known = sorted((part for part in parts if len(part) >= _SHORTEST), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, known)) or "(?!)")

    def redact(text: str) -> str:
        # Output that has lost its start may begin in the middle of one.
        if cut := _CUT.match(text):
            ends = (value[at:] for value in known for at in range(len(value) - _SHORTEST + 1))
            if length := max((len(end) for end in ends if text.startswith(end, cut.end())), default=0):
                text = f"{cut[0]}[redacted]{text[cut.end() + length :]}"
        return pattern.sub("[redacted]", text)

    return redact
