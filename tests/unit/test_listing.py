"""Each way to list a local folder gives what `os.stat` does, and calls that wait are overlapped."""

import os
import threading
import time

import pytest

from filecue.rules import names
from filecue.rules.selection import Selection, Spec
from filecue.sources.local import listing, syscalls, tree
from filecue.sources.local.overlap import Helpers
from filecue.sources.local.source import LocalSource
from filecue.sources.protocol import walk
from filecue.system.mounts import Mount


@pytest.fixture(params=["packed", "portable", "overlapped"])
def source(request, tmp_path, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(syscalls, "LINUX", False)
    if request.param == "overlapped":
        monkeypatch.setattr(tree, "mount_of", lambda _: Mount("/", "nfs"))
    return LocalSource.unwatched(str(tmp_path), Selection(Spec(["*.csv"], depth=None)))


async def listings(source, detail="versions"):
    await source.survey()
    return [each async for some in walk(source, detail) for each in some]


def versions(found):
    pages = [(each.folder, page) for each in found for page in each.pages]
    return {names.join(folder, name): each for folder, page in pages for name, each in page.entries().items()}


def truth(root):
    statuses = {str(path.relative_to(root)): path.stat() for path in root.rglob("*.csv")}
    return {path: (each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in statuses.items()}


async def test_versions_are_those_of_stat(source, tmp_path):
    for folder, count in (("few", 3), ("some", 40), ("some/many", 1100)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "other.txt").write_text("left out")
        for number in range(count):
            (tmp_path / folder / f"é{number}.csv").write_text("x" * (number % 7))
    os.utime(tmp_path / "some/é1.csv", ns=(0, -1_500_000_001))
    os.truncate(tmp_path / "some/é2.csv", 5 * 1024**3)
    (tmp_path / "some/link.csv").symlink_to("é3.csv")

    expected = truth(tmp_path)
    assert versions(await listings(source)) == expected
    assert sum(each.size for each in await listings(source, "names")) == len(expected)
    assert sum(each.used for each in await listings(source, "sizes")) == sum(size for size, _, _ in expected.values())


async def test_huge_folder_shows_a_change_in_one_shard_and_a_read_in_none(source, tmp_path, monkeypatch):
    monkeypatch.setattr(names, "PAGE", 100)
    for number in range(1100):
        (tmp_path / f"{number}.csv").write_text("x")
    (first,) = await listings(source)
    (tmp_path / "7.csv").read_text()
    (second,) = await listings(source)
    assert second.pages is first.pages

    os.utime(tmp_path / "7.csv", ns=(0, 1))
    (third,) = await listings(source)
    changed = [new.shard for old, new in zip(first.pages, third.pages, strict=True) if old.digest != new.digest]
    assert changed == [names.shard_of(b"7.csv")]
    assert versions([third]) == truth(tmp_path)


async def test_huge_folder_is_listed_rightly_wherever_it_first_differs(source, tmp_path, monkeypatch):
    monkeypatch.setattr(names, "PAGE", 10)
    monkeypatch.setattr(listing, "_CHUNK", 16)
    for number in range(96):
        (tmp_path / f"{number}.csv").touch()
    before, expected = await listings(source), truth(tmp_path)
    for place in (-1, 40, 0):
        for change in (lambda path: path.write_text("x"), os.unlink, lambda path: path.with_suffix(".2.csv").touch()):
            change(tmp_path / os.listdir(tmp_path)[place])
            assert versions(await listings(source)) == truth(tmp_path)
    for name in os.listdir(tmp_path)[-40:]:
        (tmp_path / name).unlink()
    assert versions(await listings(source)) == truth(tmp_path)
    assert versions(before) == expected


def test_calls_that_wait_overlap_and_keep_their_order():
    together = threading.Barrier(8, timeout=30)

    def call(number):
        time.sleep(0.002)
        if 4 <= number < 12:
            together.wait()
        return -number

    assert Helpers().map(call, range(40)) == [-number for number in range(40)]


def test_no_call_is_under_way_once_one_has_failed():
    under_way = set()

    def call(number):
        under_way.add(number)
        time.sleep(0.002 if number <= 5 else 0.05)
        under_way.remove(number)
        if number == 5:
            raise OSError("broken")

    with pytest.raises(OSError, match="broken"):
        Helpers().map(call, range(40))
    assert not under_way


def test_stopping_early_gives_the_first_results_with_no_gap():
    done = []
    results = Helpers().map(
        lambda each: time.sleep(0.002) or done.append(each) or each, range(500), lambda: len(done) > 30
    )
    assert results == sorted(done) == list(range(len(done)))
    assert 30 < len(done) < 500
