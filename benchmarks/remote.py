"""The time of one pass over 50,000 unchanged files in 50 folders, on OpenSSH and on MinIO, both on loopback.

- filecue's figure is its own count of the time in a full pass, after the first. It compares each file's size
  and time with what it knows, and its connection is already open.
- `rclone lsf -R` prints each file's path, size and time, which on S3 is the server's, as a listing gives it.
  It compares nothing. The time that it takes to list an empty folder, which is its start and login, is taken off.

Each figure is the mean of two passes, and on SFTP the median of three interleaved rounds. The server shares the
machine's cores. MinIO is the one that .ci/install-cluster installs; under emulation it sets the pace of both.
"""

import getpass
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import peers
from benchmarks.processes import complete
from benchmarks.recorder import recording
from benchmarks.report import TIME, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Workspace
from tests.support import remotes

FILES = 50_000
FOLDERS = 50
PASSES = 2
PEER = "rclone lsf"


def run(workspace: Workspace) -> Iterator[Row]:
    files = FILES // 20 if workspace.quick else FILES
    paths = [f"tree/{number % FOLDERS:03}/order-{number:07}.csv" for number in range(files)]
    for name, serve, rounds in (("SFTP", _sftp, 3), ("S3", _s3, 1)):
        work = f"Time for a pass, {files:,} files on {name}"
        with workspace.scratch() as home, ExitStack() as stack:
            try:
                server, top, variables = serve(home, paths)
            except Unmeasured as reason:
                yield Row(work, TIME, reason, PEER, reason, Target(1))
                continue
            stack.callback(server.stop)
            contenders = {"filecue": partial(_filecue, server, files), PEER: partial(_rclone, top, variables, files)}
            row = interleave(workspace, work, contenders, 1 if workspace.quick else rounds).row(
                work, TIME, PEER, Target(1)
            )
        yield row


def _sftp(home: Path, paths: list[str]) -> tuple[Any, str, dict[str, str]]:
    server = remotes.Sshd(home, remotes.find_sshd() or peers.program("sshd", "openssh-server"))
    for folder in {"empty", *(path.rpartition("/")[0] for path in paths)}:
        server.make_folder(folder)
    for path in paths:
        (server.root / path).touch()
    server.start()
    return server, f":sftp:{server.root}", rclone_login(server, server.port)


def rclone_login(server: remotes.Sshd, port: int) -> dict[str, str]:
    """Return the variables with which rclone logs in to this server."""
    options = {"host": "127.0.0.1", "port": port, "user": getpass.getuser(), "key_file": server.key_file}
    return _variables("sftp", options | {"disable_hashcheck": "true"})


def _s3(home: Path, paths: list[str]) -> tuple[Any, str, dict[str, str]]:
    if not (program := remotes.find_minio()):
        raise Unmeasured("MinIO is not installed; run .ci/install-cluster")
    server = remotes.Minio(home, program)
    try:
        server.start()
        server.put_many(paths)
    except BaseException:
        server.stop()
        raise
    variables = _variables("s3", server.keys["s3"] | {"provider": "Minio"})
    # Some versions of rclone can't start with a CA bundle, and none is needed here.
    return server, f":s3:{server.bucket}", variables | {"AWS_CA_BUNDLE": ""}


def _variables(backend: str, options: dict[str, Any]) -> dict[str, str]:
    return {f"RCLONE_{backend}_{name}".upper(): str(value) for name, value in options.items()}


def _filecue(server: Any, files: int, scratch: Path) -> Samples:
    login = {f"{table}.{key}": str(value) for table, keys in server.keys.items() for key, value in keys.items()}
    trigger = login | {"path": server.url("tree"), "poll": "1s", "existing": "ignore", "recursive": True}
    with recording(scratch) as recorder, filecue(scratch, scratch, recorder, **trigger) as service:
        spent = service.seconds_per_pass(PASSES)
        if not service.metric("filecue_source_up"):
            raise service.process.failure("lost its source")
        recorder.verify([])
        if service.first_pass()["files"] != files:
            raise Unmeasured(f"did not see {files:,} files")
    return {TIME: [spent]}


def _rclone(top: str, variables: dict[str, str], files: int, scratch: Path) -> Samples:
    command = [peers.program("rclone", "rclone"), "lsf", "-R", "--files-only", "--format=pst", "--use-server-modtime"]

    def timed(folder: str, expected: int) -> float:
        start = time.monotonic()
        lines = complete([*command, f"--config={scratch}/none", f"{top}/{folder}"], given="", capture=True, **variables)
        spent = time.monotonic() - start
        if (seen := lines.count("\n")) != expected:
            raise Unmeasured(f"saw {seen:,} of {expected:,} files")
        return spent

    start_up = min(timed("empty", 0) for _ in range(PASSES))
    return {TIME: [mean(timed("tree", files) for _ in range(PASSES)) - start_up]}
