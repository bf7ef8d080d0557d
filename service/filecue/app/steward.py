"""The service's side of operators' commands: acting on their rows, and leaving its status for them to read."""

import asyncio

from filecue.app.parts import Parts
from filecue.app.sentinel import Sentinel
from filecue.dispatch.dispatcher import Dispatcher
from filecue.store.store import Store
from filecue.system import logs

# For commands from a process that can't call the API.
_LOOK_SECONDS = 1.0


class Steward:
    def __init__(self, store: Store, parts: Parts, dispatcher: Dispatcher) -> None:
        self._store = store
        self._parts = parts
        self._dispatcher = dispatcher
        self.sentinel = Sentinel(store)
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if await self._store.commands.any_pending():
                await self.act()
            await self.publish()
            await self.sentinel.look(self._parts.loops)

    async def act(self) -> None:
        """Also before any trigger starts, and before those that a reload has built."""
        async with self._lock:
            accepted = await self._store.sources.accepted()
            news = await self._store.commands.take()
            crews = self._parts.crews
            for name, crew in crews.items():
                crew.set_mode(news.modes.get(name))
            self._dispatcher.pause(
                {
                    loop.context.key
                    for name, crew in crews.items()
                    if news.modes.get(name) == "paused"
                    for loop in crew.loops
                }
            )
            for key in accepted & self._parts.loops.keys():
                self._parts.loops[key].accept()
            for verb, name in news.verbs:
                logs.logger(trigger=name).info("trigger_steered", action=verb)
                for loop in crews[name].loops if name in crews else ():
                    if verb == "start":
                        await loop.arm()
                    elif verb == "scan":
                        loop.request_pass("an operator has asked", even_if_closed=True)
            self._dispatcher.cancel(news.cancelling)

    async def publish(self, *, everything: bool = False) -> None:
        loops, changed = self._parts.loops, self._parts.shared.changed
        statuses = {key: loops[key].status() for key in (loops.keys() if everything else changed & loops.keys())}
        changed.clear()
        if statuses:
            await self._store.sources.publish(statuses)
