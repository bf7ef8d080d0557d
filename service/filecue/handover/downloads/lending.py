"""Laying a run's downloads out in `download_to/RUN_ID` for one attempt, and clearing that away.

A job may change, move or delete its files, so it gets copies. Where there is no room for a copy, it gets the download
itself, which is taken back afterwards and verified before its next use. A hard link won't do: gzip refuses those.
"""

import errno
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from filecue.handover.downloads.kept import KeptDownloads, Part
from filecue.rules.runs import Run, RunFile
from filecue.rules.values import Fingerprint, Version
from filecue.sources.protocol import Unreadable
from filecue.sources.transfer import privacy
from filecue.sources.transfer.download import Download
from filecue.sources.transfer.room import NoRoom, TooLarge, room_in
from filecue.sources.transfer.target import disk_errors
from filecue.system.threads import in_thread


async def reserve_copies(kept: KeptDownloads, parts: Sequence[Part], limit: int | None, held: AsyncExitStack) -> bool:
    """Reserve room for copies of all parts until `held` is closed, and say whether there was any.

    Any download may yet become the only copy: a mailbox can remove its original a while after it was read.
    """
    size = sum(part.record.size for part in parts if part.record)
    try:
        await held.enter_async_context(room_in(kept.download_to).reserve(limit, whole=size, missing=size))
    except (NoRoom, TooLarge, OSError):
        return False
    return True


async def lay_out(kept: KeptDownloads, run: Run, parts: Sequence[Part], *, has_room: bool) -> Run:
    """Return the run as its job is to see it. Raises Unreadable."""
    folder, local_names = _folder(kept, run), _local_names(run)

    def lay_out_all() -> None:
        privacy.make_folder(folder)
        for file, name in local_names.items():
            if file.role == "folder":
                os.makedirs(_inside(folder, name), exist_ok=True)
        for part in parts:
            assert part.record
            place = _inside(folder, _name_of(part, local_names))
            os.makedirs(os.path.dirname(place), exist_ok=True)
            if not ((has_room or part.record.is_only_copy) and _copy(part.download, place)):
                os.rename(part.download.data, place)

    with disk_errors(kept.download_to):
        await in_thread(lay_out_all)
    records = {part.file: part.record for part in parts if not part.inner}
    files = []
    for file in run.files:
        local = file
        if file in local_names:
            local = file._replace(root=folder, claimed_as=local_names[file] + "/" * (file.role == "folder"))
        if record := records.get(file):
            # The server may have stated another size.
            version = Version.stated(record.size, file.given.version.mtime)
            local = local._replace(given=Fingerprint(version, record.sha256))
        files.append(local)
    return run._replace(files=tuple(files))


async def clear_away(kept: KeptDownloads, run: Run) -> None:
    """Take back the downloads that an attempt has had, and remove its folder. It can be repeated after a crash."""
    folder, local_names = _folder(kept, run), _local_names(run)

    def clear() -> None:
        if os.path.islink(folder) or not os.path.isdir(folder):
            # The job may have put something else in its place. What a link leads to is the job's own.
            with suppress(OSError):
                os.unlink(folder)
            return
        _unlock(folder)
        with suppress(OSError):
            for part in kept.parts(local_names):
                with suppress(OSError, Unreadable):
                    _take_back(part, folder, _name_of(part, local_names))
        shutil.rmtree(folder, ignore_errors=True)

    await in_thread(clear)


def _unlock(folder: str) -> None:
    """Give a folder, and those in it, back the owner's rights that a job has taken away."""
    waiting = [folder]
    while waiting:
        path = waiting.pop()
        with suppress(OSError):
            mode = stat.S_IMODE(os.lstat(path).st_mode)
            if mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(path, mode | stat.S_IRWXU)
            with os.scandir(path) as entries:
                waiting += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]


def _take_back(part: Part, folder: str, name: str) -> None:
    record, place = part.download.record(), _inside(folder, name)
    if part.record or not (record and record.sha256 and record.is_of(part.given)):
        return
    # The job may have put a link in the place of the file, or of a folder above it.
    is_inside = os.path.realpath(place) == f"{os.path.realpath(folder)}/{name}"
    found = os.lstat(place)
    if is_inside and stat.S_ISREG(found.st_mode) and found.st_mode & stat.S_IRUSR and found.st_nlink == 1:
        os.rename(place, part.download.data)


def _copy(download: Download, place: str) -> bool:
    """Copy a download, and say whether the disk had room for that."""
    try:
        os.close(privacy.open_file(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        shutil.copyfile(download.data, place)
    except FileExistsError:
        raise Unreadable(f"{place} is left from an earlier attempt, and filecue can't remove it; remove it") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _folder(kept: KeptDownloads, run: Run) -> str:
    return f"{kept.download_to}/{run.id}"


def _local_names(run: Run) -> dict[RunFile, str]:
    """Return each file's path in the attempt's folder. A batch can hold the same name from two dated folders."""
    is_unique = len({file.shown for file in run.files}) == len({file.subject for file in run.files})
    return {file: file.shown if is_unique else file.subject.rstrip("/") for file in run.files if file.is_handed_over}


def _name_of(part: Part, local_names: dict[RunFile, str]) -> str:
    return f"{local_names[part.file]}/{part.inner}" if part.inner else local_names[part.file]


def _inside(folder: str, path: str) -> str:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise Unreadable("its name would lead out of download_to")
    return f"{folder}/{path}"
