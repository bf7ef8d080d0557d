"""Downloads, from the start of `run --once` or of `rclone copy` until the end of that process.

filecue hashes each file, writes it to disk durably, and runs `true` on it. rclone does none of these, and has as many
transfers as filecue has `concurrency`. SFTP is OpenSSH, and S3 is the tests' own server; both share the cores.
A far or bad link is the tests' relay. Memory is the service's peak (VmHWM), read as its job starts.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.processes import complete
from benchmarks.recorder import recording
from benchmarks.remote import rclone_login
from benchmarks.report import MEMORY, TIME, Quantity, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import serving
from benchmarks.workspace import Workspace
from tests.support import remotes
from tests.support.odd_s3 import OddS3, Zeros
from tests.support.relay import Relay
from tests.support.service import toml

PEER = "rclone copy"
CONCURRENCY = 8
BYTES = Quantity(" MB", 1e-6)
_PATIENCE = 600


def run(workspace: Workspace) -> Iterator[Row]:
    scale = 20 if workspace.quick else 1
    huge = 5 * 10**9 // scale
    with workspace.scratch() as home, _sshd(home) as sshd, OddS3() as store:
        for count, size, delay in ((1, 10**9 // scale, 0.0), (1, 10**8 // scale, 0.025), (500 // scale, 10**4, 0.025)):
            folder = f"{count}x{size}"
            remotes.fill(sshd, folder, {f"{number}.csv": os.urandom(size) for number in range(count)})
            work = f"Time to download {count:,} of {size:,} bytes from SFTP, {2000 * delay:.0f} ms away"
            with Relay(sshd.port, delay=delay) as relay:
                port = relay.port if delay else sshd.port
                contenders = {
                    "filecue": partial(_once, _place(sshd, folder, port), count),
                    PEER: partial(_rclone, sshd, folder, port, count),
                }
                row = interleave(workspace, work, contenders, 1 if workspace.quick else 3).row(work, TIME, PEER)
            yield row

        sshd.put("huge/a.csv", b"")
        os.truncate(sshd.root / "huge/a.csv", huge)
        store.put("huge/a.csv", Zeros(huge))
        for name, server in (("SFTP", sshd), ("S3", store)):
            work = f"Peak memory, a file of {huge / 1e9:g} GB from {name}"
            contenders = {"filecue": partial(_memory, _place(server, "huge", server.port))}
            yield interleave(workspace, work, contenders, 1).row(work, MEMORY, None, Target(150e6))


def run_bad_links(workspace: Workspace) -> Iterator[Row]:
    scale = 10 if workspace.quick else 1
    with workspace.scratch() as home, _sshd(home) as sshd, OddS3() as store:
        for name, server in (("SFTP", sshd), ("S3", store)):
            small = {f"{number}.csv": os.urandom(150_000 // scale) for number in range(40)}
            remotes.fill(server, "slow", small)
            work = f"Time for 40 files of 150 kB from {name}, at 100 kB/s with concurrency 32"
            measure = partial(_over_link, server, "slow", small, 32, {"rate": 100_000})
            line_time = sum(map(len, small.values())) / 100_000
            ours = interleave(workspace, work, {"filecue": measure}, 1).row(work, TIME, None).ours
            yield Row(work, TIME, ours, "the line", line_time, Target(1.25))

            mixed = {"0.csv": os.urandom(30_000_000 // scale), **{f"{number}.csv": b"1" for number in range(1, 6)}}
            remotes.fill(server, "cut", mixed)
            work = f"Bytes fetched for 30 MB from {name}, at 1 MB/s with a cut every 8 s"
            measure = partial(_over_link, server, "cut", mixed, 1, {"rate": 1_000_000, "cut_every": 8})
            ours = interleave(workspace, work, {"filecue": measure}, 1).row(work, BYTES, None).ours
            yield Row(work, BYTES, ours, "the files", sum(map(len, mixed.values())), Target(1.25))


@contextmanager
def _sshd(home: Path) -> Iterator[remotes.Sshd]:
    server = remotes.Sshd(home, remotes.find_sshd() or peers.program("sshd", "openssh-server"))
    server.start()
    try:
        yield server
    finally:
        server.stop()


def _place(server: Any, folder: str, port: int) -> dict[str, Any]:
    """Return a trigger's keys for this folder, which is reached at this port."""
    keys = {"path": server.url(folder), "order": "name", "download_to": "downloads", **server.keys}
    if server.kind == "sftp":
        return keys | {"path": keys["path"].replace(f":{server.port}/", f":{port}/", 1)}
    return keys | {"s3": server.keys["s3"] | {"endpoint": f"http://127.0.0.1:{port}"}}


def _once(place: dict[str, Any], count: int, scratch: Path) -> Samples:
    job = {"command": ["true"], "concurrency": CONCURRENCY}
    config = scratch / "filecue.toml"
    trigger = place | {"job": "j", "settle": 0}
    config.write_text(f"triggers.t = {toml(trigger)}\njobs.j = {toml(job)}\n")
    start = time.monotonic()
    complete([sys.executable, "-m", "filecue", "run", "--once", "--config", config])
    spent = time.monotonic() - start
    listing = [sys.executable, "-m", "filecue", "runs", "--outcome=succeeded", "--limit=500", "--json"]
    if (done := len(json.loads(complete([*listing, "--config", config]))["runs"])) != count:
        raise Unmeasured(f"ran {done:,} of {count:,} files")
    return {TIME: [spent]}


def _rclone(server: remotes.Sshd, folder: str, port: int, count: int, scratch: Path) -> Samples:
    command = [peers.program("rclone", "rclone"), "copy", f"--config={scratch}/none", f"--transfers={CONCURRENCY}"]
    start = time.monotonic()
    complete([*command, f":sftp:{server.root}/{folder}", scratch / "copies"], **rclone_login(server, port))
    spent = time.monotonic() - start
    if (done := len(os.listdir(scratch / "copies"))) != count:
        raise Unmeasured(f"copied {done:,} of {count:,} files")
    return {TIME: [spent]}


def _memory(place: dict[str, Any], scratch: Path) -> Samples:
    with recording(scratch) as recorder, serving(scratch, {"t": place}, recorder) as service:
        recorder.wait_for("a.csv", service.process, _PATIENCE)
        return {MEMORY: [service.process.peak_memory()]}


def _over_link(
    server: Any, folder: str, files: dict[str, bytes], concurrency: int, link: dict[str, int], scratch: Path
) -> Samples:
    with ExitStack() as stack:
        relay = stack.enter_context(Relay(server.port, **link))
        recorder = stack.enter_context(recording(scratch))
        start = time.monotonic()
        service = stack.enter_context(
            serving(scratch, {"t": _place(server, folder, relay.port)}, recorder, concurrency)
        )
        service.process.wait_until(
            lambda: service.metric("filecue_runs_total", outcome="succeeded") == len(files), "all runs", _PATIENCE
        )
        spent = time.monotonic() - start
        recorder.verify(list(files))
        return {TIME: [spent], BYTES: [relay.downloaded]}
