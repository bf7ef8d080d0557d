"""The files of a download on disk, and how they are laid out for a job."""

import asyncio
import hashlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from filecue.handover.downloads import lending
from filecue.handover.downloads.kept import KeptDownloads
from filecue.handover.downloads.sweeping import DownloadSweeper
from filecue.rules.runs import Run, RunFile
from filecue.rules.values import Fingerprint, Version
from filecue.sources.protocol import Unreadable
from filecue.sources.transfer.download import RECORD, Download, Record

VERSION = Version(1, 0, 0)


async def lay_out(folder, *paths, dated=0):
    """Return the local files of a run whose downloads hold their own paths."""
    kept = KeptDownloads(str(folder), "first")
    for path in paths:
        download = kept.download_of(path)
        download.begin(Record(path, VERSION))
        download.write(path.encode(), 0)
        download.secure(Record(path, VERSION, len(path), hashlib.sha256(path.encode()).hexdigest()))
    files = tuple(RunFile(path, "created", Fingerprint(VERSION, None), dated=dated) for path in paths)
    run = Run(1, "run", 1, 1, "j", 1, 0, False, None, None, None, False, (), {}, files)
    given = await lending.lay_out(kept, run, kept.parts(files), has_room=True)
    return [Path(file.root, file.present) for file in given.files]


async def test_name_that_leads_out_is_refused(tmp_path):
    with pytest.raises(Unreadable, match="lead out"):
        await lay_out(tmp_path / "copies", "../../escaped")
    assert not (tmp_path / "escaped").exists()


async def test_batch_keeps_the_same_name_from_two_dated_folders_apart(tmp_path):
    copies = await lay_out(tmp_path, "01/a", "02/a", dated=3)
    assert [copy.read_text() for copy in copies] == ["01/a", "02/a"]


async def test_sweep_that_was_held_up_for_a_minute_is_followed_by_the_next_within_half_a_minute(monkeypatch):
    pauses = []

    async def stop_at_the_pause(seconds):
        pauses.append(seconds)
        raise TimeoutError

    monkeypatch.setattr(asyncio, "sleep", stop_at_the_pause)
    clock = SimpleNamespace(monotonic=iter([0, 60]).__next__)
    with pytest.raises(TimeoutError):
        await DownloadSweeper(None, clock).keep_sweeping(list, float)
    assert pauses[0] <= 30


def test_record_that_a_crash_has_cut_anywhere_reads_as_the_one_before_and_can_be_added_to(tmp_path):
    download = Download.named(str(tmp_path), "caf\udce9\n")
    first, second, third = (Record("caf\udce9\n", VERSION, size) for size in range(3))
    download.begin(first)
    path = Path(download.stem + RECORD)
    start = path.stat().st_size
    download.note(second)
    whole = path.read_bytes()
    for end in range(start, len(whole)):
        path.write_bytes(whole[:end] + bytes(len(whole) - end))
        assert download.record() == first
        download.note(third)
        assert download.record() == third
