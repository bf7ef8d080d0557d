"""The connections that all jobs share, and the way back to a Job that an earlier service has made."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from filecue.actions.kubernetes.api import Api
from filecue.actions.kubernetes.attempt import Attempt
from filecue.actions.kubernetes.releasing import Releases
from filecue.actions.kubernetes.watch import Watch
from filecue.actions.protocol import HasEnded, Whereabouts
from filecue.config.kubernetes import Kubernetes
from filecue.rules import manifests
from filecue.rules.runs import Run

# A kubeconfig, a context and a namespace.
_Access = tuple[str | None, str | None, str | None]


def _access_of(settings: Kubernetes) -> _Access:
    return settings.kubeconfig, settings.context, settings.place


class Clusters:
    """One watch for each namespace, whatever the number of jobs."""

    def __init__(self) -> None:
        # Each is here as it was asked for, and as that turned out.
        self._watches: dict[_Access, Watch] = {}
        self.releases = Releases()

    def watch(self, settings: Kubernetes) -> Watch:
        """Raises ValueError."""
        return self._watch(_access_of(settings))

    def is_cut_off(self, settings: Kubernetes) -> bool:
        watch = self._watches.get(_access_of(settings))
        return bool(watch and watch.api.is_silent)

    def adopt(self, run: Run, whereabouts: Whereabouts | None, settings: Kubernetes | None, limit: int) -> Attempt:
        """With no `whereabouts`, it is looked for where its job's `settings` would make it. Raises ValueError."""
        if not whereabouts:
            assert settings
            name = manifests.job_name(run.job, run.id, run.attempt)
            return Attempt(self.watch(settings), self.releases, limit, name=name)
        watch = self._find(whereabouts, settings)
        return Attempt(watch, self.releases, limit, name=whereabouts["name"], made_on=whereabouts["server"])

    async def sweep(self, configured: Iterable[Kubernetes], has_ended: HasEnded) -> None:
        for settings in configured:
            with suppress(ValueError):
                self.watch(settings)
        async with asyncio.TaskGroup() as tasks:
            for watch in set(self._watches.values()):
                tasks.create_task(self.releases.sweep(watch.api, has_ended))

    async def close(self) -> None:
        await self.releases.close()
        await asyncio.gather(*(watch.close() for watch in set(self._watches.values())))

    def _find(self, whereabouts: Whereabouts, settings: Kubernetes | None) -> Watch:
        """The job's present credentials come first if they are for the same place: the old ones may be gone."""
        with suppress(ValueError):
            watch = self.watch(settings) if settings else None
            if watch and (watch.api.server, watch.api.namespace) == (whereabouts["server"], whereabouts["namespace"]):
                return watch
        return self._watch((whereabouts["kubeconfig"], whereabouts["context"], whereabouts["namespace"]))

    def _watch(self, asked: _Access) -> Watch:
        if asked not in self._watches:
            api = Api(*asked)
            self._watches[asked] = self._watches.setdefault((api.kubeconfig, api.context, api.namespace), Watch(api))
        return self._watches[asked]
