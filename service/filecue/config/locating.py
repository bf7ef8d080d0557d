"""Finding a running service from its config, without checking the config: that is slow, and it may be broken."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filecue.config import tomlfile
from filecue.rules import states

DEFAULT_STATE, DEFAULT_INSTANCE = "filecue.db", "default"


def locate(config: str | None, environ: Mapping[str, str]) -> tuple[str, str, str | None]:
    """The state, the instance and the token."""
    table = {}
    with suppress(ValueError):
        if config and os.path.isfile(config):
            table = tomlfile.read(config)

    def setting(key: str) -> str | None:
        name = f"FILECUE_{key.upper()}"
        with suppress(OSError, ValueError, KeyError):
            return environ.get(name) or Path(environ["FILECUE_SECRETS_DIR"], name).read_text("utf-8-sig").strip()
        return str(table[key]) if key in table else None

    base = os.path.dirname(os.path.abspath(config)) if config else os.getcwd()
    state = setting("state") or DEFAULT_STATE
    state = state if states.is_url(state) else os.path.join(base, os.path.expanduser(state))
    return state, setting("instance") or DEFAULT_INSTANCE, setting("api_token")
