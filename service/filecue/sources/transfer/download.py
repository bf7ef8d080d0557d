"""One download on the local disk: a file with its bytes, and a record that says how far they can be trusted.

A record is a file of JSON lines, of which the last complete one counts. So no crash leaves it unreadable.
The functions here block, and raise OSError.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.digests import Digest
from filecue.rules.values import Fingerprint, Version
from filecue.sources.local import syscalls
from filecue.sources.transfer import privacy

DATA, RECORD = ".data", ".json"
_BLOCK = 1024**2


class Record(NamedTuple):
    # Where the file arrived in its source, and its version there.
    path: str
    version: Version
    # So many bytes are safely on disk.
    size: int = 0
    # It is set once the download is whole.
    sha256: str | None = None
    # The original was seen to be still there after it had been read.
    original_stayed: bool = False
    # A folder has no bytes, but the versions of its files, each of which has a download of its own.
    contents: Mapping[str, Version] | None = None

    @property
    def is_only_copy(self) -> bool:
        return self.sha256 is not None and self.contents is None and not self.original_stayed

    def is_of(self, given: Fingerprint) -> bool:
        """Say whether it is a download, whole or not, of this version. If both have a hash, that decides."""
        if self.sha256 and given.sha256:
            return self.sha256 == given.sha256
        return self.version == given.version


class Download:
    def __init__(self, stem: str) -> None:
        """`stem` is the path of its two files without their endings."""
        self.stem = stem
        self.folder = os.path.dirname(stem)
        self.data = stem + DATA
        # Bytes that a job has changed wait here until they have been downloaded again, as the original may be gone.
        self.altered = stem + ".altered"

    @classmethod
    def named(cls, folder: str, key: str) -> "Download":
        """Return the download that has this key. A hash stands for it, since a server's names can be anything."""
        return cls(f"{folder}/{hashlib.sha256(names.to_bytes(key)).hexdigest()[:32]}")

    @classmethod
    def all_in(cls, folder: str) -> list["Download"]:
        try:
            found = os.listdir(folder)
        except FileNotFoundError:
            return []
        return [cls(f"{folder}/{name.removesuffix(RECORD)}") for name in found if name.endswith(RECORD)]

    def record(self) -> Record | None:
        """Return what is on record, even if the bytes are not there."""
        try:
            with open(self.stem + RECORD, "rb") as file:
                lines = file.read().splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return None
        for line in reversed(lines):
            with suppress(ValueError, TypeError):
                return _parse(line)
        return None

    def present(self) -> Record | None:
        """Return its record, if the bytes that it speaks of are there."""
        record = self.record()
        if record is None or record.contents is not None:
            return record
        try:
            return record if os.stat(self.data).st_size >= record.size else None
        except FileNotFoundError:
            return None

    def begin(self, record: Record) -> None:
        """Start with no bytes. A new file is made, so that a writer which was cut off can't reach it."""
        was_there = os.path.exists(self.stem + RECORD)
        self.remove()
        privacy.make_folder(self.folder)
        if was_there:
            # After a power cut, the old record must not speak for the new bytes.
            _sync(self.folder)
        if record.contents is None:
            os.close(privacy.open_file(self.data, os.O_WRONLY | os.O_CREAT))
        self.note(record)

    def write(self, block: bytes, offset: int) -> None:
        with open(self.data, "r+b") as file:
            file.seek(offset)
            file.write(block)

    def note(self, record: Record) -> None:
        # With a newline on each side, a line that a crash has cut spoils no other.
        with open(self.stem + RECORD, "a", opener=privacy.open_file) as file:
            file.write(f"\n{json.dumps(record._asdict())}\n")

    def sync_record(self) -> None:
        _sync(self.stem + RECORD)

    def secure(self, record: Record) -> None:
        """Write its bytes to disk, and then record that. The record of a whole one goes to disk too."""
        if record.contents is None:
            _sync(self.data)
        self.note(record)
        if record.sha256:
            for path in (self.stem + RECORD, self.folder, os.path.dirname(self.folder)):
                _sync(path)
            with suppress(FileNotFoundError):
                os.unlink(self.altered)

    def blocks(self, size: int) -> Iterator[bytes]:
        """Yield its first bytes."""
        with open(self.data, "rb") as file:
            while size and (block := file.read(min(size, _BLOCK))):
                size -= len(block)
                yield block

    def hash_into(self, digest: Digest, size: int) -> str:
        """Feed its first bytes into a digest, and return the result so far."""
        for block in self.blocks(size):
            digest.update(block)
        return digest.hexdigest()

    def is_intact(self, record: Record) -> bool:
        """Say whether a whole download still holds just what was sent."""
        if os.stat(self.data).st_size != record.size:
            return False
        return self.hash_into(hashlib.sha256(), record.size) == record.sha256

    def move_to(self, other: "Download", record: Record) -> None:
        """Make it the other download. At each step one of the two is present, even if a replica does the same."""
        privacy.make_folder(other.folder)
        other.note(record)
        for path in (other.stem + RECORD, other.folder, os.path.dirname(other.folder)):
            _sync(path)
        os.rename(self.data, other.data)
        _sync(other.folder)
        self.remove()

    def remove(self) -> None:
        for path in (self.data, self.stem + RECORD):
            with suppress(FileNotFoundError):
                os.unlink(path)


def _parse(line: bytes) -> Record:
    record = Record(**json.loads(line))
    contents = record.contents and {path: Version(*version) for path, version in record.contents.items()}
    return record._replace(version=Version(*record.version), contents=contents)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        if os.path.isdir(path):
            syscalls.sync_folder(descriptor)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
