"""What a service leaves beside its state for the commands to find: that it runs, where it listens, and its token."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_SERVICE, TOKEN_FILE = "service.json", "api-token"


def work_folder(state: str) -> str:
    """Holds these, the lock, scratch files and the output of running jobs."""
    return os.path.realpath(state) + "-work"


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def announced(folder: str, facts: Mapping[str, Any]) -> Iterator[None]:
    """Only for the owner of the state. The lock, not the file, says that it still runs."""
    with open(f"{folder}/{_SERVICE}", "w", opener=private) as file:
        json.dump(facts, file)
        file.flush()
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def find(folder: str) -> dict[str, Any] | None:
    """What the running service has announced."""
    try:
        with open(f"{folder}/{_SERVICE}") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.load(file))
    except (OSError, ValueError):
        pass
    return None


def token(folder: str, configured: str | None) -> str | None:
    """The configured one, or the one that was generated."""
    if configured:
        return configured
    try:
        with open(f"{folder}/{TOKEN_FILE}") as file:
            return file.read().strip() or None
    except (OSError, ValueError):
        return None
