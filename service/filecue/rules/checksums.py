"""Checksum files, as `sha256sum`, `md5sum` and their BSD cousins write them."""

import re
from typing import NamedTuple

from filecue.rules import text

_ALGORITHMS = {32: "md5", 64: "sha256"}
_DIGEST = r"(?P<digest>[0-9a-fA-F]{64}|[0-9a-fA-F]{32})"
_FORMS = [
    re.compile(rf"(?P<escaped>\\?){_DIGEST}(?:[ \t]+\*?(?P<name>.+))?"),
    re.compile(rf"(?P<escaped>\\?)(?:SHA2?-?256|MD5) ?\((?P<name>.+)\) ?= {_DIGEST}"),
]
_ESCAPES = {"n": "\n", "r": "\r"}


class Checksum(NamedTuple):
    # Relative to the checksum file's folder, or as its sender wrote it. A bare digest has "".
    name: str
    algorithm: str
    digest: str


def parse(data: bytes) -> list[Checksum]:
    """Raises ValueError with the cause."""
    found = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.decode(data)), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        match = next(filter(None, (form.fullmatch(line) for form in _FORMS)), None)
        if not match:
            raise ValueError(f"line {number} is not in the form of sha256sum or md5sum")
        name = match["name"] or ""
        if match["escaped"]:
            name = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), name)
        digest = match["digest"].lower()
        found.append(Checksum(name.removeprefix("./"), _ALGORITHMS[len(digest)], digest))
    if not found:
        raise ValueError("it holds no checksum")
    return found


def last_part(name: str) -> str:
    return re.split(r"[/\\]", name)[-1]
