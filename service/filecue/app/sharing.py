"""A replica's part among the others: which sources it watches, what it hears, and what it takes over from the dead."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from filecue.actions import lease
from filecue.actions.reaper import end_attempts
from filecue.app.parts import Parts
from filecue.app.revocable import RevocableWork
from filecue.app.scout import Scout
from filecue.app.steward import Steward
from filecue.dispatch.dispatcher import Dispatcher
from filecue.handover.disposer import Disposer
from filecue.operations.runs import live_output
from filecue.rules.units import format_duration
from filecue.store.database import StateError
from filecue.store.postgresql.replica import Replica
from filecue.store.replicas import NEWS_AT_ONCE
from filecue.store.sources import Memory
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.boundaries import contain, keep_trying
from filecue.system.wakeup import Wakeup

_GUARD_SECONDS = 0.1
_NEWS_PAUSE = 0.02
_PRUNE_SECONDS = 10.0
_ANSWER_SECONDS = 1.0


async def call_the_roll(store: Store, replica: Replica, *, must_be_alone: bool) -> None:
    """Wait until each other replica has shown that it lives, or has lost its sources.

    One that `must_be_alone` waits for the attempts of silent replicas too.
    """
    members = await store.replicas.members()
    before = {member.owner: member.until for member in members}
    for member in members:
        if must_be_alone and member.is_silent:
            _log_silence(member.name, member.running)
    while True:
        others = [member for member in await store.replicas.members() if member.owner != replica.owner]
        if not must_be_alone:
            others = [member for member in others if not member.is_silent]
        live = [member for member in others if member.until != before.get(member.owner)]
        if live and must_be_alone:
            raise StateError(f"state: {replica.name} is in use by {live[0].name}; --once needs it to itself")
        if len(live) == len(others):
            return
        if any(member.is_expired for member in others):
            await _evict(store, replica)
        await asyncio.sleep(replica.beat / 4)


async def _evict(store: Store, replica: Replica) -> bool:
    """Take from the other replicas what they have stopped renewing, and return whether there was any."""
    evicted, silent = await store.replicas.evict(replica)
    for name in evicted:
        logs.logger().warning("replica_evicted", replica=name, reason="its lease has run out")
    for name, attempts in silent.items():
        _log_silence(name, attempts)
    return bool(evicted or silent)


def _log_silence(replica: str, attempts: int) -> None:
    reason = "it has lost its sources; its jobs may still be running, so their runs wait for up to outage_grace"
    logs.logger().warning("replica_silent", replica=replica, runs=attempts, reason=reason)


class Sharing:
    def __init__(
        self,
        store: Store,
        replica: Replica,
        parts: Parts,
        dispatcher: Dispatcher,
        steward: Steward,
        source_work: RevocableWork,
        folder: str,
    ) -> None:
        self._store = store
        self._replica = replica
        self._parts = parts
        self._dispatcher = dispatcher
        self._steward = steward
        self._source_work = source_work
        self._folder = folder
        self._metrics = parts.shared.metrics
        self._log = logs.logger()
        # A reload holds it too.
        self.lock = asyncio.Lock()
        self._unbalanced, self._roster_changed = Wakeup(), Wakeup()
        self._held: set[int] = set()
        self._giving_up: set[int] = set()
        self._is_draining = False
        self._answers: dict[str, asyncio.Future[str]] = {}
        dispatcher.start_only_while(lambda: replica.is_sure)
        replica.on_renewed = self._on_renewed
        self._on_renewed()
        store.listeners.remembered = self._remembered

    def _on_renewed(self) -> None:
        lease.publish(self._folder, self._replica.jobs_until)
        self._store.listeners.silent_replicas = self._replica.silent_replicas

    async def offer(self) -> None:
        """At the start and after each reload."""
        await self._store.replicas.offer(self._parts.offers())
        self._unbalanced.set()

    async def withdraw(self) -> None:
        """Once its triggers have stopped for a drain."""
        self._is_draining = True
        await self._steward.publish(everything=True)
        await self._store.replicas.offer({})
        self._unbalanced.set()

    async def drop_sources(self) -> list[Disposer]:
        """Stop all work on the sources, since others have taken them. Return the disposers that were in mid-step."""
        self._log.warning("sources_lost", reason="its lease ran out, so its sources have moved; its running jobs go on")
        await self._source_work.revoke()
        parts, self._held, self._giving_up = self._parts, set(), set()
        cut_off = [disposer for disposer in parts.disposers.values() if disposer.unrecorded]
        await parts.give_up(parts.loops.keys() | parts.disposers.keys())
        return cut_off

    async def ask_for_sources(self) -> None:
        """Take a share of the work again after `drop_sources`."""
        await self._store.replicas.end_silence()
        async with self.lock:
            if not self._is_draining:
                await self.offer()
        await self._steward.act()

    async def run(self, start_parts: Callable[[], None]) -> None:
        async with anyio.create_task_group() as tasks:
            scout = Scout(self._store, self._parts, self._replica.beat, self._unbalanced.set)
            background = {
                "news": self._follow_news,
                "takeover": self._take_over,
                "patrol": self._patrol,
                "lease guard": self._guard,
                "scout": scout.run,
            }
            for name, task in background.items():
                tasks.start_soon(keep_trying, self._metrics, name, task)
            while True:
                await self._unbalanced.wait()
                await keep_trying(self._metrics, "balance", partial(self.balance, start_parts))

    async def balance(self, start_parts: Callable[[], None]) -> None:
        async with self.lock:
            await self._source_work.wrap(partial(self._balance, start_parts))()

    async def _balance(self, start_parts: Callable[[], None]) -> None:
        """A source goes only when its disposer has finished the step that it is at."""
        parts = self._parts
        released = parts.ready_to_go(self._giving_up)
        if released:
            await self._steward.publish()
            await parts.give_up(released)
        held, unwanted = await self._store.replicas.balance(released)
        if held != self._held:
            self._log.info("sources_moved", gained=len(held - self._held), lost=len(self._held - held), has=len(held))
        self._held = held
        self._giving_up = (self._giving_up - released) | (set() if parts.shared.once else unwanted)
        parts.wind_down(self._giving_up, self._unbalanced.set)
        while not self._is_draining and await parts.take_up(held - self._giving_up):
            self._steward.sentinel.forget()
            await keep_trying(self._metrics, "commands", self._steward.act)
            start_parts()
            if self._unbalanced.is_set() and not parts.shared.once:
                break

    async def output_of(self, run_id: str) -> bytes:
        """From the replica that is running it."""
        answer = self._answers.setdefault(run_id, asyncio.get_running_loop().create_future())
        try:
            with suppress(TimeoutError):
                await self._store.replicas.tell("output_wanted", run_id)
                return (await asyncio.wait_for(asyncio.shield(answer), _ANSWER_SECONDS)).encode("latin-1")
            return b""
        finally:
            self._answers.pop(run_id, None)

    async def _follow_news(self) -> None:
        replica = self._replica
        while True:
            await replica.news.wait(replica.poll_seconds)
            news, last = await self._store.replicas.news(replica.heard)
            if waiting := {more[0] for kind, *more in news if kind == "waiting"}:
                self._dispatcher.seek(waiting)
            for kind, *more in news:
                try:
                    await self._hear(kind, more)
                except Exception as error:
                    contain(self._metrics, "task", error, task="news")
            if last - replica.heard >= NEWS_AT_ONCE:
                replica.news.set()
            replica.heard = last
            if news:
                # In a burst, one read takes in many commits' news.
                await asyncio.sleep(_NEWS_PAUSE)

    async def _hear(self, kind: str, more: Sequence[Any]) -> None:
        """What a later version tells of is ignored."""
        match kind:
            case "source":
                self._store.listeners.deliver(*more)
            case "remembered":
                self._remembered(*more)
            case "displaced":
                self._store.listeners.displaced(*more)
            case "leases":
                self._unbalanced.set()
            case "roster":
                self._roster_changed.set()
            case "steered":
                await self._steward.act([(more[0], more[1])] if more else [])
            case "output_wanted" if (output := await live_output(self._folder, more[0])) is not None:
                await self._store.replicas.tell("output", more[0], output.decode("latin-1"))
            case "output" if (answer := self._answers.get(more[0])) and not answer.done():
                answer.set_result(more[1])

    def _remembered(self, source: int, memory: str) -> None:
        if route := self._parts.routes.get(source):
            route.source.place = Memory.parse(memory).place

    async def _take_over(self) -> None:
        while True:
            await self._roster_changed.wait()
            self._unbalanced.set()
            await keep_trying(self._metrics, "takeover", self._dispatcher.take_over)

    async def _patrol(self) -> None:
        replica, pruned = self._replica, time.monotonic()
        while True:
            await asyncio.sleep(replica.beat / 2)
            if replica.sees_expired and replica.may_evict and await _evict(self._store, replica):
                self._roster_changed.set()
            if waiting := await self._store.runs.waiting_jobs():
                self._dispatcher.seek(waiting, greedy=True)
            if time.monotonic() - pruned > _PRUNE_SECONDS:
                pruned = time.monotonic()
                await self._store.replicas.prune_news()
                # The replica to which they were left may have been reloaded since.
                await self._dispatcher.adopt()

    async def _guard(self) -> None:
        """End the jobs before another replica may repeat them."""
        try:
            await self._watch_the_lease()
        finally:
            if self._replica.is_lost:
                with anyio.CancelScope(shield=True):
                    await end_attempts(self._folder, 0)

    async def _watch_the_lease(self) -> None:
        replica, was_sure, were_allowed = self._replica, True, True
        grace = format_duration(replica.limits.jobs)
        while True:
            await asyncio.sleep(max(replica.sure_until - time.monotonic(), _GUARD_SECONDS))
            if were_allowed and not replica.may_run_jobs:
                # After a freeze, the outcomes of the jobs that have ended meanwhile wait to be read.
                await asyncio.sleep(_GUARD_SECONDS)
            if was_sure and not replica.is_sure:
                reason = f"it couldn't be renewed, so no run starts; running jobs get {grace} from the last renewal"
                self._log.error("lease_in_doubt", reason=reason)
            was_sure, are_allowed = replica.is_sure, replica.may_run_jobs
            if not are_allowed:
                if were_allowed:
                    reason = f"the lease hasn't been renewed for {grace} (outage_grace), so running jobs are ended"
                    self._log.error("outage_too_long", reason=reason)
                self._dispatcher.interrupt_running(lease.LAPSED)
            were_allowed = are_allowed
