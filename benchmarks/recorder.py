"""The job that every contender runs, and the record of which files it was run for.

The job is a one-line `sh` script that writes its arguments to a named pipe. It starts no second process,
so it hides little of a contender's own cost. A start is timed when the line is read, which adds the
start-up of `sh` to every contender's delay.
"""

import os
import select
import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import PATIENCE, Process
from benchmarks.report import Unmeasured

_WARM_UP = "warm-up-"


class Recorder:
    def __init__(self, script: Path, pipe: int) -> None:
        self.script = script
        self.command = ["/bin/sh", str(script)]
        self._pipe = pipe
        self._starts: Counter[str] = Counter()
        self._shared = 0

    def read(self, timeout: float = 0.0) -> int:
        """Take in the starts so far, waiting that long for one. Returns how many files have had one."""
        if select.select([self._pipe], [], [], timeout)[0]:
            # Each line is one atomic write and this empties the pipe, so no line is cut.
            for line in os.read(self._pipe, 1 << 20).decode().splitlines():
                names = [os.path.basename(path) for path in line.split("\t")]
                names = [name for name in names if not name.startswith(_WARM_UP)]
                self._starts.update(names)
                self._shared += len(names) > 1
        return len(self._starts)

    def wait_for(self, name: str, watcher: Process, patience: float = PATIENCE) -> float:
        """Wait for the next start for that name, and return its time."""
        before = self._starts[name]
        deadline = time.monotonic() + patience
        while True:
            self.read(0.5)
            now = time.monotonic()
            if self._starts[name] > before:
                return now
            watcher.check_alive()
            if now > deadline:
                raise watcher.failure(f"started no process for {name} in {patience:.0f} s")

    def deliver(self, file: Path, folder: Path, watcher: Process) -> float:
        """Rename a file into a folder, and return the seconds until its process started."""
        target = folder / file.name
        start = time.monotonic()
        os.rename(file, target)
        return self.wait_for(file.name, watcher, patience=30) - start

    def warm_up(self, folder: Path, watcher: Process) -> None:
        """Deliver files, which are left out of the record, until the watcher reacts."""
        for number in range(30):
            file = self.script.with_name(f"{_WARM_UP}{number}.csv")
            file.write_text("id,amount\n")
            file.rename(folder / file.name)
            if select.select([self._pipe], [], [], 1.0)[0]:
                self._drain()
                return
            watcher.check_alive()
        raise watcher.failure("started no process in 30 s")

    def verify(self, names: Iterable[str]) -> None:
        """Check that each of these files, and no other, had exactly one process of its own."""
        self._drain()
        expected = Counter(names)
        missing, surplus = expected - self._starts, self._starts - expected
        if missing or surplus or self._shared:
            raise Unmeasured(
                f"not one process a file: of {expected.total():,} files {_some(missing)} had none; "
                f"{_some(surplus)} starts were repeats or for other files; {self._shared:,} were for several files"
            )

    def _drain(self) -> None:
        while select.select([self._pipe], [], [], 0.3)[0]:
            self.read()


def _some(names: Counter[str]) -> str:
    return f"{names.total():,} (such as {min(names)})" if names else "0"


@contextmanager
def recording(scratch: Path) -> Iterator[Recorder]:
    path, script = scratch / "starts", scratch / "job.sh"
    script.write_text(f"IFS='\t'; printf '%s\\n' \"$*\" >{shlex.quote(str(path))}\n")
    os.mkfifo(path)
    # Open for writing too, or each job's exit would read as the end of the pipe.
    pipe = os.open(path, os.O_RDWR)
    try:
        yield Recorder(script, pipe)
    finally:
        # A late job would block for ever on a pipe with no reader.
        path.unlink()
        os.close(pipe)
