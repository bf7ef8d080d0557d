"""The calls to one namespace of one cluster, on plain dicts, so that fields newer than the client pass through."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams
from lightkube.config.kubeconfig import SingleConfig
from lightkube.core.generic_client import GenericAsyncClient
from lightkube.generic_resource import GenericNamespacedResource, create_api_info
from lightkube.types import CascadeType, PatchType

from filecue.rules.manifests import OPEN_LABEL, Manifest
from filecue.system import tls

T = TypeVar("T")

_CALLS_AT_ONCE = 16
_TIMEOUT = 15.0
# A connection can die without a word, so no watch is trusted for longer.
_WATCH_SECONDS = 120


class _Job(GenericNamespacedResource):
    _api_info = create_api_info("batch", "v1", "Job", "jobs")


class _CronJob(GenericNamespacedResource):
    _api_info = create_api_info("batch", "v1", "CronJob", "cronjobs")


class _Pod(GenericNamespacedResource):
    _api_info = create_api_info("", "v1", "Pod", "pods")


class _Event(GenericNamespacedResource):
    _api_info = create_api_info("", "v1", "Event", "events")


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
        after = error.response.headers.get("Retry-After", "")
        message = error.status.message if isinstance(error, ApiError) else None
        raise _refusal(error.response.status_code, message, int(after) if after.isdecimal() else 0) from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.UnsupportedProtocol) as error:
        raise Trouble(f"can't reach the API server: {str(error) or 'no answer'}", sent=False) from None
    except (ConfigError, FileNotFoundError, PermissionError) as error:
        raise Trouble(f"can't get its credentials: {error}", sent=False) from None
    except (httpx2.HTTPError, msgspec.DecodeError, OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, httpx2.LocalProtocolError | UnicodeEncodeError):
            # The error's own text would quote the token.
            raise Trouble("its token has a line break or another stray character", sent=False) from None
        if not isinstance(error, httpx2.HTTPError | OSError):
            raise Trouble("the API server, or the kubeconfig's exec program, gave an answer in no known form") from None
        raise Trouble(f"no answer from the API server: {str(error) or type(error).__name__}") from None


def _refusal(status: int | None, message: str | None, wait: int = 0) -> Trouble:
    reason = f"the API server answered {status}" + (f": {message.strip()[:1000]}" if message else "")
    return Trouble(reason, status, wait=min(wait, 60))


class _ConnectionParams(ConnectionParams):
    """The client's own, with filecue's rules of trust in the TLS context that it builds from the kubeconfig."""

    def httpx_params(self, config: SingleConfig) -> dict[str, Any]:
        params = super().httpx_params(config)
        tls.accept_private_authorities(params["verify"])
        return params


class _Client(AsyncClient):
    """`AsyncClient` takes no TLS context, and with a transport of ours it would ignore the proxy variables."""

    def __init__(self, config: SingleConfig, namespace: str | None) -> None:
        self._timeout = httpx2.Timeout(_TIMEOUT)
        self._client = GenericAsyncClient(_ConnectionParams(self._timeout), config, namespace, field_manager="filecue")


def _connect(kubeconfig: str | None, context: str | None, namespace: str | None) -> AsyncClient:
    """Blocks, to read the credentials. Raises ValueError."""
    path = kubeconfig or os.environ.get("KUBECONFIG", "").partition(":")[0]
    try:
        config = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get(context)
        if config is None or config.user is None:
            raise ConfigError("its context names no user")
        return _Client(config, namespace)
    except (yaml.YAMLError, ssl.SSLError, httpx2.InvalidURL, KeyError, TypeError, AttributeError, ValueError) as error:
        # The error's own text could quote a token.
        raise ValueError(f"its kubeconfig is not valid ({type(error).__name__}); try it with kubectl") from None
    except (ConfigError, OSError) as error:
        way_out = "set kubeconfig or KUBECONFIG or, in a pod, mount its service account's token"
        raise ValueError(
            f"no way into a cluster: {error}; {'check kubeconfig and context' if path else way_out}"
        ) from None


class Api:
    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        """Raises ValueError."""
        self.kubeconfig = kubeconfig
        self._client = _connect(kubeconfig, context, namespace)
        # Those with older credentials, which calls may still be using.
        self._retired: list[AsyncClient] = []
        self._not_before = self._next_renewal = 0.0
        self.namespace: str = self._client.namespace
        self.context: str = self._client.config.context_name
        self.server = str(httpx2.URL(self._client.config.cluster.server).copy_with(userinfo=b""))
        # Its latest call had no answer.
        self.is_silent = False
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def create(self, job: Manifest) -> Manifest:
        # Without strict validation, which `create` can't ask for, a mistyped key would be dropped in silence.
        body, strictly = _Job.from_dict(job), {"fieldValidation": "Strict"}
        return dict(await self._call(lambda: self._client._client.request("post", obj=body, params=strictly)))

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

    async def refusals(self, job: str) -> list[Manifest]:
        """Return the events that say why a pod of this Job could not be made."""
        fields: dict[str, Any] = {"involvedObject.kind": "Job", "involvedObject.name": job, "reason": "FailedCreate"}
        return await self._call(lambda: _all(self._client.list(_Event, fields=fields)))

    async def log(self, pod: str, container: str, lines: int) -> str:
        return "".join(await self._call(lambda: _all(self._client.log(pod, container=container, tail_lines=lines))))

    async def open_jobs(self) -> tuple[list[Manifest], str]:
        """With the version from which to watch them."""

        async def read() -> tuple[list[Manifest], str]:
            listing = self._client.list(_Job, namespace=self.namespace, labels={OPEN_LABEL: "true"}, chunk_size=500)
            return await _all(listing), listing.resourceVersion

        return await self._call(read)

    @asynccontextmanager
    async def changes(self, version: str) -> AsyncIterator[AsyncIterator[tuple[str, Manifest]]]:
        """One request. The client's own watch reconnects with no pause, and splits events at a U+0085 in a name."""
        client: Any = self._client._client
        params = {"labelSelector": f"{OPEN_LABEL}=true", "resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
        request = client.prepare_request("list", _Job, namespace=self.namespace, watch=True, params=params)
        request.timeout = httpx2.Timeout(_TIMEOUT, read=_WATCH_SECONDS + _TIMEOUT)
        with _troubles():
            response = await client.send(client.build_adapter_request(request), stream=True)
        async with aclosing(response), aclosing(_events(response)) as events:
            if not response.is_success:
                with _troubles():
                    await response.aread()
                    client.raise_for_status(response)
            yield events

    async def close(self) -> None:
        for client in (*self._retired, self._client):
            await client.close()

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        async with self._calls:
            # A Retry-After holds for all, or each run of a backlog would have to be told in turn.
            while (pause := self._not_before - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(pause)
            try:
                with _troubles():
                    answer = await call()
            except Trouble as trouble:
                self.is_silent = trouble.status is None
                if trouble.status == 429:
                    self._not_before = max(self._not_before, time.monotonic() + trouble.wait)
                elif trouble.status in (None, 401):
                    self._renew()
                raise
            self.is_silent = False
            return answer

    def _renew(self) -> None:
        """Take up new credentials for the same server. Another server would not have the Jobs that are under way."""
        if time.monotonic() < self._next_renewal:
            return
        self._next_renewal, old = time.monotonic() + 1, self._client.config
        with suppress(ValueError):
            client = _connect(self.kubeconfig, self.context, self.namespace)
            if client.config.user != old.user and client.config.cluster.server == old.cluster.server:
                self._retired.append(self._client)
                self._client = client


async def _events(response: httpx2.Response) -> AsyncGenerator[tuple[str, Manifest], None]:
    rest = b""
    with _troubles():
        async for chunk in response.aiter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            for event in map(msgspec.json.decode, lines):
                if event["type"] == "ERROR":
                    raise _refusal(event["object"].get("code"), event["object"].get("message"))
                yield event["type"], event["object"]


async def _all(items: Any) -> list[Any]:
    return [item async for item in items]
