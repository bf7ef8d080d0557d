"""Making files and folders in `download_to` that only filecue's user can read, or also the group of a setgid folder."""

import os
import stat
from contextlib import suppress


def make_folder(folder: str) -> None:
    """Make a private folder, unless it is there. Folders above it that are missing get the usual mode."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    with suppress(FileExistsError):
        os.mkdir(folder, 0o750 if _is_for_group(folder) else 0o700)


def open_file(path: str, flags: int) -> int:
    """Open a file for `open`. A new one keeps to the same readers, also when its job moves it elsewhere."""
    return os.open(path, flags | os.O_CLOEXEC, 0o640 if _is_for_group(path) else 0o600)


def _is_for_group(path: str) -> bool:
    return bool(os.stat(os.path.dirname(path)).st_mode & stat.S_ISGID)
