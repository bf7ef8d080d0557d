"""A claim or a disposal that has been decided on and not finished."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.runs import DisposalKind, RunFile
from filecue.rules.values import Fingerprint, Version


class Intent(NamedTuple):
    firing: int
    # With the only version that may be touched.
    file: RunFile
    id: str
    run_id: str
    kind: DisposalKind
    # For a move, the absolute folder under which the file keeps its relative path.
    folder: str | None
    created: float
    # It is under its private name, and has been verified there.
    taken: bool = False
    # The absolute path at which it is to be published.
    destination: str | None = None
    # Why the last try didn't finish.
    reason: str | None = None
    # It moves the file to the working folder, before the run.
    claim: bool = False
    # For a claim that has yet to be given its place: the paths of its set, and the kept files that it replaces.
    unplaced: Sequence[str] = ()
    replaces: Sequence[RunFile] = ()
    # The subfolder of the working folder that its set goes into.
    under: str = ""
    # The claim is off, so the file goes back if it has been taken.
    undo: bool = False
    # A destination that is taken is waited for, where it would otherwise get a time stamp.
    exact: bool = False
    # And no trigger there takes a file of that name away.
    waits_in_vain: bool = False
    # Another trigger looks at its destination on a server, where a file can appear before its move has ended.
    watched: bool = False
    # A writer may still have the file open, so an original that is given up is kept under a hidden name for now.
    lingers: bool = False

    @property
    def given(self) -> Fingerprint:
        return self.file.given

    @property
    def is_folder(self) -> bool:
        return self.file.role == "folder"

    @property
    def path(self) -> str:
        """Where it is now, in the source or in its working folder."""
        return self.file.present.rstrip("/")

    @property
    def keeps(self) -> str:
        """The relative path that it keeps in a move."""
        return names.join(self.under, self.file.shown)

    @property
    def own_subfolder(self) -> str:
        """Where its set goes in the working folder, if one of its names is taken."""
        return f"{datetime.fromtimestamp(self.created, UTC):%Y%m%dT%H%M%SZ}-{self.id[-8:]}"

    @property
    def private_name(self) -> str:
        return names.PRIVATE_PREFIX + self.id

    @property
    def private_path(self) -> str:
        """Where it lies once it has been taken. A file that is aside is out of the sender's reach already."""
        if self.file.is_aside:
            return self.path
        return names.join(names.split(self.path)[0], self.private_name)

    @property
    def published_as(self) -> tuple[str, str]:
        """Its destination, as a folder and a name. A folder's name ends in `/`."""
        folder, name = posixpath.split(self.destination or "")
        return folder, name + "/" * self.is_folder

    def target(self, root: str) -> str:
        """The folder that it is bound for, out of this source or working folder."""
        if self.folder:
            below = names.split(self.keeps)[0]
            return posixpath.join(self.folder, below) if below else self.folder.rstrip("/") or "/"
        path = self.file.subject.rstrip("/") if self.file.is_aside else self.path
        return posixpath.dirname(posixpath.join(root, path))

    def final_names(self) -> Iterator[str]:
        """Those that it may get there, the best first."""
        if self.kind in ("move", "return"):
            yield names.split(self.keeps)[1]
        yield from self.stamped_names()

    def stamped_names(self, ending: str = "") -> Iterator[str]:
        return names.stamped_names(names.split(self.keeps)[1], datetime.fromtimestamp(self.created, UTC), ending)

    def names_to_go_back_under(self) -> Iterator[str]:
        """Those for a file that isn't taken after all. If a newer one has its name by now, it stays beside that.

        A member of a set then also gets a backup's `~`, so that the new set can't take it for its own.
        """
        yield names.split(self.path)[1]
        yield from self.stamped_names("~" if self.file.lead else "")


class PutBack(NamedTuple):
    """A file or folder that had been taken, and has its own name again because its target refuses it."""

    # With the new times that the renames may have brought.
    given: Fingerprint
    # Of the file, or of each file in the folder, by its path in the source.
    versions: Mapping[str, Version]


class Lingering(NamedTuple):
    """A file that has been disposed of where writers can't be seen, and is still looked at in case it grows."""

    # That of the intent which moved it.
    id: str
    run_id: str
    firing: int
    # With the place where it lies now, and the version that the job was given.
    file: RunFile
    # It lies under a private name, and is deleted in the end. Otherwise it has been published.
    is_hidden: bool
    # Wall time.
    since: float
    # Why the last look didn't finish.
    reason: str | None = None
