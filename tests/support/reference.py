"""The docs' tables of keys, made from the models. `make docs` rewrites them.

A table follows a line like `<!-- keys: Trigger path job -->`. With no keys named, it has all of its model's.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from filecue.config.models import Settings
from filecue.rules import calendars
from filecue.rules.units import format_duration, parse_duration, parse_size

DOCS = Path(__file__).parents[2] / "docs"
TABLE = re.compile(r"^(<!-- keys: (\w+)([\w ]*) -->\n)(?:\|.*\n)*", re.MULTILINE)
_DAY = 86400


def models(kind=Settings) -> Iterator[type[BaseModel]]:
    """All that can stand in a config."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield kind
        inner = [field.annotation for field in kind.model_fields.values()]
    else:
        inner = get_args(kind)
    for each in inner:
        yield from models(each)


def fields(model):
    return {field.alias or name: field for name, field in model.model_fields.items()}


def keys_in(table):
    """Of a match of TABLE: its model and keys."""
    (model,) = {each for each in models() if each.__name__ == table[2]}
    return model, table[3].split() or list(fields(model))


def rewritten(page):
    def table(match):
        model, keys = keys_in(match)
        rows = [("Key", "Default", "Meaning")]
        rows += [(f"`{key}`", _default(key, fields(model)[key]), fields(model)[key].description) for key in keys]
        head, *body = (re.sub(r"\| +\|", "| |", f"| {' | '.join(row)} |\n") for row in rows)
        return "".join([match[1], head, "|---|---|---|\n", *body])

    return TABLE.sub(table, page)


def _default(key, field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    parsers = {getattr(each, "func", None) for each in field.metadata}
    if value is None or value in ("", (), {}):
        return ""
    if value == calendars.EVERY_DAY:
        return "all"
    if parse_duration in parsers:
        value = f"{value // _DAY:g}d" if value and not value % _DAY else format_duration(value)
    elif parse_size in parsers and value and not value % 1024:
        value = f"{value // 1024}KiB"
    elif key in ("from", "to"):
        value = "{:02}:{:02}".format(*divmod(min(value, _DAY - 1) // 60, 60))
    elif isinstance(value, BaseModel):
        value = value.kind or "keep"
    elif isinstance(value, bool):
        value = str(value).lower()
    return ", ".join(f"`{each}`" for each in (value if type(value) is tuple else [value]))


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(rewritten(path.read_text()))
