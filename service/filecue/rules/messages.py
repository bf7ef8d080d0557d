"""What goes out to other systems: events, and values made safe for where they land."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from filecue.rules import names
from filecue.rules.templates import Context, Escape, Lines, template

CLOUD_EVENT = "application/cloudevents+json"
_WHOLE_VALUE = re.compile(r"\{\{\s*(run|files|params)\s*\}\}")
_IN_HEADERS = "".join(map(chr, range(0x20, 0x7F))).replace("%", "")
_IN_SUBJECTS = "".join(char for char in _IN_HEADERS if char not in " .*>#")


def for_url(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")


def for_header(text: str) -> str:
    return quote(text, safe=_IN_HEADERS, errors="surrogateescape")


def for_subject(text: str) -> str:
    """One word of a NATS subject or a routing key."""
    # `quote` never encodes a dot.
    return quote(text, safe=_IN_SUBJECTS, errors="surrogateescape").replace(".", "%2E")


def for_json(text: str) -> str:
    """The inside of a string. What `tojson` has made is JSON already."""
    if isinstance(text, Markup):
        # `escape` and `safe` mark their results in the same way.
        with suppress(ValueError):
            json.loads(text)
            return text
    return json.dumps(text)[1:-1]


def for_reading(text: str) -> str:
    return "\n".join(map(names.printable, text.split("\n"))) if isinstance(text, Lines) else names.printable(text)


def for_xml(text: str) -> str:
    return text if isinstance(text, Markup) else str(Markup.escape(for_reading(text)))


def escape_for(content_type: str) -> Escape | None:
    kinds = {"json": for_json, "x-www-form-urlencoded": for_url, "xml": for_xml, "html": for_xml}
    return next((escape for kind, escape in kinds.items() if kind in content_type.lower()), None)


def is_whole_value(text: str) -> bool:
    return bool(_WHOLE_VALUE.fullmatch(text))


def fill(value: Any, context: Context) -> Any:
    """Render each string of a table. One that is just `{{ run }}`, `{{ files }}` or `{{ params }}` keeps its shape."""
    if isinstance(value, list):
        return [fill(item, context) for item in value]
    if isinstance(value, dict):
        return {key: fill(item, context) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if whole := _WHOLE_VALUE.fullmatch(value):
        return context.run if whole[1] == "run" else context.run[whole[1]]
    return template(value).render(context)


def cloud_event(run: Mapping[str, Any]) -> dict[str, Any]:
    """In the structured JSON form of CloudEvents 1.0."""
    subject = {"subject": names.printable(run["files"][0]["relative"])} if len(run["files"]) == 1 else {}
    return {
        "specversion": "1.0",
        "id": run["id"],
        "source": f"/filecue/triggers/{run['trigger']}",
        "type": "filecue.notice" if "notices" in run else "filecue.run",
        **subject,
        "datacontenttype": "application/json",
        "data": run,
    }
