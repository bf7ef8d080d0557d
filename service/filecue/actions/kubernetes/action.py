"""A job whose attempts are Kubernetes Jobs."""

from functools import partial
from typing import ClassVar

from filecue.actions.kubernetes.api import Api
from filecue.actions.kubernetes.attempt import Attempt
from filecue.actions.kubernetes.clusters import Clusters
from filecue.actions.protocol import Action, Execution, environment_of
from filecue.config.jobs import Job
from filecue.rules import manifests
from filecue.rules.manifests import Manifest
from filecue.rules.runs import Result
from filecue.rules.templates import Context


class KubernetesAction(Action):
    # It paces its own requests, and its reasons differ from run to run.
    gated: ClassVar[bool] = False

    def __init__(self, name: str, job: Job, clusters: Clusters) -> None:
        assert job.kubernetes
        self._name = name
        self._job = job
        self._settings = job.kubernetes
        self._clusters = clusters

    async def check(self) -> str | None:
        try:
            self._clusters.watch(self._settings)
        except ValueError as error:
            return f"kubernetes: {error}"
        return None

    async def start(self, context: Context) -> Execution | Result:
        try:
            watch = self._clusters.watch(self._settings)
        except ValueError as error:
            return Result("unreachable", str(error))
        build = partial(self._build, watch.api, context)
        return Attempt(watch, self._clusters.releases, self._job.max_output, build=build)

    def is_cut_off(self) -> bool:
        return self._clusters.is_cut_off(self._settings)

    async def close(self) -> None:
        """All that it uses is shared."""

    async def _build(self, api: Api, context: Context) -> Manifest:
        if self._settings.manifest:
            job = manifests.render(self._settings.manifest, context)
        else:
            job = manifests.from_cronjob(await api.cronjob(self._settings.cronjob or ""), self._job.env)
        name = manifests.job_name(self._name, context.run["id"], context.run["attempt"], job["spec"])
        return manifests.for_run(job, name, context.run, environment_of(self._job, context))
