"""The one watch that serves all runs in a namespace."""

import asyncio
import time
from collections.abc import Callable

from filecue.actions.kubernetes.api import Api, Trouble
from filecue.rules import delays, manifests
from filecue.rules.manifests import Manifest
from filecue.system import logs
from filecue.system.wakeup import Wakeup


class Follower:
    """What is known of one Job."""

    def __init__(self, explain: Callable[[str | None], None]) -> None:
        # Is told what keeps the news away, or None when it comes again.
        self.explain = explain
        self.wakeup = Wakeup()
        self.job: Manifest | None = None
        self.deleted = False

    def saw(self, job: Manifest) -> None:
        # A reply can be older than what the watch has already shown.
        if not (self.job and manifests.outcome(self.job)):
            self.job = job
            self.wakeup.set()

    def lost(self) -> None:
        self.deleted = True
        self.wakeup.set()


class Watch:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._followers: dict[str, Follower] = {}
        self._task: asyncio.Task[None] | None = None
        self._log = logs.logger(namespace=api.namespace)

    def follow(self, name: str, follower: Follower) -> None:
        """Call before the Job is made or read, so that no change falls in between."""
        if self._task is None:
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._wake_all)
        self._followers[name] = follower

    def unfollow(self, name: str) -> None:
        self._followers.pop(name, None)

    def check(self) -> None:
        """Raises what has ended the watch, if anything has."""
        if self._task and self._task.done():
            self._task.result()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self.api.close()

    def _wake_all(self, _: object) -> None:
        for follower in self._followers.values():
            follower.wakeup.set()

    def _explain(self, trouble: str | None) -> None:
        for follower in self._followers.values():
            follower.explain(trouble)

    async def _run(self) -> None:
        troubled: float | None = None
        told = False
        while self._followers:
            try:
                version = await self._list()
                async with self.api.changes(version) as changes:
                    if told:
                        self._log.info("kubernetes_reachable")
                        self._explain(None)
                    told, began = False, time.monotonic()
                    try:
                        async for kind, job in changes:
                            await self._take(kind, job)
                    finally:
                        troubled = None if time.monotonic() > began + 1 else troubled
                pause = 0.0
            except Trouble as trouble:
                # A version that has expired only calls for a new listing.
                if trouble.status != 410 and self._followers:
                    if not told:
                        self._log.warning("kubernetes_unreachable", reason=f"{trouble}; its Jobs go on meanwhile")
                    told = True
                    self._explain(str(trouble))
                pause = trouble.wait
            troubled = troubled or time.monotonic()
            await asyncio.sleep(max(delays.retry_delay(time.monotonic() - troubled), pause))
        self._task = None

    async def _list(self) -> str:
        known = {name: follower for name, follower in self._followers.items() if follower.job}
        jobs, version = await self.api.open_jobs()
        for job in jobs:
            known.pop(job["metadata"]["name"], None)
            await self._take("ADDED", job)
        for name, follower in known.items():
            await self._confirm_loss(name, follower)
        return version

    async def _confirm_loss(self, name: str, follower: Follower) -> None:
        """It may only have lost its label."""
        try:
            follower.saw(await self.api.job(name))
        except Trouble as trouble:
            if trouble.status != 404:
                raise
            follower.lost()

    async def _take(self, kind: str, job: Manifest) -> None:
        if follower := self._followers.get(job["metadata"].get("name", "")):
            follower.saw(job)
            if kind == "DELETED" and not manifests.outcome(job):
                await self._confirm_loss(job["metadata"]["name"], follower)
