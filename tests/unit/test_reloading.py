import asyncio
import gc
import weakref

from filecue.app.reloading import Origin, Reloader
from filecue.config.load import load
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup
from tests.support.stepped import Service


class Part:
    """Like a trigger's loop, it is held by its own callbacks."""

    def __init__(self):
        self.itself = self


async def test_a_reload_frees_the_old_parts_that_it_replaces(tmp_path):
    config = tmp_path / "filecue.toml"
    config.write_text('jobs.j.command = "true"\ntriggers.t = { path = "in", job = "j" }\n')
    parts, applied, requests, origin = [Part()], asyncio.Event(), Wakeup(), Origin(str(config))
    old = weakref.ref(parts[0])
    # It has lived long enough to be in the oldest generation.
    gc.collect()

    async def apply(_):
        parts[0] = Part()
        applied.set()

    reloading = asyncio.create_task(Reloader(origin, origin.load(), apply, Metrics()).run(requests))
    requests.set()
    await applied.wait()
    reloading.cancel()
    assert old() is None


async def test_a_trigger_that_a_reload_leaves_alone_does_not_hold_the_old_config(tmp_path):
    def config(*names):
        triggers = {name: {"path": name, "job": "j"} for name in names}
        return load(None, {}, {"triggers": triggers, "jobs": {"j": {"command": "true"}}}, str(tmp_path))

    async def reload(settings):
        selections = {
            (name, path): trigger.selection(path, (), (), 0)
            for name, trigger in settings.triggers.items()
            for path in trigger.path
        }
        await service.parts.reconcile(settings, selections, 0)
        return weakref.ref(settings)

    service = Service(config("t"), Clock(), None)
    await service.start()
    old = await reload(config("t", "u"))
    await reload(config("t", "u", "v"))
    gc.collect()
    is_freed = old() is None
    await service.crash()
    assert is_freed
