"""The temporary folder of one run: big trees, built once, and a scratch folder for each round."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory


@dataclass(frozen=True)
class Tree:
    """Empty `*.csv` files, spread evenly over the root's subfolders, or all in the root itself."""

    root: Path
    files: int
    folders: int

    def __str__(self) -> str:
        return f"{self.files:,} files in " + (f"{self.folders:,} folders" if self.folders > 1 else "one folder")

    def folder(self, number: int) -> Path:
        return self.root / f"{number:06}" if self.folders > 1 else self.root

    @property
    def marker(self) -> Path:
        """The one file that `touch` changes."""
        return self.folder(self.folders - 1) / _name(self.files - 1)

    def touch(self) -> None:
        """Make a change that only a `stat` of the marker shows."""
        later = self.marker.stat().st_mtime + 2
        os.utime(self.marker, (later, later))

    def build(self) -> None:
        for number in range(self.folders):
            folder = self.folder(number)
            folder.mkdir(parents=True)
            for file in range(number, self.files, self.folders):
                os.close(os.open(f"{folder}/{_name(file)}", os.O_CREAT | os.O_WRONLY, 0o644))
        # A day back, so that touching it never reaches the future.
        earlier = self.marker.stat().st_mtime - 86400
        os.utime(self.marker, (earlier, earlier))


def _name(number: int) -> str:
    return f"order-{number:07}.csv"


class Workspace:
    def __init__(self, root: Path, *, quick: bool) -> None:
        self._root = root
        self.quick = quick

    def tree(self, files: int, folders: int) -> Tree:
        """A tree of that size, or a twentieth of it in a quick run. Users leave its names as they were."""
        if self.quick:
            files, folders = files // 20, max(folders // 20, 1)
        tree = Tree(self._root / f"tree-{files}-{folders}", files, folders)
        if not tree.root.exists():
            print(f"building {tree}", file=sys.stderr)
            tree.build()
        return tree

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Otherwise this round's commits would wait for the writes of the one before.
        os.sync()
        with TemporaryDirectory(dir=self._root) as folder:
            yield Path(folder)


def stage(scratch: Path, count: int) -> list[Path]:
    """Small files with distinct content, flushed to disk and ready to be renamed into a watched folder."""
    folder = scratch / "staged"
    folder.mkdir()
    files = [folder / f"arrival-{number:05}.csv" for number in range(count)]
    for number, file in enumerate(files):
        file.write_text(f"id,amount\n{number},100\n")
    os.sync()
    return files
