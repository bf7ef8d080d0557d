"""Disposal on SFTP servers that refuse renames or give new times, step by step and with a cut at each request."""

import os
import shutil
import time
from contextlib import asynccontextmanager
from itertools import count

import pytest

from filecue.rules.intents import Intent
from filecue.rules.runs import RunFile
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint
from filecue.sources.protocol import Progress, Unreachable
from filecue.sources.remote.sftp import backend as sftp
from filecue.sources.remote.source import RemoteSource
from tests.support.backends import backend_of
from tests.support.odd_sftp import OddSftp

CHANGES = {"open", "write", "close", "rename", "remove", "mkdir", "rmdir"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    # The test server gives a new time at each rename, without waiting for the clock.
    monkeypatch.setattr(sftp, "_NEXT_SECOND", 0)
    with OddSftp(tmp_path) as server:
        yield server


class Disposal:
    """Takes the steps of one intent and records them, as the service would."""

    def __init__(self, source, intent):
        self.source, self.intent = source, intent

    async def step(self):
        try:
            (progress,) = await self.source.dispose([self.intent], ())
        except Unreachable as error:
            progress = Progress("failed", str(error))
        if progress.state == "taken":
            self.intent = self.intent._replace(taken=True, destination=progress.destination, reason=None)
        elif progress.put_back:
            self.intent = self.intent._replace(taken=False, destination=None, reason=progress.reason)
        elif "connection" not in progress.reason:
            self.intent = self.intent._replace(reason=progress.reason)
        return progress

    async def finish(self):
        for _ in range(6):
            progress = await self.step()
            if progress.state not in ("taken", "failed"):
                break
        return progress


@asynccontextmanager
async def disposal(server, folder="in", kind="move", name="a", **more):
    async with backend_of(server) as backend:
        source = RemoteSource(server.url(folder), Selection(Spec()), backend)
        (sight,) = await source.look([name])
        file = RunFile(name, "created", Fingerprint(sight.version, sight.sha256), "folder" if "/" in name else None)
        target = server.url(f"{folder}/done") if kind == "move" else None
        yield Disposal(source, Intent(1, file, "1", "run", kind, target, time.time(), **more))


def cut_after(server, point):
    """Lose the answer to the nth request that changes something. Return a list that tells whether that has happened."""
    numbers, cuts = count(1), []

    def mishap(request, path):
        if request in CHANGES and next(numbers) == point:
            cuts.append(request)
            return "cut after"
        return None

    server.mishap = mishap
    return cuts


@pytest.mark.parametrize(
    ("oddities", "name", "more", "left"),
    [
        ("rename_touches", "a", {}, {"done/a": "old"}),
        ("no_rename", "a", {}, {"done/a": "old"}),
        ("no_rename", "a", {"kind": "delete"}, {}),
        ("folders_are_file_systems", "a", {}, {"done/a": "old"}),
        ("folders_are_file_systems", "a", {"lingers": True}, {"done/a": "old", ".filecue-1.kept": "old"}),
        ("folders_are_file_systems rename_touches", "a/", {}, {"done/a/b": "old"}),
    ],
)
async def test_disposal_that_is_cut_at_any_request_ends_with_one_whole_file(server, oddities, name, more, left):
    server.oddities.update(oddities.split())
    for point in count(1):
        folder = f"in{point}"
        server.put(f"{folder}/{name.replace('/', '/b')}", "old")
        async with disposal(server, folder, name=name, **more) as move:
            cuts = cut_after(server, point)
            progress = await move.finish()
        server.mishap = lambda request, path: None
        assert server.contents(folder) == left, (point, cuts, progress)
        assert progress.state == "done" or (progress.state, left) == ("gone", {})
        assert bool(progress.kept) == ("lingers" in more)
        if not cuts:
            break
    assert point > 2


@pytest.mark.parametrize("oddities", ["no_rename", "folders_are_file_systems"])
@pytest.mark.parametrize(
    ("obstacle", "reason"), [("spoils_uploads", "doesn't hold the bytes"), ("no_upload", "refuses to write")]
)
async def test_file_without_a_whole_copy_keeps_its_name_until_the_target_takes_it(server, oddities, obstacle, reason):
    server.oddities.update([oddities, obstacle])
    server.put("in/a", "old")
    async with disposal(server) as move:
        for _ in range(2):
            progress = await move.finish()
            assert (progress.state, reason in progress.reason) == ("blocked", True), progress
            assert server.contents("in") == {"a": "old"}
        # The second try has left it in its place all along.
        assert not progress.put_back
        server.oddities.remove(obstacle)
        assert (await move.finish()).state == "done"
    assert server.contents("in") == {"done/a": "old"}


async def test_bare_failure_gets_its_usual_causes(server):
    server.oddities.update(["folders_are_file_systems", "no_upload"])
    server.put("in/a", "old")
    async with disposal(server) as move:
        assert "on another file system" in (await move.finish()).reason
        server.oddities.remove("folders_are_file_systems")
        assert (await move.finish()).state == "done"
    assert server.contents("in") == {"done/a": "old"}


async def test_copy_keeps_the_permissions_and_time_of_its_original(server):
    server.oddities.add("no_rename")
    server.put("in/a", "old")
    (server.root / "in/a").chmod(0o600)
    os.utime(server.root / "in/a", (1e9, 1e9))
    async with disposal(server) as move:
        await move.finish()
    found = (server.root / "in/done/a").stat()
    assert (found.st_mode & 0o777, found.st_mtime) == (0o600, 1e9)


async def test_delivery_of_the_same_size_just_before_the_rename_is_put_back(server):
    server.put("in/a", "old")
    os.utime(server.root / "in/a", (1e9, 1e9))

    def deliver(request, path):
        if (request, path) == ("rename", "in/a"):
            server.put("in/a", "new")

    async with disposal(server, kind="delete") as move:
        server.mishap = deliver
        assert (await move.finish()).state == "unsure"
    assert server.contents("in") == {"a": "new"}


async def test_delivery_during_the_copy_is_not_deleted(server):
    server.oddities.add("no_rename")
    server.put("in/a", "old")
    async with disposal(server) as move:
        server.mishap = lambda request, path: server.put("in/a", "newer") if request == "setstat" else None
        assert (await move.finish()).state == "changed"
    assert server.contents("in") == {"a": "newer"}


async def test_copy_spares_a_file_that_took_its_destination(server):
    server.oddities.add("no_rename")
    server.put("in/a", "old")
    async with disposal(server) as move:
        await move.step()
        server.put("in/done/a", "ol")
        await move.finish()
    assert (server.contents("in")["done/a"], sorted(server.contents("in").values())) == ("ol", ["ol", "old"])


@pytest.mark.parametrize("kind", ["move", "delete"])
async def test_disposal_of_a_file_that_a_mailbox_has_removed_ends(server, kind):
    server.put("in/a", "old")
    async with disposal(server, kind=kind) as move:
        server.remove("in/a")
        assert (await move.step()).state == "gone"
    assert list((server.root / "in").iterdir()) == []


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2], ids=["new time", "same time"])
async def test_rename_that_copies_and_may_not_delete_doubles_nothing(server, copy):
    def copy_and_refuse(request, path):
        if (request, path) == ("rename", "in/a"):
            copy(server.root / "in/a", server.root / "in/.filecue-1")
        return "fail" if request in ("rename", "remove") else None

    server.put("in/a", "old")
    os.utime(server.root / "in/a", (1e9, 1e9))
    async with disposal(server) as move:
        server.mishap = copy_and_refuse
        assert (await move.finish()).state == "failed"
        assert server.contents("in") == {"a": "old", ".filecue-1": "old"}
        server.mishap = lambda request, path: None
        assert (await move.finish()).state == "done"
    assert server.contents("in") == {"done/a": "old"}


@pytest.mark.parametrize(("content", "is_spare"), [("old", True), ("new", False)])
async def test_copy_that_a_rename_left_before_a_restart_is_known_by_its_content(server, content, is_spare):
    server.put("in/a", "old")
    os.utime(server.root / "in/a", (1e9, 1e9))
    server.put("in/.filecue-1", content)
    async with backend_of(server) as backend:
        path = f"{server.root}/in/a"
        assert await backend.is_spare(f"{server.root}/in/.filecue-1", path, await backend.version(path)) == is_spare
