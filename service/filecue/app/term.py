"""The service's work with one store: from its start to its drain, or to the loss of a replica's lease."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import anyio
from anyio.abc import TaskGroup

from filecue.actions.kinds import Actions
from filecue.actions.protocol import Action
from filecue.app.once import Once
from filecue.app.parts import Parts
from filecue.app.reloading import Origin, Reloader
from filecue.app.revocable import RevocableWork
from filecue.app.steward import Steward
from filecue.config.models import Settings
from filecue.dispatch.dispatcher import Dispatcher
from filecue.handover.disposer import Disposer
from filecue.operations import secrets
from filecue.operations.preflight import preflight
from filecue.operations.scene import Scene
from filecue.rules.selection import Selection
from filecue.store.database import StateError
from filecue.store.store import Store
from filecue.system import boundaries, presence
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup

if TYPE_CHECKING:
    from filecue.store.postgresql.replica import Replica

# Readiness waits this long for first passes, so that in a small tree "ready" means "watching".
_FIRST_PASS_PATIENCE = 0.5
_DISPOSAL_PATIENCE = 1.0

Companion = Callable[[Parts], Coroutine[Any, Any, None]]


class Host(Protocol):
    """What outlasts a term."""

    settings: Settings
    clock: Clock
    metrics: Metrics
    origin: Origin | None
    reload_requests: Wakeup
    stop: asyncio.Event
    hurry: asyncio.Event
    scene: Scene | None

    def not_ready(self) -> str | None: ...

    def find_token(self, settings: Settings) -> Awaitable[None]: ...


class Term:
    def __init__(
        self,
        host: Host,
        store: Store,
        replica: "Replica | None",
        parts: Parts,
        maker: Actions,
        actions: dict[str, Action],
    ) -> None:
        self._host = host
        self.store = store
        self.parts = parts
        self._maker = maker
        self._actions = actions
        self._folder = presence.work_folder(host.settings.state)
        self.dispatcher = Dispatcher(
            host.settings, store, parts.routes, maker, actions, self._folder, host.clock, host.metrics
        )
        self._steward = Steward(store, parts, self.dispatcher)
        self._once = Once(store, parts, self.dispatcher, self._steward) if parts.shared.once else None
        self._replica = replica
        self._source_work = RevocableWork()
        self._sharing = None
        if replica:
            from filecue.app.sharing import Sharing

            self._sharing = Sharing(
                store, replica, parts, self.dispatcher, self._steward, self._source_work, self._folder
            )
        self._rebuilding = self._sharing.lock if self._sharing else asyncio.Lock()
        self._reloader: Reloader | None = None
        # It has begun to claim runs; its first passes have been tried.
        self.is_working = self.is_started = False

    async def work(self, companion: Companion | None, cut_off: list[Disposer]) -> bool:
        """Until the host stops. Says whether all went well. `cut_off` were in mid-step when a lease was lost."""
        try:
            await boundaries.keep_trying(self._host.metrics, "start", self._prepare)
            self.is_working = True
            return await self._run_tasks(companion, cut_off)
        finally:
            if self._replica:
                self._replica.on_sources_lost = None
            if self._host.stop.is_set():
                await self._leave_attempts()

    async def _prepare(self) -> None:
        secrets.take_up(self._host.settings, self._folder)
        self._set_scene()
        if self._sharing:
            await self._sharing.offer()
            await self._sharing.balance(lambda: None)
        await self.store.intents.hasten()
        await self._steward.act()
        await self.dispatcher.prepare()

    async def _leave_attempts(self) -> None:
        """Record that the attempts which are left to the next service were not cut off by a crash."""
        with anyio.move_on_after(_DISPOSAL_PATIENCE, shield=True), suppress(StateError):
            await boundaries.keep_trying(self._host.metrics, "stop", self.store.runs.leave_attempts)

    def _start(self, group: TaskGroup, name: str, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Start a background task, which is started again if an unexpected error ends it."""
        group.start_soon(boundaries.keep_trying, self._host.metrics, name, partial(work, *arguments))

    async def _run_tasks(self, companion: Companion | None, cut_off: list[Disposer]) -> bool:
        host, store, dispatcher, sharing = self._host, self.store, self.dispatcher, self._sharing
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(dispatcher.run)
            self._start(tasks, "pruning", self._prune)
            for disposer in cut_off:
                self._start(tasks, "giving back", disposer.give_back, store)
            if self._replica:
                self._replica.on_sources_lost = partial(self._begin_without_sources, tasks, cut_off)
            async with anyio.create_task_group() as watching:
                start_parts = partial(self._start_new_parts, tasks, watching)
                start_parts()
                if sharing:
                    tasks.start_soon(sharing.run, start_parts)
                if host.origin:
                    reload = partial(self._reload, tasks, start_parts)
                    self._reloader = Reloader(host.origin, host.settings, reload, host.metrics)
                    self._start(watching, "reload", self._reloader.run, host.reload_requests)
                watching.start_soon(self._follow_late_trees, start_parts)
                self._start(watching, "commands", self._keep_stewarding)
                if self._once:
                    self._start(watching, "once", self._once.stop_when_done, host.stop)
                else:
                    self._start(watching, "start", self._stand_by)
                if companion:
                    self._start(watching, "progress", companion, self.parts)
                await host.stop.wait()
                watching.cancel_scope.cancel()
            went_well = await self._drain(tasks)
            tasks.cancel_scope.cancel()
        return went_well

    async def _keep_stewarding(self) -> None:
        while True:
            await self._source_work.wrap(self._steward.run)()

    async def _begin_without_sources(self, tasks: TaskGroup, cut_off: list[Disposer]) -> None:
        """Go on as a replica that has just joined, but with the attempts that are under way."""
        assert self._sharing
        disposers = await boundaries.keep_trying(self._host.metrics, "balance", self._sharing.drop_sources)
        cut_off += disposers
        if tasks.cancel_scope.cancel_called:
            return
        for disposer in disposers:
            self._start(tasks, "giving back", disposer.give_back, self.store)
        self._start(tasks, "balance", self._sharing.ask_for_sources)

    async def _drain(self, tasks: TaskGroup) -> bool:
        if self._sharing:
            self._start(tasks, "stop", self._sharing.withdraw)
        await self.dispatcher.drain(self._host.hurry)
        await _until(lambda: all(each.quiet for each in self.parts.disposers.values()), _DISPOSAL_PATIENCE)
        metrics = self._host.metrics
        with anyio.move_on_after(_DISPOSAL_PATIENCE):
            await boundaries.keep_trying(metrics, "stop", partial(self._steward.publish, everything=True))
        try:
            return not self._once or await self._once.went_well()
        except Exception as error:
            boundaries.contain(metrics, "task", error, task="stop")
            return False

    def _set_scene(self) -> None:
        host, output = self._host, self._sharing.output_of if self._sharing else None
        host.scene = Scene(
            host.settings,
            self.store,
            host.clock,
            running=True,
            folder=self._folder,
            loops=self.parts.loops,
            problems=self._problems,
            act=self._steward.act,
            output_elsewhere=output,
        )

    def jobs_cut_off(self) -> list[str]:
        """The jobs whose destinations or clusters can't be reached."""
        return [
            name for name, action in self._actions.items() if name in self.dispatcher.cut_off or action.is_cut_off()
        ]

    def _problems(self) -> list[str]:
        unready = self._host.not_ready()
        refused = self._reloader.problems if self._reloader else []
        suspect = self.dispatcher.isolation.blocks_claims
        return [
            *([unready] if unready and self.is_started else []),
            *(f'job "{job}" can\'t reach its destination, so its runs wait' for job in self.jobs_cut_off()),
            *(
                [f"the service crashed during run {suspect.id}, so others wait while it is tried alone"]
                if suspect
                else []
            ),
            *(f"the config was not reloaded: {each}" for each in refused),
        ]

    def _start_new_parts(self, tasks: TaskGroup, watching: TaskGroup) -> None:
        for disposer in self.parts.disposers.values():
            if not disposer.started:
                disposer.started = True
                dispose = partial(boundaries.keep_trying, self._host.metrics, "disposal", disposer.run)
                tasks.start_soon(self._source_work.wrap(dispose))
        for crew in self.parts.crews.values():
            if not (crew.started or watching.cancel_scope.cancel_called):
                crew.started = True
                watching.start_soon(crew.run, self._host.metrics)

    async def _reload(self, tasks: TaskGroup, start_parts: Callable[[], None], settings: Settings) -> None:
        host, dispatcher, maker = self._host, self.dispatcher, self._maker
        old, since = host.settings.jobs, host.clock.wall()
        fresh = maker.make({name: job for name, job in settings.jobs.items() if job != old.get(name)})
        # A job that nothing has used so far has never been checked.
        used = host.settings.used_jobs
        unchecked = {name: action for name, action in self._actions.items() if name not in used}
        try:
            selections = await preflight(settings, unchecked | fresh)
            await host.find_token(settings)
        except Exception:
            await maker.close(fresh.values())
            raise
        secrets.take_up(settings, self._folder)
        async with self._rebuilding:
            retired = {name: self._actions[name] for name in old if name in fresh or name not in settings.jobs}
            go_back = partial(self._rebuild, host.settings, self._selections(), since, dict(self._actions))
            try:
                await self._rebuild(settings, selections, since, fresh)
            except Exception as error:
                if not boundaries.is_escalation(error):
                    await boundaries.keep_trying(host.metrics, "reload", go_back)
                    start_parts()
                    self._start(tasks, "reload", self._retire, fresh, dispatcher.under_way(fresh))
                raise
            start_parts()
        self._set_scene()
        self._start(tasks, "reload", self._retire, retired, dispatcher.under_way(retired))

    async def _retire(self, actions: Mapping[str, Action], under_way: list["asyncio.Task[None]"]) -> None:
        if under_way:
            await asyncio.wait(under_way)
        await self._maker.close(actions.values())

    def _selections(self) -> dict[tuple[str, str], Selection]:
        return {(each.name, each.path): each.selection for each in self.parts.charges.values()}

    async def _follow_late_trees(self, start_parts: Callable[[], None]) -> None:
        parts, metrics = self.parts, self._host.metrics
        while True:
            await parts.must_rebuild.wait()
            async with self._rebuilding:
                displaced, charges = set(parts.displaced), parts.charges
                if times := [charges[key].since for key in displaced & charges.keys()]:
                    rebuild = partial(self._rebuild, self._host.settings, self._selections(), min(times), {})
                    await boundaries.keep_trying(metrics, "reload", rebuild)
                    start_parts()
            if self._sharing:
                await boundaries.keep_trying(metrics, "balance", partial(self._sharing.balance, start_parts))
            self._steward.sentinel.forget()
            parts.displaced -= displaced

    async def _rebuild(
        self,
        settings: Settings,
        selections: Mapping[tuple[str, str], Selection],
        since: float,
        fresh: dict[str, Action],
    ) -> None:
        self.dispatcher.let_go(self.parts.outdated(settings))
        await self._steward.publish()
        await self.parts.reconcile(settings, selections, since)
        await self._steward.act()
        self._actions = {name: action for name, action in self._actions.items() if name in settings.jobs} | fresh
        self._host.settings = settings
        await self.dispatcher.reload(settings, self.parts.routes, fresh)
        if self._sharing:
            await self._sharing.offer()

    async def _stand_by(self) -> None:
        await _until(lambda: all(loop.tried for loop in self.parts.loops.values()), _FIRST_PASS_PATIENCE)
        self.is_started = True

    async def _prune(self) -> None:
        while True:
            history = self._host.settings.history
            more = await self.store.pruning.prune(history)
            await asyncio.sleep(0.01 if more else min(max(history / 10, 0.5), 600))


async def _until(condition: Callable[[], bool], patience: float) -> None:
    with anyio.move_on_after(patience):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
