"""What triggers, the dispatcher and disposal need of a source."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from filecue.rules.intents import Intent, PutBack
from filecue.rules.runs import RunFile
from filecue.rules.values import Fingerprint, Place, Sight, Triple, Version
from filecue.sources.hints import Hints
from filecue.sources.trail import Trail
from filecue.sources.twins import TwinIndex

_ACCEPT = "`filecue accept TRIGGER` (for watch, add --accept)"
SWAPPED = f"the folder was swapped for one without the known files; if that is right, run {_ACCEPT}"
NO_SIZES = "the server doesn't state its files' sizes; check file_count or file_age, without stable_for"
NO_TIMES = "the server doesn't state its files' times; check file_count or file_size"


def lost_mount(point: str) -> str:
    return f"the mount at {point} is gone; mount it again or, if it is gone for good, run {_ACCEPT}"


class Unreachable(Exception):
    """The source as a whole can't be read."""

    def __init__(self, reason: str, missing_from: str | None = None) -> None:
        super().__init__(reason)
        # The root doesn't exist, and this mount would hold it.
        self.missing_from = missing_from


class Replaced(Unreachable):
    """The root is not the one that was last surveyed."""

    def __init__(self) -> None:
        super().__init__("the folder has been replaced")


class Unreadable(Exception):
    """A file's content can't be had just now."""


class OtherVersion(Unreadable):
    """The file is no longer the version that was asked for."""


class NameTaken(Exception):
    """A mover must wait for this destination."""

    def __init__(self, destination: str) -> None:
        super().__init__(f"{destination} is still there")


class Space(NamedTuple):
    """Bytes on the file system that holds a source, as `df` counts them: without those reserved for root."""

    free: int
    total: int


# How much a listing finds out. Short of `versions`, it has no pages.
Detail = Literal["versions", "sizes", "names"]


class Survey(NamedTuple):
    identity: str
    mount: str
    # Mounts from the source's place that are gone, each with the folder that it held.
    lost: Mapping[str, str]


class Page(NamedTuple):
    """The selected files of a folder, or of one shard of a huge folder."""

    shard: int | None
    # Equal digests, within one process, mean equal files.
    digest: int
    entries: Callable[[], dict[str, Triple]]


class Listing(NamedTuple):
    folder: str
    pages: Sequence[Page] = ()
    subfolders: Collection[str] = ()
    # The mount that holds it.
    mount: str = "/"
    # The number of selected files.
    size: int = 0
    missing: bool = False
    problem: str | None = None
    # Their bytes, if `sizes` were asked for.
    used: int = 0
    # The names of the temporary files that aren't selected.
    temporary: Collection[str] = ()
    # The paths of what has one of filecue's private names. A folder's ends in `/`.
    private: Collection[str] = ()


class Progress(NamedTuple):
    """How far a step of disposal got.

    taken: under its private name, bound for `destination`. done: deleted or published, as `published`.
    changed: another version, left in place. gone: not there. unsure: new metadata, or a writer; left in place.
    blocked: it can't be disposed of now, and is left in place. failed: it may be under its private name.
    waits: its destination is taken.
    """

    state: Literal["taken", "done", "changed", "gone", "unsure", "blocked", "failed", "waits"]
    reason: str = ""
    destination: str | None = None
    published: Fingerprint | None = None
    # When taken: a writer could have it open without our knowing.
    blind: bool = False
    # When done: the private path under which the original lingers.
    kept: str | None = None
    # The hidden folder that it was in holds other things too.
    has_company: bool = False
    # How many bytes this step has copied in vain.
    wasted: int = 0
    # When blocked: it had been taken, and has got its own name back.
    put_back: PutBack | None = None
    # When done: the given version with the new time that renaming it has brought, on a server that does that.
    renamed_as: Version | None = None


class TakenAside(NamedTuple):
    """What has become of the files that were to be taken aside."""

    # Those that are aside now, with their new paths and versions.
    taken: list[RunFile]
    # One has turned out to be another version, and is in its place again with its set.
    has_changed: bool = False
    # Why one couldn't be moved, and has stayed in its place with its set.
    obstacle: str | None = None


# Who has changed a claimed file. unknown: both a sender and the job could have done that.
# stranger: neither of them.
Author = Literal["job", "sender", "unknown", "stranger"]


class HiddenFolders(Protocol):
    """The folders into which a local source takes files aside. Each call can be repeated after a crash."""

    trail: Trail

    def take(self, run_id: str, files: Sequence[RunFile], fired: float | None) -> Awaitable[TakenAside]:
        """Move the files into the run's hidden folders, durably. `fired` is as for `Source.flush`."""

    async def recover(self, run_id: str, files: Sequence[RunFile]) -> TakenAside:
        """Find the files that a `take` has moved before it was cut off, and move no others."""

    async def restore_name(self, file: RunFile, others: Collection[str]) -> bool:
        """Give a file that its job has renamed its name back, if it can be found. `others` are not it."""

    async def unlock(self, hidden: str) -> bool:
        """Undo a job's `chmod` that keeps filecue out of a hidden folder. Say whether there was one."""

    async def contents(self, hidden: str) -> list[str]:
        """Return the original path of each thing at the top of a hidden folder. Raises Unreadable."""

    async def move_home_as_backup(self, hidden: str, name: str) -> str:
        """Move one thing to the folder above, with a time stamp and a `~`. Return its new path. Raises Unreadable."""

    async def empty(self, hidden: str, *, of_sets: bool, merge: bool) -> list[str]:
        """Move all in it back to the folder above, remove it, and return the new paths. Raises Unreadable.

        `of_sets` says that they are members of sets, which must not join a later set under another name.
        With `merge`, what a subfolder holds is added to a folder of that name.
        """


@dataclass
class Meter:
    """How many bytes of a file have been hashed or downloaded. The thread that reads the file may advance it."""

    size: int = 0
    done: int = 0


@contextmanager
def metered(meters: dict[str, Meter], path: str) -> Iterator[Meter]:
    """Keep a new meter among a source's while a file is being hashed."""
    meter = meters[path] = Meter()
    try:
        yield meter
    finally:
        if meters.get(path) is meter:
            del meters[path]


class Source(Protocol):
    url: str
    hints: Hints
    twins: TwinIndex
    # By path, the calls of `digest` that are under way.
    hashing: dict[str, Meter]
    # Absences count only while the root and its mounts are as recorded here.
    place: Place

    @property
    def hidden(self) -> HiddenFolders | None:
        """None where files can't be taken aside."""

    @property
    def listed(self) -> int:
        """How many files it has listed so far. It rises during a call too, for showing progress."""

    @property
    def notified(self) -> bool:
        """Whether the system announces changes in all of its folders."""

    @property
    def probe_interval(self) -> float:
        """How often `probe` should be called."""

    def relative(self, location: str) -> str | None:
        """The path in this source of a disposal's destination, if it lies inside."""

    def open_files(self) -> Mapping[str, bool]:
        """What only its notifications have shown of writers, for `recall_open_files` after a restart or a reload."""

    def recall_open_files(self, files: Mapping[str, bool]) -> None: ...

    def refocus(self) -> None:
        """Its selection has changed."""

    def close(self) -> None:
        """Give no more hints. Runs and disposals that are under way can still use it."""

    async def survey(self) -> Survey:
        """Find the root, before a full pass."""

    async def list_folders(self, folders: Sequence[str], detail: Detail = "versions") -> list[Listing]:
        """List the first of these folders, and as many of the next as is quick."""

    async def look(self, paths: Sequence[str], *, trusting: bool = False) -> list[Sight]:
        """Each name's version. `trusting` takes what is there at face value, whatever `place` says."""

    async def inspect(self, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
        """Open each path, look for a writer, and hash it if asked to and it has the given version.

        After a large file it may answer for only the first few. A path that ends in `/` is a folder with all in it.
        """

    async def being_written(self, files: Sequence[tuple[str, Version]]) -> set[str]:
        """Return those of these files that are known to be open for writing. It asks only where a source can know."""

    async def read(self, path: str, version: Version) -> bytes:
        """The content of a small file. Raises Unreadable, also if it no longer looks like this version."""

    async def digest(self, path: str, algorithm: str, version: Version | None = None) -> str | None:
        """None if it is absent. Raises Unreadable, also if it changes or isn't `version`. Cancelling stops the read."""

    async def space(self) -> Space: ...

    def beside(self, root: str, mounts: Collection[str] | None) -> "Source":
        """A working folder, which nothing watches.

        Absences in it count only while `mounts` are there. None leaves those as they were last given.
        """

    def plainly_has(self, path: str, version: Version) -> bool:
        """Say whether it can be told at once that the file has this version."""

    def is_ready(self, root: str | None, path: str, version: Version) -> bool:
        """True if it can tell at once that the file has this version and no writer. Otherwise, `inspect` it.

        `root` is the working folder that has claimed it.
        """

    def flush(self, paths: Sequence[str], fired: float | None) -> Awaitable[None] | None:
        """Begin to write these files and their names to disk. None says that they are there already.

        `fired` is a wall time at which all of them were whole, if one is known.
        """

    async def has_grown(self, path: str, given: Fingerprint) -> bool:
        """Say whether the file is longer than this version, and starts with it as far as can be told."""

    async def author_of_change(self, path: str, given: Fingerprint) -> Author:
        """Say who has changed a claimed file since it had this version."""

    async def bring_back(self, root: str | None, place: str, path: str) -> None:
        """Rename what lies in the source, or in the folder `root`, to this path. Raises NameTaken or Unreadable."""

    async def discard(self, path: str) -> None:
        """Delete a file or folder that has a private name, if it is there. Raises Unreadable."""

    async def probe(self) -> None:
        """Make hints for what has changed without a notification."""

    async def resolve(self, folders: Sequence[str]) -> list[str]:
        """These move targets without their links."""

    async def target_mounts(self, folders: Sequence[str]) -> set[str]:
        """The mounts that hold these move targets."""

    async def occupied(self, folder: str, paths: Sequence[str]) -> bool:
        """Whether anything has one of these paths in a working folder."""

    async def tidy(self, folders: Sequence[str]) -> None:
        """Remove those of these folders that are empty, with their empty parents."""

    async def dispose(self, intents: Sequence[Intent], mounts: Collection[str]) -> list[Progress]:
        """Take the next step for each intent; any step can be repeated. `mounts` must not have been lost."""


async def walk(source: Source, detail: Detail = "versions") -> AsyncIterator[list[Listing]]:
    """All of its folders, some at a time."""
    stack = [""]
    while stack:
        listings = await source.list_folders(stack[:-257:-1], detail)
        del stack[-len(listings) :]
        stack += [folder for listing in listings for folder in listing.subfolders]
        yield listings
