"""Starting, watching and stopping a contender, and reading its CPU time and memory from the kernel."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.report import Unmeasured

# Long enough for a first pass over a million files on a slow disk.
PATIENCE = 600.0
Command = Sequence[str | Path]


def environment() -> dict[str, str]:
    """Ours, without the variables that would change a contender's settings."""
    settings = ("FILECUE_", "WATCHFILES_", "WATCHMAN_")
    return {name: value for name, value in os.environ.items() if not name.startswith(settings)}


class Process:
    def __init__(self, child: subprocess.Popen[bytes], log: Path) -> None:
        self._child, self.pid = child, child.pid
        self._log = log

    def check_alive(self) -> None:
        if self._child.poll() is not None:
            raise self.failure(f"exited with status {self._child.returncode}")

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, what: str) -> Unmeasured:
        last = self.output().strip().rpartition("\n")[2]
        return Unmeasured(f"{what}; its last output: {last[:300]}" if last else what)

    def wait_until(self, done: Callable[[], object], what: str, patience: float = PATIENCE) -> None:
        deadline = time.monotonic() + patience
        while not done():
            self.check_alive()
            if time.monotonic() > deadline:
                raise self.failure(f"waited {patience:.0f} s for {what}")
            time.sleep(0.05)

    def cpu(self) -> float:
        """Seconds of user and system time so far, of all its threads and its children."""
        return self._total(_cpu)

    def peak_memory(self, but: str | None = None) -> float:
        """The most bytes that it has had resident, plus the same for each living child `but` those of this name."""
        return self._total(lambda each: 0 if each.name() == but else _peak_memory(each))

    def wait_for_lull(self) -> None:
        """Return when it has worked and then stopped, or after a few seconds. This costs it nothing."""
        start = before = self.cpu()
        for _ in range(100):
            time.sleep(0.05)
            now = self.cpu()
            if now - start > 0.005 and now - before < 0.001:
                return
            before = now

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        self.check_alive()
        parent = psutil.Process(self._child.pid)
        total = read(parent)
        for child in parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess, OSError):
                total += read(child)
        return total


def _cpu(process: psutil.Process) -> float:
    # The id that clock_getcpuclockid(3) returns. It counts nanoseconds, where /proc counts 10 ms ticks.
    own = time.clock_gettime((~process.pid << 3) | 2)
    times = process.cpu_times()
    return own + float(times.children_user + times.children_system)


def _peak_memory(process: psutil.Process) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


@contextmanager
def running(command: Command, scratch: Path, env: Mapping[str, str] | None = None) -> Iterator[Process]:
    log = scratch / "output.log"
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            cwd=scratch,
            env={**environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Process(child, log)
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def complete(command: Command, *, given: str = "", capture: bool = True, **env: str) -> str:
    """Run a command to its end, and return its output unless that goes to /dev/null."""
    result = subprocess.run(
        command,
        input=given,
        stdout=subprocess.PIPE if capture else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment() | env,
        text=True,
    )
    if result.returncode:
        last = result.stderr.strip().rpartition("\n")[2]
        raise Unmeasured(f"exited with status {result.returncode}: {last}")
    return result.stdout or ""
