"""What a source's loop keeps in memory: its folders, and digests of the pages that agree with the ledger."""

from collections.abc import Callable

from filecue.rules import names


class Folder:
    __slots__ = ("digests", "huge", "listed", "subfolders")

    def __init__(self) -> None:
        self.digests: dict[int | None, int] = {}
        # Its ledger rows may be too many to read at once.
        self.huge = False
        # Its last listing found it, so hints about it are coming.
        self.listed = False
        self.subfolders: set[str] | None = None

    def digests_for(self, *, sharded: bool) -> dict[int | None, int]:
        """Those of the whole folder and those of its shards don't keep each other up to date."""
        if sharded == (None in self.digests):
            self.digests.clear()
        return self.digests


class Folders:
    def __init__(self) -> None:
        self._folders = {"": Folder()}

    def __len__(self) -> int:
        return len(self._folders)

    def __getitem__(self, path: str) -> Folder:
        """Adds it, with its parents, if it is new."""
        folder = self._folders.get(path)
        if folder is None:
            folder = self._folders[path] = Folder()
            parent = self[names.split(path)[0]]
            parent.subfolders = parent.subfolders or set()
            parent.subfolders.add(path)
        return folder

    def remove(self, path: str) -> None:
        """Forget a folder that has gone, unless one below it is still remembered."""
        folder = self._folders.get(path)
        if path and folder and not folder.subfolders:
            del self._folders[path]
            (self[names.split(path)[0]].subfolders or set()).discard(path)

    def keep_only(self, is_wanted: Callable[[str], bool]) -> None:
        for path in sorted(self._folders, reverse=True):
            if not is_wanted(path):
                self.remove(path)

    def touch(self, path: str) -> None:
        """The ledger may have changed for this file, so its page must be compared again."""
        folder, name = names.split(path)
        digests = self[folder].digests
        if digests and digests.pop(None, None) is None:
            digests.pop(names.shard_of(names.to_bytes(name)), None)

    def touch_all(self) -> None:
        for folder in self._folders.values():
            folder.digests.clear()
