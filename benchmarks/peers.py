"""How each peer is found and started. The watchers all run the recorder's job for `*.csv`."""

import json
import resource
import shlex
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.processes import PATIENCE, Process, complete, running
from benchmarks.recorder import Recorder
from benchmarks.report import Unmeasured
from benchmarks.workspace import Tree

DRIVERS = Path(__file__).parent / "drivers"


def program(name: str, debian_package: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise Unmeasured(f"not installed; run `sudo apt-get install {debian_package}`")
    return path


def python_with(module: str, requirement: str) -> str:
    if find_spec(module) is None:
        raise Unmeasured(f"not installed; run `pip install {shlex.quote(requirement)}`")
    return sys.executable


def find_pass(tree: Tree) -> tuple[float, float]:
    """The time and the CPU time that GNU find takes to print each file's size, mtime and ctime, in the C locale."""
    command = [program("find", "findutils"), str(tree.root), "-name", "*.csv", "-printf", r"%s %T@ %C@\n"]
    # The names alone, which costs little.
    if (seen := complete(command[:4]).count("\n")) != tree.files:
        raise Unmeasured(f"saw {seen:,} of {tree}")
    start, cpu = time.monotonic(), _children_cpu()
    complete(command, capture=False, LC_ALL="C")
    return time.monotonic() - start, _children_cpu() - cpu


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Watchman:
    process: Process
    address: Path
    root: Path

    def ask(self, command: str, *arguments: object) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(PATIENCE)
                connection.connect(str(self.address))
                connection.sendall(json.dumps([command, str(self.root), *arguments]).encode() + b"\n")
                with connection.makefile("rb") as answers:
                    answer = json.loads(answers.readline())
        except (OSError, ValueError) as error:
            raise self.process.failure(f"did not answer {command}: {error}") from error
        if "error" in answer:
            raise Unmeasured(f"refused {command}: {answer['error']}")
        return answer

    def count(self, *expression: str) -> int:
        """How many files match, once the crawl is done."""
        query = {"expression": expression, "fields": ["name"], "sync_timeout": int(PATIENCE * 1000)}
        return len(self.ask("query", query)["files"])

    def listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as connection:
            return connection.connect_ex(str(self.address)) == 0


@contextmanager
def watchman(scratch: Path, root: Path, **config: object) -> Iterator[Watchman]:
    """A private server that watches the root. It shares no socket, state or config with the user's."""
    address, settings = scratch / "socket", scratch / "watchman.json"
    settings.write_text(json.dumps(config))
    command = [
        program("watchman", "watchman"),
        "--foreground",
        "--no-save-state",
        f"--sockname={address}",
        f"--logfile={scratch / 'output.log'}",
        f"--pidfile={scratch / 'watchman.pid'}",
        f"--statefile={scratch / 'watchman.state'}",
    ]
    with running(command, scratch, {"WATCHMAN_CONFIG_FILE": str(settings)}) as process:
        server = Watchman(process, address, root)
        process.wait_until(server.listening, "its socket", patience=30)
        server.ask("watch")
        yield server


@contextmanager
def watchman_trigger(scratch: Path, folder: Path, recorder: Recorder, **config: object) -> Iterator[Process]:
    with watchman(scratch, folder, **config) as server:
        trigger = {"expression": ["suffix", "csv"], "command": recorder.command, "append_files": True}
        server.ask("trigger", {"name": "record", **trigger})
        yield server.process


@contextmanager
def watchmedo(scratch: Path, folder: Path, recorder: Recorder) -> Iterator[Process]:
    # It always starts a shell, so that shell reads the job itself: one process a file, as for the others.
    job = f'set -- "${{watch_src_path}}"; . {shlex.quote(str(recorder.script))}'
    command = [python_with("watchdog", "watchdog[watchmedo]"), "-m", "watchdog.watchmedo", "shell-command"]
    options = ["--patterns=**/*.csv", "--ignore-directories", f"--command={job}"]
    with running([*command, *options, folder], scratch) as process:
        yield process


@contextmanager
def direvent(scratch: Path, folder: Path, recorder: Recorder) -> Iterator[Process]:
    config = scratch / "direvent.conf"
    job = f"{shlex.join(recorder.command)} $file"
    config.write_text(f'watcher {{ path "{folder}"; file "*.csv"; event create; command "{job}"; }}\n')
    with running([program("direvent", "direvent"), "--foreground", "--facility=0", config], scratch) as process:
        yield process


@contextmanager
def watchfiles_polling(scratch: Path, tree: Tree, recorder: Recorder, delay: float) -> Iterator[Process]:
    """watchfiles with `delay` seconds between passes, once its first pass is done."""
    python = python_with("watchfiles", "watchfiles")
    ready = scratch / "ready"
    driver = DRIVERS / "watchfiles_polling.py"
    with running([python, driver, tree.root, str(delay), ready, *recorder.command], scratch) as process:
        process.wait_until(ready.exists, "the first pass")
        yield process


def next_pass(watcher: Process, tree: Tree, recorder: Recorder) -> None:
    """Wait until a polling peer, which has no counter of passes, next comes to the tree's marker."""
    tree.touch()
    recorder.wait_for(tree.marker.name, watcher)
