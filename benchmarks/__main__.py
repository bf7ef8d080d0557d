"""Run filecue beside its peers and print the figures, ratios and targets.

Exits 1 if a target is missed or could not be measured. Needs Linux and an otherwise idle machine.
Works in a temporary folder under TMPDIR (default /var/tmp), which must be on a disk; a full run makes
2.6 million empty files there and removes them.
"""

import argparse
import os
import signal
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    api,
    backlog,
    burst,
    conditions,
    dashboard,
    full_pass,
    functions,
    growth,
    handover,
    idle,
    kubernetes,
    latency,
    loaded,
    machine,
    memory,
    probe,
    remote,
    replicas,
    report,
    restart,
    scale,
    sets,
    slow_mount,
    transfers,
    webhooks,
)
from benchmarks.workspace import Workspace

BENCHMARKS = {
    "pass": full_pass.run,
    "memory": memory.run,
    "slow-mount": slow_mount.run,
    "restart": restart.run,
    "growth": growth.run,
    "probe": probe.run,
    "latency": latency.run,
    "loaded": loaded.run,
    "burst": burst.run,
    "handover": handover.run,
    "python": functions.run,
    "backlog": backlog.run,
    "conditions": conditions.run,
    "sets": sets.run,
    "idle": idle.run,
    "closed": idle.run_closed,
    "api": api.run,
    "dashboard": dashboard.run,
    "kubernetes": kubernetes.run,
    "webhooks": webhooks.run,
    "remote": remote.run,
    "transfers": transfers.run,
    "bad-links": transfers.run_bad_links,
    "replicas": replicas.run,
    "scale": scale.run,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmarks themselves")
    parser.add_argument(
        "--mount-files",
        type=int,
        default=slow_mount.FILES,
        metavar="N",
        help="slow-mount's files; default: %(default)s",
    )
    options = parser.parse_args()
    if options.mount_files < 1000:
        parser.error("--mount-files must be at least 1000")
    benchmarks = BENCHMARKS | {"slow-mount": partial(slow_mount.run, files=options.mount_files)}
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f'no benchmark "{name}"; choose from {", ".join(BENCHMARKS)}')
    if sys.platform != "linux":
        parser.error("the benchmarks read Linux's process accounting; run them on Linux")

    # /tmp is often in memory, where a durable commit costs nothing.
    parent = Path(os.environ.get("TMPDIR") or "/var/tmp").resolve()
    if not (parent.is_dir() and os.access(parent, os.W_OK)) or machine.file_system(parent) == "tmpfs":
        parser.error(f"{parent} is not a writable folder on a disk; set TMPDIR to one")

    # Unwind as for Ctrl-C, so that the watchers are stopped and the trees removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="filecue-bench-", dir=parent) as root:
        workspace = Workspace(Path(root), quick=options.quick)
        steal = machine.Steal()
        rows = [row for name in options.names or benchmarks for row in benchmarks[name](workspace)]
        print(report.render(rows), "", machine.describe(parent), steal.describe(), sep="\n", flush=True)
        if options.quick:
            print("\nThe targets are set for the full sizes; --quick says nothing about them.", flush=True)
    return 1 if any(row.fails for row in rows) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
