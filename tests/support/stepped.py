"""The service's real parts, moved one step at a time. Only the clock and the jobs are stand-ins."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager

from filecue.app.holding import store_for, work_folder
from filecue.app.parts import open_parts
from filecue.dispatch.outcomes import Outcomes
from filecue.dispatch.remotes import Remotes
from filecue.dispatch.reporter import Reporter
from filecue.dispatch.runner import OutsideWindows, Runner
from filecue.dispatch.semaphores import JobSemaphore
from filecue.dispatch.supervision import Supervisor
from filecue.rules import states
from filecue.rules.runs import Result
from filecue.sources.protocol import Unreachable
from filecue.system import presence
from filecue.system.metrics import Metrics

_CLOSED = "closed"


@asynccontextmanager
async def _work_folder(config):
    """With no process to clear up after a replica."""
    state = config.state
    if not states.is_url(state):
        async with work_folder(config):
            yield
        return
    os.mkdir(presence.work_folder(state))
    try:
        yield
    finally:
        shutil.rmtree(presence.work_folder(state))


class Service:
    """For a config with one trigger, `t`. `job` is the action of all jobs."""

    def __init__(self, config, clock, job):
        self.config, self.clock, self.job = config, clock, job
        self.trigger = config.triggers["t"]
        self.claimed = []
        self._held = set()

    async def start(self):
        config, metrics, trigger = self.config, Metrics(), self.trigger
        opened, self.closing = asyncio.Future(), asyncio.Event()

        async def own():
            selections = {("t", path): trigger.selection(path, (), (), self.clock.wall()) for path in trigger.path}
            async with (
                _work_folder(config),
                store_for(config, self.clock) as (store, replica),
                open_parts(config, selections, store, self.clock, metrics, since=0, once=False) as parts,
            ):
                if replica:
                    await store.replicas.offer(parts.offers())
                    await parts.take_up((await store.replicas.balance(()))[0])
                    parts.routes = {key: loop.context for key, loop in parts.loops.items()}
                opened.set_result((store, parts))
                await self.closing.wait()

        self.owner = asyncio.create_task(own())
        await asyncio.wait([opened, self.owner], return_when=asyncio.FIRST_COMPLETED)
        self.store, self.parts = opened.result() if opened.done() else self.owner.result()
        self.loops = list(self.parts.loops.values())
        self.loop, self.disposer = self.loops[0], self.parts.disposers[self.loops[0].context.key]
        reporter = Reporter(self.parts.routes, metrics)
        actions = dict.fromkeys(config.jobs, self.job)
        supervisor = Supervisor(metrics)
        remotes = Remotes(self.store, None, supervisor)
        outcomes = Outcomes(self.store, config.jobs, self.parts.routes, supervisor, reporter, self.clock)
        self.runner = Runner(self.store, config.jobs, actions, supervisor, remotes, outcomes, reporter, self.clock)
        self.store.listeners.claimed = self.claimed.append
        self.store.listeners.jobs = dict.fromkeys(config.jobs, 2)
        for run, _ in await self.store.runs.adopt_orphans():
            await outcomes.conclude(self.parts.routes[run.source], run, Result("interrupted"))
        await self.store.runs.claim()

    async def crash(self):
        self.closing.set()
        await self.owner

    async def step(self, full_pass):
        if full_pass:
            self.loop.context.source.hints.everything("the test asks")
        await self.loop.step()

    async def run_one(self):
        await self.store.runs.wake_due()
        if self.claimed:
            run = self.claimed.pop(0)
            try:
                await self.runner.attempt(self.parts.routes[run.source], run, JobSemaphore(1))
            except Unreachable:
                await self.store.runs.postpone(run, 1, "unreachable")
            except OutsideWindows:
                self._held.add(run.source)
                await self.store.runs.hold_unbegun(run, _CLOSED)

    async def release_if_open(self):
        while self._held and self.trigger.schedule.is_open(self.clock.wall()):
            await self.store.runs.release_source(self._held.pop(), _CLOSED)
