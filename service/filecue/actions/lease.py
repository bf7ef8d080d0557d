"""A replica's lease as its launcher sees it, so that it ends the attempts even if the replica is frozen.

It is a file in the work folder with a monotonic time, until which jobs may run. On SQLite there is none.
Beside it lies the replica's owner token, for as long as the database may have a row for that.
"""

import math
import os
import struct
import time
from contextlib import suppress

LAPSED = "the replica couldn't renew its lease within outage_grace"
# A replica that isn't frozen goes first.
_PATIENCE = 0.25
_TIME = struct.Struct("d")


def publish(folder: str, until: float) -> None:
    with suppress(OSError):
        descriptor = os.open(_path(folder), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, _TIME.pack(until))
        except OSError:
            # An old time would end all jobs.
            os.ftruncate(descriptor, 0)
        finally:
            os.close(descriptor)


def exists(folder: str) -> bool:
    return os.path.exists(_path(folder))


def overdue(folder: str) -> float:
    """The seconds since attempts should have been told to end. Negative while they may run."""
    try:
        with open(_path(folder), "rb", buffering=0) as file:
            until: float = _TIME.unpack(file.read(_TIME.size))[0]
    except (OSError, struct.error):
        return -math.inf
    return time.monotonic() - until - _PATIENCE


def note_owner(folder: str, owner: str) -> None:
    with suppress(OSError), open(_owner_path(folder), "w") as file:
        file.write(owner)


def forget_owner(folder: str) -> None:
    with suppress(OSError):
        os.unlink(_owner_path(folder))


def noted_owner(folder: str) -> str:
    """Return the token of a replica that has not signed off, or else empty text."""
    with suppress(OSError, ValueError), open(_owner_path(folder)) as file:
        return file.read()
    return ""


def _owner_path(folder: str) -> str:
    return f"{folder}/owner"


def _path(folder: str) -> str:
    return f"{folder}/lease"
