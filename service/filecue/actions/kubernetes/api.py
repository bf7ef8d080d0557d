"""The calls to one namespace of one cluster, on plain dicts, so that fields newer than the client pass through."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.generic_resource import GenericNamespacedResource, create_api_info
from lightkube.types import CascadeType, PatchType

from filecue.rules.manifests import OPEN_LABEL, Manifest

T = TypeVar("T")

_CALLS_AT_ONCE = 16
_TIMEOUT = 15.0
_WATCH_SECONDS = 60
_OPEN: dict[str, Any] = {OPEN_LABEL: "true"}


class _Job(GenericNamespacedResource):
    _api_info = create_api_info("batch", "v1", "Job", "jobs")


class _CronJob(GenericNamespacedResource):
    _api_info = create_api_info("batch", "v1", "CronJob", "cronjobs")


class _Pod(GenericNamespacedResource):
    _api_info = create_api_info("", "v1", "Pod", "pods")


class Trouble(Exception):
    """A call has failed. `status` is None if there was no answer."""

    def __init__(self, reason: str, status: int | None = None, *, sent: bool = True, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.status = status
        # The server's Retry-After.
        self.wait = wait
        # It may have taken effect all the same.
        self.in_doubt = sent and (status is None or status == 408 or status >= 500)


@contextmanager
def _troubles() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        # An error inside a watch has no response of its own.
        response, told = error.response, error.status if isinstance(error, ApiError) else None
        status = response.status_code if response is not None else told.code if told else None
        after = response.headers.get("Retry-After", "") if response is not None else ""
        reason = f"the API server answered {status}" + (f": {told.message}" if told and told.message else "")
        raise Trouble(reason, status, wait=min(int(after), 60) if after.isdigit() else 0) from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, ConfigError) as error:
        raise Trouble(f"can't reach the API server: {error or 'no answer'}", sent=False) from None
    except (httpx2.HTTPError, msgspec.DecodeError, OSError) as error:
        raise Trouble(f"no answer from the API server: {error or type(error).__name__}") from None


class Api:
    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        """Blocks, to read the credentials. Raises ValueError."""
        path = kubeconfig or os.environ.get("KUBECONFIG", "").partition(":")[0]
        try:
            config = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get(context)
            if config is None or config.user is None:
                raise ConfigError("its context names no user")
            self._client = AsyncClient(config, namespace, httpx2.Timeout(_TIMEOUT), field_manager="filecue")
        except (yaml.YAMLError, ssl.SSLError, KeyError, TypeError, AttributeError, ValueError) as error:
            # The error's own text could quote a token.
            raise ValueError(f"its kubeconfig is not valid ({type(error).__name__}); try it with kubectl") from None
        except (ConfigError, OSError) as error:
            way_out = "set kubeconfig or KUBECONFIG or, in a pod, mount its service account's token"
            raise ValueError(f"no way into a cluster: {error}; {way_out}") from None
        self.namespace: str = self._client.namespace
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def create(self, job: Manifest) -> Manifest:
        # Without strict validation, which `create` can't ask for, a mistyped key would be dropped in silence.
        request = self._client._client.request
        return dict(
            await self._call(lambda: request("post", obj=_Job.from_dict(job), params={"fieldValidation": "Strict"}))
        )

    async def job(self, name: str) -> Manifest:
        return dict(await self._call(lambda: self._client.get(_Job, name)))

    async def cronjob(self, name: str) -> Manifest:
        return dict(await self._call(lambda: self._client.get(_CronJob, name)))

    async def patch(self, name: str, patch: Manifest) -> None:
        await self._call(lambda: self._client.patch(_Job, name, patch, patch_type=PatchType.MERGE))

    async def delete(self, name: str) -> None:
        await self._call(lambda: self._client.delete(_Job, name, cascade=CascadeType.BACKGROUND))

    async def pods(self, job: str) -> list[Manifest]:
        return await self._call(lambda: _all(self._client.list(_Pod, labels={"job-name": job})))

    async def log(self, pod: str, container: str, lines: int) -> str:
        return "".join(await self._call(lambda: _all(self._client.log(pod, container=container, tail_lines=lines))))

    async def open_jobs(self) -> tuple[list[Manifest], str]:
        """With the version from which to watch them."""
        listing = self._client.list(_Job, namespace=self.namespace, labels=_OPEN, chunk_size=500)
        return await self._call(lambda: _all(listing)), listing.resourceVersion

    async def changes(self, version: str) -> AsyncIterator[tuple[str, Manifest]]:
        with _troubles():
            async for kind, job in self._client.watch(
                _Job, namespace=self.namespace, labels=_OPEN, resource_version=version, server_timeout=_WATCH_SECONDS
            ):
                yield kind, job

    async def close(self) -> None:
        await self._client.close()

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        async with self._calls:
            with _troubles():
                return await call()


async def _all(items: Any) -> list[Any]:
    return [item async for item in items]
