"""Where to look early. A hint decides nothing."""

from itertools import islice

from filecue.system.wakeup import Wakeup

# Past this, a full pass is cheaper than remembering each name.
_MOST_PATHS = 100_000


class Hints:
    def __init__(self) -> None:
        self.wakeup = Wakeup()
        # Why a full pass is needed.
        self.full_pass: str | None = None
        # Folders to list; True takes their subfolders too.
        self.folders: dict[str, bool] = {}
        # Names to look at, in order of arrival. Some were notified as absent, and some as written to.
        self.paths: dict[str, None] = {}
        self.absent: set[str] = set()
        self.written: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.full_pass or self.folders or self.paths)

    def clear(self) -> None:
        self.full_pass = None
        for each in (self.folders, self.paths, self.absent, self.written):
            each.clear()

    def everything(self, reason: str) -> None:
        self.full_pass = reason
        self.wakeup.set()

    def folder(self, folder: str, *, deep: bool) -> None:
        self.folders[folder] = deep or self.folders.get(folder, False)
        self.wakeup.set()

    def path(self, path: str) -> None:
        self.paths[path] = None
        self.wakeup.set()

    def notification(self, path: str, *, absent: bool = False, written: bool = False) -> None:
        if len(self.paths) >= _MOST_PATHS and path not in self.paths:
            self.everything("too many notifications")
            return
        self.path(path)
        if absent:
            self.absent.add(path)
        if written:
            self.written.add(path)

    def take_paths(self, limit: int) -> tuple[list[str], set[str], set[str]]:
        """The oldest hinted paths; those of them that were notified absent; those that were written to."""
        paths = list(islice(self.paths, limit))
        for path in paths:
            del self.paths[path]
        absent, written = self.absent.intersection(paths), self.written.intersection(paths)
        self.absent -= absent
        self.written -= written
        return paths, absent, written
