"""Finding a running service from its config, without checking the config: that is slow, and it may be broken."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

DEFAULT_STATE = "filecue.db"


def state_and_token(config: str | None, environ: Mapping[str, str]) -> tuple[str, str | None]:
    table = {}
    with suppress(OSError, ValueError, RecursionError):
        if config and os.path.isfile(config):
            table = tomllib.loads(Path(config).read_text("utf-8-sig"))

    def setting(key: str) -> str | None:
        name = f"FILECUE_{key.upper()}"
        with suppress(OSError, ValueError, KeyError):
            return environ.get(name) or Path(environ["FILECUE_SECRETS_DIR"], name).read_text("utf-8-sig").strip()
        return str(table[key]) if key in table else None

    base = os.path.dirname(os.path.abspath(config)) if config else os.getcwd()
    return os.path.join(base, os.path.expanduser(setting("state") or DEFAULT_STATE)), setting("api_token")
