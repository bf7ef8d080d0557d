import asyncio
import gc
import weakref

from filecue.app.reloading import Origin, Reloader
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup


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
