"""A bucket's keys, as folders of files."""

from contextlib import suppress

from filecue.rules import names
from filecue.rules.values import Version
from filecue.sources.remote.backend import Denied, Folder
from filecue.sources.remote.s3 import keys
from filecue.sources.remote.s3.client import Client
from filecue.sources.remote.s3.facts import Facts, version_of
from filecue.sources.remote.s3.objects import Objects
from filecue.sources.remote.s3.pages import pages_of


class Lister:
    def __init__(self, client: Client, objects: Objects) -> None:
        self._client = client
        self._objects = objects

    async def list_folders(self, prefix: str, *, deep: bool) -> dict[str, Folder]:
        """Return the folder of this prefix as "", and if `deep` all below it by their paths from there."""
        folders = {"": Folder({}, set())}
        waiting = [prefix]
        while waiting:
            asked = waiting.pop()
            # Keys such as `a//b` and `a/./b` lie in the folder `a`, and have a prefix of their own.
            joined = set()
            async for page in pages_of(self._client, asked, deep=deep):
                self._objects.remember(page.objects)
                await self._add_files(folders, page.objects, prefix)
                for below in page.prefixes:
                    if not below.startswith(asked) or below == asked:
                        continue
                    if below.removeprefix(asked) in ("/", "./", "../"):
                        joined.add(below)
                    else:
                        _folder_in(folders, keys.path_of(below.removeprefix(prefix).removesuffix("/")))
            waiting += joined
        return folders

    async def _add_files(self, folders: dict[str, Folder], objects: dict[str, Facts], prefix: str) -> None:
        for key, (size, seconds, etag) in objects.items():
            # Consoles make an empty object `a/` for a folder.
            if not key.startswith(prefix) or (not size and key.endswith("/")):
                continue
            version = await self._look_up(key) if size is None or seconds is None else version_of(size, seconds, etag)
            if version:
                folder, _, name = keys.path_of(key.removeprefix(prefix)).rpartition("/")
                _folder_in(folders, folder).files[name] = version

    async def _look_up(self, key: str) -> Version | None:
        """Return the version of an object whose entry is incomplete."""
        with suppress(Denied):
            found = await self._objects.find(key)
            return found.version if found else None
        # It is there all the same, and the trigger's own look at it tells what is wrong.
        return Version(0, 0, 0)


def _folder_in(folders: dict[str, Folder], path: str) -> Folder:
    if path not in folders:
        parent, name = names.split(path)
        _folder_in(folders, parent).subfolders.add(name)
        folders[path] = Folder({}, set())
    return folders[path]
