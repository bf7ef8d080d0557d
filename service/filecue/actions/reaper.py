"""The process that outlives a replica just long enough to end its jobs, which other replicas will start again."""

import asyncio
import os
import shutil
import sys

from filecue.actions import spools
from filecue.actions.groups import KILL_AFTER
from filecue.actions.orphans import Orphan


class _OwnOrphan(Orphan):
    def _leaders(self) -> list[int]:
        """Only the lock counts: by now the run's id may be that of another replica's attempt on this machine."""
        return []


async def end_attempts(folder: str, grace: float) -> None:
    orphans = [_OwnOrphan(folder, run_id, 0) for run_id in spools.run_ids(folder)]
    # Also for those that have ended: that gives up their locks. Each finds its files in its first step.
    waits = {asyncio.ensure_future(orphan.wait()): orphan for orphan in orphans}
    await asyncio.sleep(0)
    for force, patience in ((False, grace), (True, 1.0)):
        if left := [wait for wait in waits if not wait.done()]:
            for wait in left:
                waits[wait].cancel(force=force)
            await asyncio.wait(left, timeout=patience)
    for wait in waits:
        wait.cancel()


async def clear_away(folder: str) -> None:
    await end_attempts(folder, KILL_AFTER)
    shutil.rmtree(folder, ignore_errors=True)


def main(channel: str, folder: str) -> None:
    os.read(int(channel), 1)
    asyncio.run(clear_away(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
