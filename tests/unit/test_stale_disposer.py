"""A disposer that wakes after another has done its work, when a file just like the first has come."""

import asyncio
import copy
import os
from contextlib import asynccontextmanager

import pytest

from filecue.config.load import load
from filecue.rules.runs import Result
from filecue.system.clock import Clock
from tests.support.folders import contents, put
from tests.support.stepped import Service


class Fenced(Exception):
    pass


class Job:
    async def start(self, context):
        return Result("succeeded")


@asynccontextmanager
async def serving(home, **keys):
    (home / "in").mkdir()
    trigger = {"path": str(home / "in"), "job": "j", "settle": 0, "detect": "poll"} | keys
    settings = {"state": str(home / "db"), "triggers": {"t": trigger}, "jobs": {"j": {"command": "true"}}}
    service = Service(load(None, {}, settings), Clock(), Job())
    await service.start()
    try:
        yield service
    finally:
        await service.crash()


async def deliver(service, inbox, name):
    put(inbox, {name: "same"})
    os.utime(inbox / name, (1000, 1000))
    for _ in range(3):
        await service.step(full_pass=True)


async def finish_intents(service):
    while not await service.disposer.step():
        pass


async def freeze(service, monkeypatch):
    """A second disposer reads the intents that are due, and stops. Returns what wakes it, with its writes refused."""
    stale, frozen, woken = copy.copy(service.disposer), asyncio.Event(), asyncio.Event()
    move = stale._move

    async def late(*arguments):
        frozen.set()
        await woken.wait()
        return await move(*arguments)

    async def refuse(*_):
        raise Fenced

    async def wake():
        monkeypatch.setattr(service.store.intents, "advance", refuse)
        woken.set()
        with pytest.raises(Fenced):
            await step
        await stale.give_back(service.store)

    stale._move, stale.unrecorded = late, []
    step = asyncio.create_task(stale.step())
    await frozen.wait()
    return wake


async def test_like_folder_that_it_has_taken_goes_back(tmp_path, monkeypatch):
    async with serving(tmp_path, unit="folder", patterns="end", on_success="delete") as service:
        await deliver(service, tmp_path / "in", "run/end")
        await service.run_one()
        wake = await freeze(service, monkeypatch)
        await finish_intents(service)
        assert contents(tmp_path / "in") == {}
        await deliver(service, tmp_path / "in", "run/end")
        await wake()
        assert contents(tmp_path / "in") == {"run/end": "same"}


async def test_file_that_it_has_taken_for_an_open_intent_is_left_to_the_owner(tmp_path, monkeypatch):
    async with serving(tmp_path, on_success={"move": str(tmp_path / "done")}) as service:
        await deliver(service, tmp_path / "in", "a")
        await service.run_one()
        await (await freeze(service, monkeypatch))()
        assert not (tmp_path / "in/a").exists()
        monkeypatch.undo()
        await finish_intents(service)
        assert (contents(tmp_path / "in"), contents(tmp_path / "done")) == ({}, {"a": "same"})


async def test_control_file_is_not_deleted_in_place_of_the_kept_one(tmp_path, monkeypatch):
    async with serving(tmp_path, type="control", working_folder=str(tmp_path / "work")) as service:
        await deliver(service, tmp_path / "in", "go")
        await finish_intents(service)
        await service.run_one()
        await finish_intents(service)
        await deliver(service, tmp_path / "in", "go")
        wake = await freeze(service, monkeypatch)
        await finish_intents(service)
        await wake()
        assert (contents(tmp_path / "in"), contents(tmp_path / "work")) == ({}, {"go": "same"})
