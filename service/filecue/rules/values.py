"""What is known about a file: as seen at the source, and as recorded in the ledger."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Self

Event = Literal["created", "modified", "deleted"]
# A version as a plain tuple, where there are too many to build a `Version` for each.
Triple = tuple[int, int, int]
# A server has no ctime, so that field marks a size which the server doesn't state. Such a size adds 0 to sums.
_SIZE_NOT_STATED = -1


class Version(NamedTuple):
    """A source's token for one state of a file. Times are nanoseconds since the epoch.

    A server may leave out the size or the mtime. Ask `has_size` and `has_mtime` before judging a file by either.
    """

    size: int
    mtime: int
    ctime: int

    @classmethod
    def parse(cls, token: str) -> Self:
        return cls._make(map(int, token.split()))

    @classmethod
    def stated(cls, size: int | None, mtime: int) -> Self:
        """Make the version of a remote file. An mtime of 0 is unknown."""
        return cls(0, mtime, _SIZE_NOT_STATED) if size is None else cls(size, mtime, 0)

    @classmethod
    def of_remote_folder(cls, files: Collection["Version"]) -> Self:
        """Make a version from the total size and the latest time of these files."""
        size = sum(each.size for each in files) if all(each.has_size for each in files) else None
        return cls.stated(size, max((each.mtime for each in files), default=0))

    @property
    def has_size(self) -> bool:
        return self.size != 0 or self.ctime != _SIZE_NOT_STATED

    @property
    def has_mtime(self) -> bool:
        """Say whether the mtime is known. A local file, which has a ctime, can really be from 1970."""
        return self.mtime != 0 or self.ctime > 0

    @property
    def is_empty(self) -> bool:
        return self.size == 0 and self.has_size

    def looks_like(self, other: "Version") -> bool:
        """Equal in what a rename, a `chown` and a copy that keeps times all leave alone."""
        return self.size == other.size and self.mtime == other.mtime

    @property
    def changed_at(self) -> float:
        """The wall time of the last change, by the source's clock. A remote file has only its mtime."""
        return (self.ctime if self.ctime > 0 else self.mtime) / 1e9


# A version, or a triple, as text.
token = "%d %d %d".__mod__


class Twin(NamedTuple):
    """A temporary file that shows a transfer to be unfinished, such as `a.zip.part`."""

    path: str
    version: Version
    # The size of the file that has the final name, if there is one.
    final_size: int | None


class Sight(NamedTuple):
    """The result of looking at one name. No version and no problem means that it is absent."""

    version: Version | None = None
    sha256: str | None = None
    writing: bool = False
    problem: str | None = None
    # Why it counts as being written, if nothing has it open.
    unfinished: str | None = None
    # For a folder: the temporary files in it, by their paths from there.
    twins: tuple[Twin, ...] = ()
    # A writer could have it open without our knowing.
    blind: bool = False
    # The version that another of its server's calls gives the same file, and which the state may hold.
    also_known_as: Version | None = None

    @property
    def absent(self) -> bool:
        return self.version is None and self.problem is None


class Row(NamedTuple):
    """A ledger row: the last settled version of a path."""

    version: Version
    sha256: str | None = None
    # It has been absent since, so whatever comes next is `created`.
    gone: bool = False
    # This trigger's own disposal put it here.
    own: bool = False
    # The file has held other bytes since a job was given these, so whatever comes next is a change.
    torn: bool = False
    # The open firing that holds this path.
    firing: int | None = None

    @property
    def is_aside(self) -> bool:
        """The firing has taken the file aside. The row stays, so that the next delivery waits for its turn."""
        return self.own and self.gone and self.firing is not None


class Fingerprint(NamedTuple):
    """The version that a job is given. A folder's has the total size, the latest times and a digest of its listing."""

    version: Version
    sha256: str | None

    def matches(self, sight: Sight) -> bool:
        """Whether the file is still this one. If both have a hash, that decides."""
        if sight.version is None:
            return False
        if self.sha256 and sight.sha256:
            return self.sha256 == sight.sha256
        return self.version.looks_like(sight.version) or self.version == sight.also_known_as


class Place(NamedTuple):
    """Where a source was last found whole, so that a lost mount or a swapped root isn't read as deletions."""

    identity: str | None = None
    mounts: frozenset[str] = frozenset()
