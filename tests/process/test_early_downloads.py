"""What a trigger has read before there is a run: which of it counts as the only copy, and when it goes."""

import os
import time

from filecue.rules.values import Version
from filecue.sources.protocol import Meter
from filecue.sources.transfer.download import Download
from filecue.sources.transfer.early import EarlyDownloads
from filecue.sources.transfer.routine import transfer

OLD, NEW = Version(4, 1, 0), Version(4, 2, 0)


def after_a_start(folder):
    return EarlyDownloads(str(folder), 1, "sftp://host/in")


async def read(early, version, *, stays):
    """Read a version of the file `a`, whose original is or isn't seen again afterwards."""

    async def blocks(offset):
        yield b"data"

    async def fill(target):
        await transfer(blocks, target)
        if stays:
            await target.note_that_original_stayed()

    async with early.fetched("a", version, None, Meter(), fill):
        pass


async def test_file_that_was_seen_to_stay_is_no_only_copy_after_a_power_cut(tmp_path, mounts):
    disk = mounts.image(tmp_path / "downloads")
    await read(after_a_start(disk.point), OLD, stays=True)
    disk.cut_power()
    assert await after_a_start(disk.point).only_copies() == {}


async def test_version_that_was_not_seen_again_was_replaced_if_the_next_one_stays(tmp_path):
    await read(after_a_start(tmp_path), OLD, stays=False)
    early = after_a_start(tmp_path)
    await read(early, NEW, stays=True)
    assert await early.only_copies() == await after_a_start(tmp_path).only_copies() == {}
    assert len(list(tmp_path.glob("*/*.data"))) == 1


async def test_only_copy_that_the_next_one_has_hidden_shows_again_when_that_has_its_run(tmp_path):
    await read(after_a_start(tmp_path), OLD, stays=False)
    early = after_a_start(tmp_path)
    await read(early, NEW, stays=False)
    assert await early.only_copies() == {"a": NEW}
    await early.hand_over("a", NEW, Download.named(f"{tmp_path}/run", "a"))
    assert await early.only_copies() == {"a": OLD}


async def test_unwanted_download_is_swept_although_the_clock_has_been_set_back(tmp_path):
    early = after_a_start(tmp_path)
    await read(early, OLD, stays=True)
    next_year = time.time() + 365 * 86400
    for path in tmp_path.glob("*/*"):
        os.utime(path, (next_year, next_year))
    await early.sweep(3600)
    assert not any(tmp_path.iterdir())
