"""From a config and the store to the loops, disposers and routes that serve it."""

from collections.abc import AsyncIterator, Callable, Mapping, Set
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import islice

from filecue.app.charges import Basis, Charge, declared
from filecue.app.crew import Crew
from filecue.app.declaring import declare
from filecue.app.loops import LoopMaker
from filecue.config.models import Settings
from filecue.handover.disposer import Disposer
from filecue.handover.route import Route
from filecue.rules.selection import Selection
from filecue.sources.local.watching import Notifications
from filecue.store import settling
from filecue.store.replicas import Offered
from filecue.store.sources import Record
from filecue.store.store import Store
from filecue.system import presence
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup
from filecue.triggers.loop import PollLoop, Shared
from filecue.triggers.timekeeper import Timekeeper

# Thousands at once would keep the event loop from renewing the lease.
_TAKEN_AT_ONCE = 100


class Parts:
    def __init__(self, store: Store, clock: Clock, shared: Shared, maker: LoopMaker) -> None:
        self._store = store
        self._clock = clock
        self.shared = shared
        self._maker = maker
        # By the source's key: all that the config has, and the way to each for its runs.
        self.charges: dict[int, Charge] = {}
        self.routes: dict[int, Route] = {}
        # Those that this service watches, which on SQLite is all. Crews are by their unit.
        self.crews: dict[tuple[int, ...], Crew] = {}
        self.loops: dict[int, PollLoop] = {}
        self.disposers: dict[int, Disposer] = {}
        # The disposers hold this list.
        self._all_routes: list[Route] = []
        self._is_first = True
        # The sources that have made way for a tree which came late, until their triggers have been rebuilt.
        self.displaced: set[int] = set()
        self.must_rebuild = Wakeup()
        # The sources that a `reconcile` has begun to rebuild. If an unexpected error ends it, the next builds them.
        self._half_built: set[int] = set()
        store.listeners.displaced = self._displace

    @property
    def timekeepers(self) -> list[Timekeeper]:
        return [crew.timekeeper for crew in self.crews.values() if crew.timekeeper]

    def are_quiet(self) -> bool:
        return not self.displaced and all(
            each.quiet for parts in (self.timekeepers, self.loops.values(), self.disposers.values()) for each in parts
        )

    def _displace(self, key: int) -> None:
        if key in self.charges:
            self.displaced.add(key)
            self.must_rebuild.set()

    def outdated(self, settings: Settings) -> set[int]:
        """The sources that this config changes or removes, and those that are watched with a displaced one."""
        return {
            key
            for key, charge in self.charges.items()
            if charge.is_outdated_by(settings) or not self.displaced.isdisjoint(charge.unit) or key in self._half_built
        }

    def offers(self) -> dict[int, Offered]:
        return {key: charge.offered() for key, charge in self.charges.items()}

    async def reconcile(
        self, settings: Settings, selections: Mapping[tuple[str, str], Selection], since: float
    ) -> None:
        """For the start and each reload. `since` is the wall time from which a new trigger's files are arrivals."""
        going_on = self.charges.keys() - self.outdated(settings)
        self._half_built = self.charges.keys() - going_on
        await self._stop_crews(self._half_built)
        records = await declare(settings, self._store, since, None if self._is_first else going_on)
        self._is_first = False
        charges, fresh = {}, {}
        for (name, path), record in records.items():
            trigger, key = settings.triggers[name], record.key
            unit = tuple(records[name, each].key for each in trigger.path) if trigger.keeps_time else (key,)
            # Another source of its unit may have been displaced just now.
            if key in going_on and self.charges[key].unit == unit:
                charges[key] = self.charges[key]
            else:
                charges[key] = Charge(name, path, Basis.of(settings, name), selections[name, path], since, unit)
                fresh[key] = record
        await self._stop_crews(going_on - charges.keys())
        self.charges = charges
        self._half_built = set(fresh)
        if self._store.database.is_shared:
            routes = self.routes | {key: charges[key].unwatched(record) for key, record in fresh.items()}
            self.routes = {key: routes[key] for key in charges}
            self._list_routes()
        else:
            await self._watch(fresh)
            self.routes = {key: loop.context for key, loop in self.loops.items()}
        self._half_built = set()

    async def take_up(self, held: Set[int]) -> bool:
        """For a replica: begin to watch some more of these. False if there are no more."""
        units = (each.unit for key, each in self.charges.items() if key in held and each.unit not in self.crews)
        whole = islice((unit for unit in units if held >= set(unit)), _TAKEN_AT_ONCE)
        charges = {key: self.charges[key] for unit in whole for key in unit}
        if charges:
            sources = {key: (each.name, each.path, declared(each.trigger), each.since) for key, each in charges.items()}
            await self._watch(await self._store.sources.take_up(sources))
        return bool(charges)

    def wind_down(self, sources: Set[int], when_ready: Callable[[], None]) -> None:
        for key in sources & self.disposers.keys():
            self.disposers[key].wind_down(when_ready)
        if self.ready_to_go(sources):
            when_ready()

    def ready_to_go(self, sources: Set[int]) -> set[int]:
        """Those of which no file is being moved, in whole units."""
        busy = {key for key in sources & self.disposers.keys() if not self.disposers[key].ended}
        return set(sources) - busy - {key for unit in self.crews if not busy.isdisjoint(unit) for key in unit}

    async def give_up(self, sources: Set[int]) -> None:
        await self._stop_crews(sources)
        for key in sources & self.disposers.keys():
            self.disposers.pop(key).close()
        self._list_routes()

    async def _stop_crews(self, sources: Set[int]) -> None:
        for unit in [unit for unit in self.crews if not sources.isdisjoint(unit)]:
            if unit not in self.crews:
                # A reload and the loss of a lease may stop crews at the same time.
                continue
            try:
                await self.crews.pop(unit).stop()
            finally:
                for key in unit:
                    del self.loops[key]

    async def _watch(self, records: Mapping[int, Record]) -> None:
        """Make the crews of these sources. After an unexpected error none has one, so that it can be done again."""
        crews: dict[tuple[int, ...], Crew] = {}
        made: dict[int, PollLoop] = {}
        try:
            for unit in dict.fromkeys(self.charges[key].unit for key in records):
                for key in unit:
                    made[key] = await self._maker.make(self.charges[key], records[key])
                    made[key].recall(records[key].status)
                loops = [made[key] for key in unit]
                keeps_time = loops[0].context.trigger.keeps_time
                crews[unit] = Crew(loops, Timekeeper(loops, self.shared) if keeps_time else None)
            await self._store.timetable.forget([key for key in records if not self.charges[key].trigger.keeps_time])
        except BaseException:
            for loop in made.values():
                loop.close()
            raise
        self.crews.update(crews)
        self.loops.update(made)
        self._list_routes()
        # That of a source that has been removed stays, to finish after the runs that were under way.
        for key in records:
            route = self.loops[key].context
            if key in self.disposers:
                self.disposers[key].serve(route)
            else:
                self.disposers[key] = Disposer(route, self._all_routes, self._store, self._clock, self.shared.metrics)

    def _list_routes(self) -> None:
        self._all_routes[:] = [
            self.loops[key].context if key in self.loops else self.routes[key] for key in self.charges
        ]


@asynccontextmanager
async def open_parts(
    settings: Settings,
    selections: Mapping[tuple[str, str], Selection],
    store: Store,
    clock: Clock,
    metrics: Metrics,
    *,
    since: float,
    once: bool,
) -> AsyncIterator[Parts]:
    folder = presence.work_folder(settings.state)
    with closing(Notifications()) as notifications, settling.scratch(folder) as scratch:
        shared = Shared(metrics, once)
        maker = LoopMaker(store, clock, shared, notifications, partial(settling.Settling, scratch), folder)
        parts = Parts(store, clock, shared, maker)
        await parts.reconcile(settings, selections, since)
        yield parts
