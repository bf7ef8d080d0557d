"""One attempt's Job, from its making or adoption to its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from filecue.actions.kubernetes.api import Trouble
from filecue.actions.kubernetes.watch import Follower, Watch
from filecue.rules import delays, manifests
from filecue.rules.manifests import Manifest
from filecue.rules.runs import Result
from filecue.rules.templates import RenderError
from filecue.system import logs

T = TypeVar("T")

_INVALID = (400, 413, 422)
_LOG_LINES = 1000
_LOG_PATIENCE = 10.0
# A request of a service that was killed may still be on its way.
_LATE_REQUEST = 2.0
# On top of a pod's own grace period, after which its node is taken to be lost.
_POD_PATIENCE = 60.0


class Attempt:
    outlives_service = True

    def __init__(
        self,
        watch: Watch,
        name: str,
        limit: int,
        build: Callable[[], Awaitable[Manifest]] | None,
        ended: dict[str, Manifest],
    ) -> None:
        """With no `build`, it adopts the Job of an earlier service. A Job that has ended is put into `ended`."""
        self._watch, self._api = watch, watch.api
        self._name = name
        self._limit = limit
        self._build = build
        self._ended = ended
        self._follower = Follower()
        self._cancelled = False
        self._log = logs.logger(kubernetes_job=f"{watch.api.namespace}/{name}")

    def cancel(self, *, force: bool) -> None:
        self._cancelled = True
        self._follower.wakeup.set()

    async def wait(self) -> Result:
        self._follower = follower = self._watch.follow(self._name)
        try:
            if unbegun := await (self._make(self._build) if self._build else self._adopt()):
                return unbegun
            while not (follower.job and (result := manifests.outcome(follower.job))):
                if follower.deleted or self._cancelled:
                    output, _ = await self._output()
                    await self._remove()
                    return Result("failed", f"its Job {self._name} was deleted before it had ended", output)
                await follower.wakeup.wait()
                self._watch.check()
            self._ended[self._name] = follower.job
            output, pod = await self._output()
            if result.outcome == "failed" and pod:
                result = result._replace(detail="; ".join([result.detail, *manifests.failures(pod)]))
            return result._replace(output=output, final=True)
        finally:
            self._watch.unfollow(self._name)

    async def _make(self, build: Callable[[], Awaitable[Manifest]]) -> Result | None:
        """A result says why there is no Job."""
        try:
            job = await build()
        except RenderError as error:
            return Result("failed", str(error))
        except Trouble as trouble:
            return Result("unreachable", f"can't read its CronJob: {trouble}", wait=trouble.wait)
        began, in_doubt, told = time.monotonic(), False, ""
        while True:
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
                if await self._find():
                    return None
                if self._cancelled:
                    await self._remove()
                    return Result("unreachable", f"can't make its Job: {trouble}", wait=trouble.wait)
                await asyncio.sleep(max(delays.retry_delay(time.monotonic() - began), trouble.wait))

    async def _adopt(self) -> Result | None:
        if not await self._find():
            await asyncio.sleep(_LATE_REQUEST)
            if not await self._find():
                await self._await_pods()
                return Result("interrupted", f"its Job {self._name} is gone, or was never made", final=True)
        return None

    async def _find(self) -> bool:
        job = await self._insist(lambda: self._api.job(self._name))
        if job:
            self._follower.saw(job)
            self._log.info("kubernetes_job_adopted")
        return bool(job)

    async def _remove(self) -> None:
        await self._insist(lambda: self._api.delete(self._name))
        await self._await_pods()

    async def _await_pods(self) -> None:
        """It is over only when its pods are, which must not work on beside a retry."""
        began = stopping = time.monotonic()
        while True:
            pods = await self._insist(lambda: self._api.pods(self._name)) or []
            live = [pod for pod in pods if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")]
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
        """Try until there is an answer. None is 404."""
        began, told = time.monotonic(), False
        while True:
            try:
                return await call()
            except Trouble as trouble:
                if trouble.status == 404:
                    return None
                if not told:
                    told = True
                    self._log.warning("kubernetes_unreachable", reason=f"{trouble}; it will be tried again")
                await asyncio.sleep(max(delays.retry_delay(time.monotonic() - began), trouble.wait))

    async def _output(self) -> tuple[bytes, Manifest | None]:
        """The end of its last pod's logs, and that pod. What can't be had must not cost the attempt its outcome."""
        parts: list[str] = []
        pod = None
        try:
            async with asyncio.timeout(_LOG_PATIENCE):
                pods = await self._api.pods(self._name)
                pod = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
                if pod and self._limit:
                    await self._read_logs(pod, parts)
        except (Trouble, TimeoutError) as error:
            parts.append(f"[no log: {str(error) or 'it took too long'}]\n")
        return "".join(parts).encode(errors="replace")[-self._limit :] if self._limit else b"", pod

    async def _read_logs(self, pod: Manifest, parts: list[str]) -> None:
        containers = [each["name"] for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])]
        for container in containers:
            parts.append(f"[{container}]\n" if containers[1:] else "")
            try:
                parts.append(await self._api.log(pod["metadata"]["name"], container, _LOG_LINES))
            except Trouble as trouble:
                parts.append(f"[no log: {trouble}]\n")
