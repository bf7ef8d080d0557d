"""One attempt's Job, from its making or adoption to its end."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from filecue.actions.kubernetes import pending
from filecue.actions.kubernetes.api import Trouble
from filecue.actions.kubernetes.releasing import Releases
from filecue.actions.kubernetes.watch import Follower, Watch
from filecue.actions.protocol import Record, Whereabouts
from filecue.rules import delays, manifests, secret_values
from filecue.rules.manifests import Manifest
from filecue.rules.runs import Result
from filecue.rules.templates import RenderError
from filecue.system import logs, redaction

T = TypeVar("T")

_INVALID = (400, 413, 422)
_LOG_LINES = 1000
_LOG_PATIENCE = 10.0
# A request of a service that was killed may still be on its way.
_LATE_REQUEST = 2.0
# On top of a pod's own grace period, after which its node is taken to be lost.
_POD_PATIENCE = 60.0
# How long a cancel waits for an API server that may come back.
_CANCEL_PATIENCE = 60.0


class _Abandoned(Exception):
    """An operator has cancelled the run, and its Job can't be reached."""


class Attempt:
    outlives_service = True
    record: Record

    def __init__(
        self,
        watch: Watch,
        releases: Releases,
        limit: int,
        *,
        build: Callable[[], Awaitable[Manifest]] | None = None,
        name: str = "",
        made_on: str | None = None,
    ) -> None:
        """Without `build`, it adopts the Job of this `name`, which an earlier service has `made_on` that server."""
        self._watch, self._api = watch, watch.api
        self._releases = releases
        self._name = name
        self._limit = limit
        self._build = build
        self._made_on = made_on or watch.api.server
        self._follower = Follower(self._explain)
        self._cancelled = False

    @property
    def _shown(self) -> str:
        return f"{self._api.namespace}/{self._name}"

    @property
    def _log(self) -> logs.Logger:
        return logs.logger(kubernetes_job=self._shown)

    def cancel(self, *, force: bool) -> None:
        self._cancelled = True
        self._follower.wakeup.set()

    def release(self) -> None:
        if (job := self._follower.job) and manifests.outcome(job):
            self._releases.begin(self._api, job)

    async def wait(self) -> Result:
        try:
            if unbegun := await (self._make(self._build) if self._build else self._adopt()):
                return unbegun
            self._explain(None)
            return await self._follow()
        except _Abandoned as trouble:
            self._log.warning("kubernetes_job_left", reason=f"its run was cancelled, and it may still run: {trouble}")
            reason = f"an operator has cancelled it, but its Job {self._shown} may still run: {trouble}"
            return Result("cancelled", reason, final=True)
        finally:
            self._watch.unfollow(self._name)

    def _whereabouts(self) -> Whereabouts:
        api = self._api
        access = {"kubeconfig": api.kubeconfig, "context": api.context, "namespace": api.namespace}
        return {"name": self._name, "server": api.server, **access}

    def _explain(self, trouble: str | None) -> None:
        self.record.explain(trouble and f"its Job {self._shown} can't be followed: {trouble}")

    async def _follow(self) -> Result:
        follower, began = self._follower, time.monotonic()
        next_look = began + pending.next_look(0)
        while not (follower.job and (result := manifests.outcome(follower.job))):
            if follower.deleted or self._cancelled:
                output, _ = await self._output(None)
                await self._remove()
                return Result("failed", f"its Job {self._name} was deleted before it had ended", output)
            now = time.monotonic()
            if now >= next_look:
                next_look = now + pending.next_look(now - began)
                await self._explain_pending()
            await follower.wakeup.wait(next_look - time.monotonic())
            self._watch.check()
        output, pod = await self._output(result)
        if result.outcome == "failed" and pod:
            result = result._replace(detail="; ".join([result.detail, *manifests.failures(pod)]))
        return result._replace(output=output, final=True)

    async def _explain_pending(self) -> None:
        # The watch tells of an API server that can't be reached.
        with suppress(Trouble, TimeoutError):
            async with asyncio.timeout(_LOG_PATIENCE):
                obstacle = await pending.obstacle(self._api, self._name)
            self.record.explain(obstacle and f"its Job {self._shown} waits: {obstacle}")

    async def _make(self, build: Callable[[], Awaitable[Manifest]]) -> Result | None:
        """A result says why there is no Job."""
        try:
            job = await build()
        except RenderError as error:
            return Result("failed", str(error))
        except Trouble as trouble:
            return Result("unreachable", f"can't read its CronJob: {trouble}", wait=trouble.wait)
        self._name = job["metadata"]["name"]
        self._watch.follow(self._name, self._follower)
        unmade = await self._create(job)
        if unmade:
            await self.record.keep(None)
        return unmade

    async def _create(self, job: Manifest) -> Result | None:
        began, in_doubt, told = time.monotonic(), False, ""
        while True:
            # Before each try: a replica that can't write may have lost the run to another, which has found no Job.
            await self.record.keep(self._whereabouts())
            try:
                self._follower.saw(await self._api.create(job))
                self._log.info("kubernetes_job_created")
                return None
            except Trouble as trouble:
                if trouble.status in _INVALID:
                    return Result("failed", f"its Job was refused: {trouble}")
                # Once a request may have got through, the run keeps its place until there is a Job.
                in_doubt = in_doubt or trouble.in_doubt or trouble.status == 409
                if not in_doubt:
                    return Result("unreachable", f"can't make its Job: {trouble}", wait=trouble.wait)
                if str(trouble) != told:
                    told = str(trouble)
                    self._log.warning("kubernetes_job_unsure", reason=f"{trouble}; it will be looked for, or made")
                self._explain(told)
                if await self._find():
                    return None
                if self._cancelled:
                    await self._remove()
                    return Result("unreachable", f"can't make its Job: {trouble}", wait=trouble.wait)
                await asyncio.sleep(max(delays.retry_delay(time.monotonic() - began), trouble.wait))

    async def _adopt(self) -> Result | None:
        self._watch.follow(self._name, self._follower)
        if not await self._find():
            await asyncio.sleep(_LATE_REQUEST)
            if not await self._find():
                await self._await_pods()
                return Result("interrupted", f"its Job {self._name} is gone, or was never made", final=True)
        await self.record.keep(self._whereabouts())
        return None

    async def _find(self) -> bool:
        job = await self._insist(self._read)
        if job:
            self._follower.saw(job)
            self._log.info("kubernetes_job_adopted")
        return bool(job)

    async def _read(self) -> Manifest:
        try:
            return await self._api.job(self._name)
        except Trouble as trouble:
            # It may be the same cluster at a new address. But another one's 404 is as little use as a refusal.
            if trouble.status == 404 and self._made_on != self._api.server:
                raise Trouble(f"it was made on {self._made_on}, and its kubeconfig now leads elsewhere", 403) from None
            raise

    async def _remove(self) -> None:
        await self._insist(lambda: self._api.delete(self._name))
        await self._await_pods()

    async def _await_pods(self) -> None:
        """It is over only when its pods are, which must not work on beside a retry."""
        began = stopping = time.monotonic()
        while True:
            pods = await self._insist(lambda: self._api.pods(self._name)) or []
            live = manifests.live_pods(pods)
            grace = max((pod["spec"].get("terminationGracePeriodSeconds", 30) for pod in live), default=0)
            if not live:
                return
            # `kubectl delete --cascade=orphan` lets them work on.
            if not (self._cancelled or all("deletionTimestamp" in pod["metadata"] for pod in live)):
                stopping = time.monotonic()
            if time.monotonic() > stopping + grace + _POD_PATIENCE:
                self._log.warning(
                    "kubernetes_pod_lingers", reason="its node doesn't say that it has ended; the run goes on"
                )
                return
            await asyncio.sleep(min(delays.retry_delay(time.monotonic() - began), 2.0))

    async def _insist(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """Try until there is an answer. None is 404. Only an operator may give up: a retry could overlap the Job."""
        began, told, patience = time.monotonic(), False, math.inf
        while True:
            try:
                answer = await call()
            except Trouble as trouble:
                if trouble.status != 404:
                    if self.record.is_cancelled:
                        patience = min(patience, time.monotonic() + _CANCEL_PATIENCE)
                        if trouble.status in (401, 403) or time.monotonic() > patience:
                            raise _Abandoned(trouble) from None
                    if not told:
                        self._log.warning("kubernetes_unreachable", reason=f"{trouble}; it will be tried again")
                    told = True
                    self._explain(str(trouble))
                    await asyncio.sleep(max(delays.retry_delay(time.monotonic() - began), trouble.wait))
                    continue
                answer = None
            if told:
                self._explain(None)
            return answer

    async def _output(self, result: Result | None) -> tuple[bytes, Manifest | None]:
        """Return the end of one pod's logs, and that pod. What can't be had must not cost the attempt its outcome."""
        parts: list[str] = []
        pod = None
        try:
            async with asyncio.timeout(_LOG_PATIENCE):
                pod = manifests.telling_pod(await self._api.pods(self._name), result)
                if pod and self._limit:
                    await self._read_logs(pod, parts)
        except (Trouble, TimeoutError) as error:
            parts.append(f"[no log: {str(error) or 'it took too long'}]\n")
        if not self._limit:
            return b"", pod
        # Before the cut, which may go through a secret. The pod's may be older than those of this service's config.
        with redaction.hiding(secret_values.find(_variables_of(pod)) if pod else ()):
            text = redaction.redact("".join(parts))
        return text.encode(errors="replace")[-self._limit :], pod

    async def _read_logs(self, pod: Manifest, parts: list[str]) -> None:
        containers = [each["name"] for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])]
        for container in containers:
            parts.append(f"[{container}]\n" if containers[1:] else "")
            try:
                parts.append(await self._api.log(pod["metadata"]["name"], container, _LOG_LINES))
            except Trouble as trouble:
                parts.append(f"[no log: {trouble}]\n")


def _variables_of(pod: Manifest) -> list[Manifest]:
    """Return the `env` entries of the pod's containers that hold their values themselves."""
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    return [variable for container in containers for variable in container.get("env", ()) if "value" in variable]
