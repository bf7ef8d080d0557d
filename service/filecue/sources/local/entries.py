"""What movers do with one name in an open folder, be it a file's or a folder's."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from filecue.sources.local import subtrees
from filecue.sources.local.tree import opened


def exists(name: str, folder: int | None = None) -> bool:
    try:
        os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    return True


def remove(name: str, folder: int) -> None:
    if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
        subtrees.remove(folder, name)
    else:
        os.unlink(name, dir_fd=folder)


def rename(old: str, new: str, folder: int) -> None:
    os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)


@contextmanager
def movable(name: str, parent: int, *, is_folder: bool) -> Iterator[None]:
    """A folder must be writable to get a new parent, and instruments make their results read-only."""
    if not is_folder or os.access(name, os.W_OK, dir_fd=parent):
        yield
        return
    with opened(name, parent) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        os.fchmod(folder, mode | stat.S_IWUSR)
        try:
            yield
        finally:
            os.fchmod(folder, mode)
