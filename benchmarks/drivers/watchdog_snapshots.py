"""Make passes as watchdog's polling observer does: a snapshot, and its diff with the one before.

Arguments: ROOT PASSES
Prints the number of files seen, then the CPU seconds of each pass after the first.
"""

import sys
import time

from watchdog.utils.dirsnapshot import DirectorySnapshot, DirectorySnapshotDiff


def main(root: str, passes: str) -> None:
    previous = DirectorySnapshot(root)
    print(sum(not previous.isdir(path) for path in previous.paths))
    for _ in range(int(passes)):
        start = time.process_time()
        snapshot = DirectorySnapshot(root)
        DirectorySnapshotDiff(previous, snapshot)
        previous = snapshot
        print(time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
