"""Plain values that stand for a table, as `webhook = "URL"` does."""

from typing import Any

from pydantic import BeforeValidator

from filecue.config import fields
from filecue.config.fields import Model

_SHORT_FORMS = {"webhook": "url", "email": "to", "notify": "to"}


def widened(layer: dict[str, Any]) -> dict[str, Any]:
    """With its short forms written out, so that a variable can add a key to one."""
    for kind in ("jobs", "triggers"):
        tables = layer.get(kind)
        for table in tables.values() if isinstance(tables, dict) else ():
            for key in _SHORT_FORMS.keys() & table.keys() if isinstance(table, dict) else ():
                if not isinstance(table[key], dict) and not str(table[key]).lstrip().startswith("{"):
                    table[key] = {_SHORT_FORMS[key]: table[key]}
    return layer


def short_for(key: str) -> BeforeValidator:
    """A plain value stands for the table that has it under this key."""

    def widen(value: object) -> object:
        value = fields.as_table(value)
        return value if isinstance(value, dict | Model) else {key: value}

    return BeforeValidator(widen)
