"""A job whose attempts are Kubernetes Jobs, and the connections that such jobs share."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import ClassVar

from filecue.actions.kubernetes.api import Api, Trouble
from filecue.actions.kubernetes.attempt import Attempt
from filecue.actions.kubernetes.watch import Watch
from filecue.actions.protocol import Execution, environment_of
from filecue.config.jobs import Job
from filecue.config.kubernetes import Kubernetes
from filecue.rules import delays, manifests
from filecue.rules.manifests import Manifest
from filecue.rules.runs import Result
from filecue.rules.templates import Context
from filecue.system import logs

_RELEASE_PATIENCE = 600.0
_CLOSING_SECONDS = 2.0


class Clusters:
    """One watch for each namespace, whatever the number of jobs."""

    def __init__(self) -> None:
        self._watches: dict[tuple[str | None, str | None, str], Watch] = {}
        self._asked: dict[tuple[str | None, str | None, str | None], Watch] = {}
        self._releases: set[asyncio.Task[None]] = set()

    def watch(self, settings: Kubernetes) -> Watch:
        """Raises ValueError."""
        asked = settings.kubeconfig, settings.context, settings.place
        if asked not in self._asked:
            api = Api(*asked)
            self._asked[asked] = self._watches.setdefault((*asked[:2], api.namespace), Watch(api))
        return self._asked[asked]

    def release(self, settings: Kubernetes, job: Manifest) -> None:
        """This goes on after a reload has replaced the job's action."""
        task = asyncio.create_task(_release(self.watch(settings).api, job))
        self._releases.add(task)
        task.add_done_callback(self._releases.discard)

    async def close(self) -> None:
        if self._releases:
            for task in (await asyncio.wait(self._releases, timeout=_CLOSING_SECONDS))[1]:
                task.cancel()
            await asyncio.gather(*self._releases, return_exceptions=True)
        await asyncio.gather(*(watch.close() for watch in self._watches.values()))


class KubernetesAction:
    # It paces its own requests, and its reasons differ from run to run.
    gated: ClassVar[bool] = False

    def __init__(self, name: str, job: Job, clusters: Clusters) -> None:
        assert job.kubernetes
        self._name = name
        self._job = job
        self._settings = job.kubernetes
        self._clusters = clusters
        self._ended: dict[str, Manifest] = {}

    async def check(self) -> str | None:
        try:
            self._clusters.watch(self._settings)
        except ValueError as error:
            return f"kubernetes: {error}"
        return None

    async def start(self, context: Context) -> Execution | Result:
        name = manifests.job_name(self._name, context.run["id"], context.run["attempt"])
        try:
            watch = self._clusters.watch(self._settings)
        except ValueError as error:
            return Result("unreachable", str(error))
        return Attempt(watch, name, self._job.max_output, partial(self._build, watch.api, name, context), self._ended)

    def recover(self, run_id: str, attempt: int) -> Execution | None:
        with suppress(ValueError):
            name = manifests.job_name(self._name, run_id, attempt)
            return Attempt(self._clusters.watch(self._settings), name, self._job.max_output, None, self._ended)
        return None

    def as_named(self, name: str) -> "KubernetesAction":
        return KubernetesAction(name, self._job, self._clusters)

    def release(self, run_id: str, attempt: int) -> None:
        if job := self._ended.pop(manifests.job_name(self._name, run_id, attempt), None):
            self._clusters.release(self._settings, job)

    async def close(self) -> None:
        """All that it uses is shared."""

    async def _build(self, api: Api, name: str, context: Context) -> Manifest:
        if self._settings.manifest:
            job = manifests.render(self._settings.manifest, context)
        else:
            job = manifests.from_cronjob(await api.cronjob(self._settings.cronjob or ""), self._job.env)
        return manifests.for_run(job, name, context.run, environment_of(self._job, context))


async def _release(api: Api, job: Manifest) -> None:
    """Let the cluster remove the Job in its time."""
    name, began = job["metadata"]["name"], time.monotonic()
    obstacle: str | None = "the service has stopped"
    try:
        while True:
            try:
                await api.patch(name, manifests.release_patch(job))
            except Trouble as trouble:
                waited = time.monotonic() - began
                if trouble.status in (403, 422) or waited > _RELEASE_PATIENCE:
                    obstacle = str(trouble)
                    return
                if trouble.status != 404:
                    await asyncio.sleep(max(delays.retry_delay(waited), trouble.wait))
                    continue
            obstacle = None
            return
    finally:
        if obstacle:
            reason = f"{obstacle}; delete it when you no longer need it"
            logs.logger().warning("kubernetes_job_left", kubernetes_job=f"{api.namespace}/{name}", reason=reason)
