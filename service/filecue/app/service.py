"""The service's life: start, run until a signal or until one pass is done, drain."""

import asyncio
import resource
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from filecue.actions.kinds import Actions, open_actions
from filecue.actions.protocol import Action
from filecue.app.parts import Parts, reconcile
from filecue.app.reloading import Origin, Reloader
from filecue.app.steward import Steward
from filecue.config.models import Settings
from filecue.config.problems import ConfigError
from filecue.dispatch.dispatcher import Dispatcher
from filecue.operations.preflight import preflight
from filecue.operations.scene import Scene
from filecue.sources import kinds
from filecue.store.store import Store, open_store
from filecue.system import logs, presence
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup
from filecue.triggers.loop import PollLoop

Companion = Callable[["Service"], Coroutine[Any, Any, None]]

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Readiness waits this long for first passes, so that in a small tree "ready" means "watching".
_FIRST_PASS_PATIENCE = 0.5
_DISPOSAL_PATIENCE = 1.0


class Service:
    def __init__(self, settings: Settings, *, once: bool, listen: bool, origin: Origin | None = None) -> None:
        """With an `origin`, it reloads its settings from there."""
        self.metrics = Metrics()
        self.token = ""
        self.scene: Scene | None = None
        self._origin = origin
        self._dispatcher: Dispatcher | None = None
        self._reloader: Reloader | None = None
        self._reload_requests = Wakeup()
        self._parts: Parts | None = None
        self._actions: dict[str, Action] = {}
        self._disposing: set[int] = set()
        self._settings = settings
        self._once = once
        self._listen = listen
        self._clock = Clock()
        self._log = logs.logger()
        self._store: Store | None = None
        # A signal cancels the start, which waits for as long as the state fails.
        self._starting = anyio.CancelScope()
        self._working = False
        self._started = False
        self._finished = False
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()

    @property
    def parts(self) -> Parts:
        assert self._parts
        return self._parts

    async def run(self, companion: Companion | None = None) -> bool:
        """Says whether all went well. Raises ConfigError or StateError, possibly in a group, before anything runs.

        `companion` runs beside the triggers.
        """
        went_well = not self._once
        with self._starting:
            went_well = await self._start_and_work(companion)
        self._log.info("stopped")
        return went_well

    async def _start_and_work(self, companion: Companion | None) -> bool:
        settings, since = self._settings, self._clock.wall()
        spool_folder = presence.work_folder(settings.state)
        _allow_many_descriptors()
        async with AsyncExitStack() as stack:
            for number in _STOP_SIGNALS:
                if number == signal.SIGHUP and self._origin:
                    asyncio.get_running_loop().add_signal_handler(number, self._reload_requests.set)
                # Under nohup, a hang-up stays ignored.
                elif number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
            stack.push_async_callback(kinds.disconnect)
            maker = await stack.enter_async_context(open_actions(spool_folder))
            actions = self._actions = maker.make(settings.jobs)
            selections = await preflight(settings, actions)
            store = self._store = await stack.enter_async_context(
                open_store(settings.state, settings.instance, self._clock)
            )
            about = {"state": settings.state}
            if self._listen:
                from filecue.web.server import serve

                await self._find_token(settings)
                about["listen"] = str(await stack.enter_async_context(serve(settings.listen, self)))
            # With a full disk the commands find no service, and use the state.
            with suppress(OSError):
                stack.enter_context(presence.announced(spool_folder, {"listen": about.get("listen")}))
            self._parts = await stack.enter_async_context(
                reconcile(settings, selections, store, self._clock, self.metrics, since=since, once=self._once)
            )
            self._log.info("started", triggers=len(settings.triggers), **about)
            dispatcher = Dispatcher(
                settings, store, self.parts.routes, actions, spool_folder, self._clock, self.metrics
            )
            return await self._work(store, dispatcher, maker, companion)

    async def _find_token(self, settings: Settings) -> None:
        from filecue.web.auth import ensure_token

        try:
            self.token = await ensure_token(presence.work_folder(settings.state), settings.api_token)
        except OSError as error:
            raise ConfigError([f"api_token: can't keep a new one beside the state: {error.strerror}"]) from None

    def _set_scene(self, store: Store, dispatcher: Dispatcher) -> None:
        self.scene = Scene(
            self._settings, store, self._clock, True, self.parts.loops, self._problems, self._steward.act
        )
        dispatcher.reporter.redact = self.scene.redact

    def _problems(self) -> list[str]:
        unready = self.not_ready()
        refused = self._reloader.problems if self._reloader else []
        return [
            *([unready] if unready and self._started else []),
            *(f"the config was not reloaded: {each}" for each in refused),
        ]

    def not_ready(self) -> str | None:
        if self._stop.is_set():
            return "draining"
        if not (self._store and self._started):
            return "starting"
        return self._store.database.trouble and f"the state can't be written: {self._store.database.trouble}"

    async def refresh_metrics(self) -> None:
        metrics = self.metrics
        by_trigger: dict[str, list[PollLoop]] = {}
        for gauge in (
            metrics.source_up,
            metrics.folders_down,
            metrics.settling,
            metrics.last_pass,
            metrics.destination_up,
        ):
            gauge.clear()
        for name, job in self._settings.jobs.items():
            if self._dispatcher and not (job.command or job.python):
                metrics.destination_up.labels(name).set(name not in self._dispatcher.cut_off)
        for loop in self._parts.loops.values() if self._parts else ():
            by_trigger.setdefault(loop.context.name, []).append(loop)
        for name, loops in by_trigger.items():
            metrics.source_up.labels(name).set(not any(loop.problem for loop in loops))
            metrics.folders_down.labels(name).set(sum(len(loop.unread) for loop in loops))
            metrics.settling.labels(name).set(sum(loop.settling for loop in loops))
            metrics.last_pass.labels(name).set(min(loop.last_pass for loop in loops))
        if self._store:
            metrics.state_up.set(not self._store.database.trouble)
            with anyio.move_on_after(2):
                counts = {(job, state): 0 for job in self._settings.jobs for state in ("waiting", "running", "held")}
                counts |= await self._store.runs.open_counts()
                metrics.open_runs.clear()
                for labels, count in counts.items():
                    metrics.open_runs.labels(*labels).set(count)

    async def _work(self, store: Store, dispatcher: Dispatcher, maker: Actions, companion: Companion | None) -> bool:
        await store.intents.hasten()
        steward = self._steward = Steward(store, self.parts, dispatcher)
        await steward.act()
        await dispatcher.prepare()
        self._set_scene(store, dispatcher)
        self._working, self._dispatcher = True, dispatcher
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(dispatcher.run)
            tasks.start_soon(self._prune, store)
            async with anyio.create_task_group() as watching:
                self._start_new_parts(tasks, watching)
                if self._origin:
                    reload = partial(self._reload, store, dispatcher, maker, tasks, watching)
                    self._reloader = Reloader(self._origin, self._settings, reload, self.metrics)
                    watching.start_soon(self._reloader.run, self._reload_requests)
                watching.start_soon(steward.run)
                watching.start_soon(partial(self._stop_when_done, store, dispatcher) if self._once else self._stand_by)
                if companion:
                    watching.start_soon(companion, self)
                await self._stop.wait()
                watching.cancel_scope.cancel()
            await dispatcher.drain(self._hurry)
            await self._until(lambda: all(each.quiet for each in self.parts.disposers.values()), _DISPOSAL_PATIENCE)
            went_well = not self._once or await self._all_done(store, dispatcher)
            with anyio.move_on_after(_DISPOSAL_PATIENCE):
                await steward.publish(everything=True)
            tasks.cancel_scope.cancel()
        return went_well

    def _start_new_parts(self, tasks: TaskGroup, watching: TaskGroup) -> None:
        for key in self.parts.disposers.keys() - self._disposing:
            self._disposing.add(key)
            tasks.start_soon(self.parts.disposers[key].run)
        for crew in self.parts.crews.values():
            if not crew.started:
                crew.started = True
                watching.start_soon(crew.run)

    async def _reload(
        self,
        store: Store,
        dispatcher: Dispatcher,
        maker: Actions,
        tasks: TaskGroup,
        watching: TaskGroup,
        settings: Settings,
    ) -> None:
        old, since = self._settings.jobs, self._clock.wall()
        fresh = maker.make({name: job for name, job in settings.jobs.items() if job != old.get(name)})
        # A job that no trigger has named so far has never been checked.
        used = {job for trigger in self._settings.triggers.values() for job in (*trigger.job, *trigger.on_missed)}
        unchecked = {name: action for name, action in self._actions.items() if name not in used}
        try:
            selections = await preflight(settings, unchecked | fresh)
            if self._listen:
                await self._find_token(settings)
        except ConfigError:
            await maker.close(fresh.values())
            raise
        dispatcher.let_go([loop.context.key for crew in self.parts.outdated(settings).values() for loop in crew.loops])
        await self._steward.publish()
        await self.parts.reconcile(settings, selections, since)
        await self._steward.act()
        retired = {name: self._actions.pop(name) for name in old if name in fresh or name not in settings.jobs}
        self._settings, self._actions = settings, self._actions | fresh
        await dispatcher.reload(settings, self.parts.routes, fresh)
        self._start_new_parts(tasks, watching)
        self._set_scene(store, dispatcher)

        async def retire(under_way: list["asyncio.Task[None]"]) -> None:
            if under_way:
                await asyncio.wait(under_way)
            await maker.close(retired.values())

        tasks.start_soon(retire, dispatcher.under_way(retired))

    async def _stand_by(self) -> None:
        await self._until(lambda: all(loop.tried for loop in self.parts.loops.values()), _FIRST_PASS_PATIENCE)
        self._started = True

    async def _stop_when_done(self, store: Store, dispatcher: Dispatcher) -> None:
        while True:
            await self._until(self.parts.are_quiet)
            await self._steward.sentinel.look(self.parts.loops, at_once=True)
            if await store.runs.are_idle(list(dispatcher.cut_off), but_reports=True):
                await store.notices.hasten()
            if await store.runs.are_idle(list(dispatcher.cut_off)) and self.parts.are_quiet():
                self._finished = True
                return self._stop.set()
            await asyncio.sleep(0.02)

    async def _all_done(self, store: Store, dispatcher: Dispatcher) -> bool:
        return self._finished and not (
            dispatcher.reporter.failures
            or dispatcher.unreachable
            or any(each.deadlines and each.deadlines.missed for each in self.parts.timekeepers)
            or any(state != "held" for _, state in await store.runs.open_counts())
            or any(disposer.failing for disposer in self.parts.disposers.values())
            or not all(loop.is_whole for loop in self.parts.loops.values())
        )

    async def _prune(self, store: Store) -> None:
        while True:
            history = self._settings.history
            more = await store.runs.prune(history)
            await asyncio.sleep(0.01 if more else min(max(history / 10, 0.5), 600))

    async def _until(self, condition: Callable[[], bool], patience: float | None = None) -> None:
        with anyio.move_on_after(patience):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    def _on_signal(self, number: signal.Signals) -> None:
        """The first signal drains; a second ends the jobs now."""
        self._log.info("stopping", signal=number.name)
        if not self._working:
            self._starting.cancel()
        (self._hurry if self._stop.is_set() else self._stop).set()


def _allow_many_descriptors() -> None:
    """Each running job takes a few, and macOS starts a process with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
