"""Temporary twins: `a.zip.part` or `a.zip.aria2` beside `a.zip` says that `a.zip` is still being written."""

import re
from collections.abc import Callable, Iterable

from filecue.rules import names
from filecue.rules.leftovers import PROGRESS_SUFFIXES, TEMPORARY_SUFFIXES
from filecue.rules.values import Twin, Version

# Some tools add a random part to the name. Taking out what these match leaves the final name.
_RANDOM_PARTS = {
    # rclone's `a.wav.1f3c9a7e.partial`, with letters too in its older versions and in the old Edge.
    ".partial": [re.compile(r"\.(?:[0-9a-f]{1,16}|[0-9a-z]{6,8})\Z")],
    # Firefox's `a.Xy3_k9Qw.zip.part`, where eight digits would be a date, and Nextcloud's `a.zip.ocTransferId123.part`.
    ".part": [re.compile(r"\.(?!\d{8})[\w-]{8}(?=\.)", re.ASCII), re.compile(r"\.ocTransferId\d+\Z")],
}


def is_temporary(name: str) -> bool:
    return name.lower().endswith(TEMPORARY_SUFFIXES)


def final_names(name: str) -> list[str]:
    """Return the names that the finished file may have. An ordinary name gives none."""
    suffix = next((suffix for suffix in TEMPORARY_SUFFIXES if name.lower().endswith(suffix)), None)
    if suffix is None or len(name) == len(suffix):
        return []
    plain = name[: -len(suffix)]
    shorter = [random.sub("", plain, count=1) for random in _RANDOM_PARTS.get(suffix, ())]
    return list(dict.fromkeys(filter(None, [plain, *shorter])))


def in_folder_unit(path: str, version: Version, version_beside: Callable[[str], Version | None]) -> Twin | None:
    """Describe a file of a folder unit if it shows that the folder is unfinished.

    `version_beside` gives the version of another name in the file's own folder.
    """
    name = names.split(path)[1]
    if not is_temporary(name):
        return None
    final = next(filter(None, map(version_beside, final_names(name))), None)
    if final is None and name.lower().endswith(".tmp"):
        # By itself, that is as likely a program's scratch file as an upload.
        return None
    return Twin(path, version, final.size if final else None)


def reason_to_wait(twins: Iterable[Twin], patience: float, wall: float) -> str | None:
    """Return why these twins keep their file or folder waiting, or None if all are mere leftovers.

    A twin that has not changed for `patience` has been abandoned. If it held the data, then a file with content under
    the final name came from another transfer, and is whole. An empty file is only the placeholder, and a file beside a
    record of progress is known to be incomplete: those wait for as long as the twin is there.
    """
    for twin in sorted(twins):
        is_abandoned = twin.version.has_mtime and wall - twin.version.changed_at >= patience
        is_incomplete = twin.final_size == 0 or twin.path.lower().endswith(PROGRESS_SUFFIXES)
        if not is_abandoned:
            return f"it is still being written: the temporary file {twin.path} is there"
        if is_incomplete and twin.final_size is not None:
            return (
                f"its transfer seems to have been cut off: the temporary file {twin.path} is there and no longer "
                f"changes; send it again, or remove {twin.path} if it is whole"
            )
    return None
