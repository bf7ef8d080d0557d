"""The process's life: its signals, its hold on the state and its port, and one term of work after another."""

import asyncio
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from filecue.actions.kinds import open_actions
from filecue.app import gauges, holding
from filecue.app.parts import open_parts
from filecue.app.reloading import Origin
from filecue.app.term import Companion, Term
from filecue.config.models import Settings
from filecue.config.problems import ConfigError
from filecue.handover.disposer import Disposer
from filecue.operations.preflight import log_warnings, preflight
from filecue.operations.scene import Scene
from filecue.rules import delays, states
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.store.database import Lost, OlderReplicas
from filecue.store.store import Store
from filecue.system import boundaries, logs, presence
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup

if TYPE_CHECKING:
    from filecue.store.postgresql.replica import Replica

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# A wrapper such as `timeout` sends its signal to the process, and again to its group.
_ECHO_SECONDS = 0.5
_UPGRADE_LOOK_SECONDS = 1.0


class Service:
    def __init__(self, settings: Settings, *, once: bool, listen: bool, origin: Origin | None = None) -> None:
        """With an `origin`, it reloads its settings from there."""
        self.settings = settings
        self.origin = origin
        self.clock = Clock()
        self.metrics = Metrics()
        # Nobody knows this one, so nobody is let in before the real one has been found.
        self.token = settings.api_token or secrets.token_urlsafe(32)
        self.scene: Scene | None = None
        self.reload_requests = Wakeup()
        self.stop, self.hurry = asyncio.Event(), asyncio.Event()
        self._echoes_until: dict[signal.Signals, float] = {}
        self._once = once
        self._listen = listen
        self._log = logs.logger()
        self._folder = presence.work_folder(settings.state)
        self._about: dict[str, str] = {}
        self._shared_token: str | None = None
        self._term: Term | None = None
        self._awaits_upgrade = False
        self._cut_off: list[Disposer] = []
        # The owner token of the latest term, and those whose loss of the lease has yet to be told from a crash.
        self._owner = ""
        self._lost_owners: list[str] = []
        # A signal cancels the start, which waits for as long as the state fails.
        self._starting = anyio.CancelScope()

    async def run(self, companion: Companion | None = None) -> bool:
        """Says whether all went well. Raises ConfigError or StateError, possibly in a group, before anything runs.

        `companion` runs beside the triggers.
        """
        went_well = not self._once
        self._handle_signals()
        asyncio.get_running_loop().set_exception_handler(self._on_stray_error)
        with self._starting:
            async with AsyncExitStack() as lifelong:
                lifelong.push_async_callback(kinds.disconnect)
                while not self.stop.is_set():
                    try:
                        went_well = await self._serve_a_term(lifelong, companion)
                    except* Lost:
                        self._log.error("lease_lost", reason="other replicas have taken over; this one joins anew")
                        self._lost_owners.append(self._owner)
                        # The loss may have cut a reload short.
                        self.reload_requests.set()
        self._log.info("stopped")
        return went_well

    async def _serve_a_term(self, lifelong: AsyncExitStack, companion: Companion | None) -> bool:
        settings, since, is_first = self.settings, self.clock.wall(), not self._about
        async with AsyncExitStack() as stack:
            maker = await stack.enter_async_context(open_actions(settings.state))
            actions = maker.make(settings.jobs)
            selections = await (preflight(settings, actions) if is_first else self._await_paths())
            if is_first:
                await self._settle_in(lifelong)
            store, replica = await self._open_store(stack, again=not is_first)
            store.database.on_error = partial(boundaries.report, self.metrics, "write")
            self._owner = store.database.owner
            while self._lost_owners:
                await store.runs.excuse(self._lost_owners[-1])
                # After a failover that has lost commits, its rows are still there.
                await store.replicas.remove(self._lost_owners[-1])
                self._lost_owners.pop()
            if replica:
                from filecue.app.sharing import call_the_roll

                self._shared_token = replica.token
                await self.find_token(settings)
                if self._once or not settings.resume_runs:
                    await call_the_roll(store, replica, must_be_alone=self._once)
            parts = await stack.enter_async_context(
                open_parts(settings, selections, store, self.clock, self.metrics, since=since, once=self._once)
            )
            self._log.info("started", triggers=len(settings.triggers), **self._about)
            self._term = Term(self, store, replica, parts, maker, actions)
            try:
                return await self._term.work(companion, self._cut_off)
            finally:
                self._term = self.scene = None
                self._cut_off = [each for each in (*self._cut_off, *parts.disposers.values()) if each.unrecorded]

    async def _open_store(self, stack: AsyncExitStack, *, again: bool) -> "tuple[Store, Replica | None]":
        """Open the state, once the replicas of an earlier format have all gone."""
        while True:
            try:
                opened = await stack.enter_async_context(holding.store_for(self.settings, self.clock, again=again))
            except OlderReplicas as error:
                if self._once:
                    raise
                if not self._awaits_upgrade:
                    reason = f"{error.replica} has an earlier version; this replica begins when the last such has gone"
                    self._log.warning("upgrade_waiting", reason=reason, **self._about)
                self._awaits_upgrade = True
                await asyncio.sleep(_UPGRADE_LOOK_SECONDS)
            else:
                self._awaits_upgrade = False
                return opened

    async def _await_paths(self) -> dict[tuple[str, str], Selection]:
        """For a later term. The config has been running, so what is wrong now is an outage, and ends no process."""
        began, told = self.clock.monotonic(), None
        while True:
            try:
                return await preflight(self.settings, {})
            except ConfigError as error:
                if error.problems != told:
                    self._log.error("rejoin_waiting", reason="; ".join(error.problems))
                told = error.problems
                await asyncio.sleep(delays.retry_delay(self.clock.monotonic() - began))

    async def _settle_in(self, lifelong: AsyncExitStack) -> None:
        settings = self.settings
        log_warnings(settings)
        await lifelong.enter_async_context(holding.work_folder(settings))
        self._about = {"state": states.shown(settings.state)}
        if self._listen:
            from filecue.web.server import serve

            if not states.is_url(settings.state):
                await self.find_token(settings)
            self._about["listen"] = str(await lifelong.enter_async_context(serve(settings.listen, self)))
        # With a full disk the commands find no service, and use the state.
        with suppress(OSError):
            facts = {"listen": self._about.get("listen"), "instance": settings.instance}
            lifelong.enter_context(presence.announced(self._folder, facts))

    async def find_token(self, settings: Settings) -> None:
        if self._listen:
            from filecue.web.auth import ensure_token

            try:
                self.token = await ensure_token(self._folder, settings.api_token, self._shared_token)
            except OSError as error:
                raise ConfigError([f"api_token: can't keep a new one in {self._folder}: {error.strerror}"]) from None

    def not_ready(self) -> str | None:
        if self.stop.is_set():
            return "draining"
        if self._awaits_upgrade:
            # A rolling update takes an old replica away only for a new one that is ready.
            return None
        if not (self._term and self._term.is_started):
            return "starting"
        trouble = self._term.store.database.trouble
        return trouble and f"the state can't be written: {trouble}"

    async def refresh_metrics(self) -> None:
        await gauges.refresh(self.metrics, self.settings, self._term)

    def _on_stray_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Report an error of one of our callbacks or timers, which has nobody else to catch it."""
        error = context.get("exception")
        if isinstance(error, Exception) and boundaries.has_passed_our_code(error):
            boundaries.report(self.metrics, "task", error)
        else:
            loop.default_exception_handler(context)

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in _STOP_SIGNALS:
            if number == signal.SIGHUP and self.origin:
                loop.add_signal_handler(number, self.reload_requests.set)
            # Under nohup, a hang-up stays ignored.
            elif number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, self._on_signal, number)

    def _on_signal(self, number: signal.Signals) -> None:
        """The first signal drains; a second ends the jobs now."""
        now = self.clock.monotonic()
        if now < self._echoes_until.get(number, 0):
            return
        self._echoes_until[number] = now + _ECHO_SECONDS
        self._log.info("stopping", signal=number.name)
        if not (self._term and self._term.is_working):
            self._starting.cancel()
        (self.hurry if self.stop.is_set() else self.stop).set()
