"""Reading, hashing and downloading the files of one remote source."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial

from filecue.rules import digests, names
from filecue.rules.values import Fingerprint, Version
from filecue.sources.protocol import Meter, OtherVersion, Unreachable, Unreadable
from filecue.sources.remote.backend import Backend, Changed, Denied, Folder, digest_of
from filecue.sources.transfer.download import Download, Record
from filecue.sources.transfer.early import EarlyDownloads
from filecue.sources.transfer.routine import transfer
from filecue.sources.transfer.target import DownloadTarget, disk_errors
from filecue.system.threads import in_thread

# Into memory, of a file whose server understates its size.
_MOST_BYTES_READ = 16 * 1024**2


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Turn a server's refusal into what the users of a source expect."""
    try:
        yield
    except Changed as error:
        raise OtherVersion(str(error)) from None
    except Denied as error:
        raise Unreadable(str(error)) from None


class Content:
    """Its calls raise Unreachable or Unreadable."""

    def __init__(self, backend: Backend, locate: Callable[[str], str]) -> None:
        """`locate` turns a path in the source into one on the server."""
        self._backend = backend
        self._locate = locate
        self._early: EarlyDownloads | None = None
        self._limit: int | None = None

    def keep_in(self, early: EarlyDownloads, limit: int | None) -> None:
        self._early = early
        self._limit = limit

    async def download(self, path: str, given: Fingerprint, target: DownloadTarget) -> None:
        if not self._backend.may_give_files_once:
            target.expect_original_to_stay()
        with as_unreadable():
            await transfer(partial(self._backend.read, self._locate(path), given.version), target, given.sha256)
        # Unless the original is seen again, the download counts as the only copy.
        with suppress(Unreachable):
            if not target.record.original_stayed and await self._is_on_server(path, given.version):
                await target.note_that_original_stayed()

    async def _is_on_server(self, path: str, version: Version) -> bool:
        try:
            return await self._backend.version(self._locate(path)) == version
        except Denied:
            return False

    async def read(self, path: str, version: Version) -> bytes:
        most = max(version.size, _MOST_BYTES_READ)
        async with self._kept(path, version, Meter()) as kept:
            if kept:
                download, _ = kept
                content = await in_thread(lambda: b"".join(download.blocks(most + 1)))
            else:
                content = await self._read_from_server(path, version, most + 1)
        if len(content) > most:
            raise Unreadable("it is far larger than the server states")
        return content

    async def digest(self, path: str, version: Version, algorithm: str, meter: Meter) -> str:
        async with self._kept(path, version, meter) as kept:
            if kept:
                download, record = kept
                if algorithm == "sha256" and record.sha256:
                    return record.sha256
                return await in_thread(partial(download.hash_into, digests.new(algorithm), record.size))
        meter.done = 0
        with as_unreadable():
            return await digest_of(self._backend, self._locate(path), version, algorithm, meter)

    async def version_of_only_copy(self, path: str) -> Version | None:
        """Return the version of a file that has left the server as the trigger read it, and has no run yet."""
        return (await self._only_copies()).get(path)

    async def with_only_copies(self, folder: str, found: Folder | None) -> Folder | None:
        """Add such files to the listing of a folder."""
        for path, version in (await self._only_copies()).items():
            below = names.relative_to(path, folder) if folder else path
            if below:
                found = found or Folder({}, set())
                name, _, deeper = below.partition("/")
                if deeper:
                    found.subfolders.add(name)
                else:
                    found.files.setdefault(name, version)
        return found

    async def _only_copies(self) -> Mapping[str, Version]:
        if not self._early:
            return {}
        try:
            return await self._early.only_copies()
        except OSError as error:
            raise Unreachable(f"can't read {self._early.download_to}: {error.strerror}") from None

    @asynccontextmanager
    async def _kept(self, path: str, version: Version, meter: Meter) -> AsyncIterator[tuple[Download, Record] | None]:
        if not self._early:
            yield None
            return
        fill = partial(self.download, path, Fingerprint(version, None))
        with disk_errors(self._early.download_to):
            async with self._early.fetched(path, version, self._limit, meter, fill) as kept:
                # A crash or a cut link may have prevented that look. An only copy is listed until its run has it, so
                # a file that is wrongly taken for one could get a second run once its original has been claimed.
                if kept and kept[1].is_only_copy and await self._is_on_server(path, version):
                    await self._early.note_that_original_stayed(*kept)
                yield kept

    async def _read_from_server(self, path: str, version: Version, most: int) -> bytes:
        content = bytearray()
        with as_unreadable():
            async with aclosing(self._backend.read(self._locate(path), version)) as blocks:
                async for block in blocks:
                    content += block
                    if len(content) >= most:
                        break
        return bytes(content)
