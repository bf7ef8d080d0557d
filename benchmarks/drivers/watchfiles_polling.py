"""Poll a tree with watchfiles, and run a command for each changed `*.csv`.

Arguments: ROOT DELAY_SECONDS READY_FILE COMMAND...
It imports nothing of the benchmarks, so that the memory measured is watchfiles' own.
"""

import subprocess
import sys

import watchfiles


def main(root: str, delay: str, ready: str, *command: str) -> None:
    batches = watchfiles.watch(
        root,
        watch_filter=lambda _, path: path.endswith(".csv"),
        force_polling=True,
        poll_delay_ms=round(float(delay) * 1000),
        # The first yield tells that the first pass is done, so it must come even with no change.
        rust_timeout=500,
        yield_on_timeout=True,
    )
    next(batches)
    open(ready, "x").close()
    for changes in batches:
        for _, path in changes:
            subprocess.run([*command, path], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
