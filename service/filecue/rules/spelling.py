"""What a mistyped name was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.65)), None)


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """`; did you mean "load"?`, or `otherwise` if nothing is near."""
    near = nearest(word, choices)
    return f'; did you mean "{near}"?' if near else otherwise
