"""Letting the cluster remove, in their time, the Jobs whose outcomes are on record."""

import asyncio
import time

from filecue.actions.kubernetes.api import Api, Trouble
from filecue.actions.protocol import HasEnded
from filecue.rules import delays, manifests
from filecue.rules.manifests import Manifest
from filecue.system import logs

_PATIENCE = 600.0
_CLOSING_SECONDS = 2.0


class Releases:
    def __init__(self) -> None:
        # By the Job's name.
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def begin(self, api: Api, job: Manifest) -> None:
        name = job["metadata"]["name"]
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(_release(api, name, manifests.release_patch(job)))
            self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))

    async def sweep(self, api: Api, has_ended: HasEnded) -> None:
        """Another installation's Jobs may be in the namespace too; their runs are unknown here."""
        try:
            jobs, _ = await api.open_jobs()
        except Trouble:
            return
        for job in filter(manifests.outcome, jobs):
            if (attempt := manifests.attempt_of(job)) and await has_ended(*attempt):
                self.begin(api, job)

    async def close(self) -> None:
        if tasks := list(self._tasks.values()):
            for task in (await asyncio.wait(tasks, timeout=_CLOSING_SECONDS))[1]:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _release(api: Api, name: str, patch: Manifest) -> None:
    began = time.monotonic()
    while True:
        try:
            return await api.patch(name, patch)
        except Trouble as trouble:
            waited = time.monotonic() - began
            if trouble.status == 404:
                return None
            if trouble.status in (403, 422) or waited > _PATIENCE:
                reason = f"it can't be given its time to live: {trouble}"
                logs.logger().warning("kubernetes_job_left", kubernetes_job=f"{api.namespace}/{name}", reason=reason)
                return None
            await asyncio.sleep(max(delays.retry_delay(waited), trouble.wait))
