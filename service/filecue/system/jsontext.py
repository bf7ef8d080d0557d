"""JSON for what is written once a run or is long, where the standard encoder is five times as slow."""

import json

from pydantic_core import PydanticSerializationError, to_json


def compact(value: object) -> bytes:
    """One line of ASCII."""
    try:
        data = to_json(value)
    except PydanticSerializationError:
        # A name that isn't valid text.
        data = b""
    return data if data and data.isascii() else json.dumps(value, separators=(",", ":")).encode()
