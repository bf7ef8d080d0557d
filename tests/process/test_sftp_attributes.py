"""Listing and looking on SFTP servers that leave attributes out, contradict themselves, or hide what is missing."""

import os

import pytest

from filecue.rules.values import Version
from filecue.sources.remote.backend import Denied
from tests.support.backends import backend_of
from tests.support.odd_sftp import OddSftp

MTIME = 1_700_000_017
WHOLE = Version(3, MTIME * 10**9, 0)


@pytest.fixture
def server(tmp_path):
    with OddSftp(tmp_path) as server:
        server.put("in/a", "abc")
        server.put("in/sub/b", "")
        os.utime(server.root / "in/a", (MTIME, MTIME))
        (server.root / "in/link").symlink_to("sub")
        yield server


@pytest.mark.parametrize(
    ("oddities", "version"),
    [
        ("no_mode", WHOLE),
        ("no_type_in_mode no_long_names", WHOLE),
        ("bare_listing", WHOLE),
        ("bare_listing no_long_names no_mode no_stat", WHOLE),
        ("bare_stat", WHOLE),
        ("coarse_listing", WHOLE),
        ("later_flags bare_status login_script_prints", WHOLE),
        ("no_lstat", WHOLE),
        ("no_lstat no_stat", WHOLE),
        ("denies_stat", WHOLE),
        ("no_stat_of_folders", WHOLE),
        ("lists_paths", WHOLE),
        ("failure_for_missing", WHOLE),
        ("denied_for_missing", WHOLE),
        ("no_end_of_listing duplicate_names", WHOLE),
        ("repeats_listing", WHOLE),
        ("no_size", Version.stated(None, WHOLE.mtime)),
        ("no_mtime", Version.stated(3, 0)),
        ("zero_mtime", Version.stated(3, 0)),
        ("no_size no_mtime no_mode no_long_names", Version.stated(None, 0)),
    ],
)
async def test_listing_and_look_agree_and_open_no_file(server, oddities, version):
    server.oddities.update(oddities.split())
    folder = f"{server.root}/in"
    async with backend_of(server) as backend:
        await backend.confirm(folder)
        for _ in range(2):
            assert await backend.version(f"{folder}/a") == version
            assert await backend.list_folder(folder) == ({"a": version}, {"sub"})
        assert [await backend.version(f"{folder}/{name}") for name in ("sub", "none", "none/below")] == [None] * 3
        assert await backend.list_folder(f"{folder}/none") is None
    assert not server.opened


async def test_listing_that_agrees_is_soon_trusted(server):
    async with backend_of(server) as backend:
        for _ in range(3):
            await backend.list_folder(f"{server.root}/in")
    assert server.requests["lstat"] == 1


@pytest.mark.parametrize("refused", [["in/a"], ["in/a", "in", "in/.filecue-absent"]], ids=["file", "folder"])
async def test_refusal_is_not_taken_for_absence(server, refused):
    async with backend_of(server) as backend:
        server.remove("in/a")
        server.mishap = lambda request, path: "fail" if request == "lstat" and path in refused else None
        with pytest.raises(Denied):
            await backend.version(f"{server.root}/in/a")


@pytest.mark.parametrize(
    ("oddities", "phrases"),
    [
        ("", ["states sizes and times", "tells file systems apart"]),
        ("no_size no_statvfs failure_for_missing", ["states no sizes", "confirms each absence", "doesn't tell file"]),
        ("coarse_listing no_lstat", ["states sizes and times", "know LSTAT", "asked about in each pass", "tells file"]),
    ],
)
async def test_abilities_are_found_without_changing_or_opening_anything(server, oddities, phrases):
    server.oddities.update(oddities.split())
    async with backend_of(server) as backend:
        *found, last = await backend.abilities(f"{server.root}/in")
    assert len(found) == len(phrases)
    assert all(phrase in each for phrase, each in zip(phrases, found, strict=True)), found
    assert "first use" in last
    assert server.requests.keys() <= {"opendir", "readdir", "close", "lstat", "stat", "statvfs", "unknown"}


async def test_folder_that_only_a_listing_shows_exists(server):
    server.oddities.add("no_stat_of_folders")
    async with backend_of(server) as backend:
        await backend.confirm(f"{server.root}/in")
        assert [await backend.exists(f"{server.root}/in/{name}") for name in ("sub", "none")] == [True, False]
