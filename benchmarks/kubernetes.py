"""200 Kubernetes Jobs in flight, on the tests' real API server and controller manager, with no kubelet.

- filecue runs with `concurrency = 200` and `settle = 0`, and is timed from the first rename until a watch has
  shown the last Job. A plain client, timed likewise, sends the same manifest with 16 requests at a time.
- Once every Job has its pod, filecue's CPU is read over 10 seconds, and its watches from the API server's metrics.
- Then the pods are ended, 16 at a time. filecue is timed from when the watch has shown the last Job's end until the
  last file is moved. Its memory is the peak of the whole round.

Each file must get exactly one Job. Each figure is the median of three interleaved rounds. The servers share the
machine, and their speed bounds both contenders. Needs what .ci/install-cluster installs.
"""

import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import PATIENCE
from benchmarks.report import CPU_SHARE, MEMORY, Quantity, Row, Target, Unmeasured
from benchmarks.rounds import Samples, interleave
from benchmarks.service import filecue
from benchmarks.workspace import Workspace, stage
from tests.support.cluster import Cluster

AT_ONCE = 16
PLAIN = f"plain client, {AT_ONCE} at a time"
SECONDS = Quantity(" s")
LAG = Quantity(" ms", 1000)
WATCHES = Quantity("")
_POD = {"restartPolicy": "Never", "containers": [{"name": "load", "image": "load:1", "args": ["{{ file.path }}"]}]}
_JOB = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "template": {"spec": _POD}}}


def run(workspace: Workspace) -> Iterator[Row]:
    count, rounds, quiet = (20, 1, 1.0) if workspace.quick else (200, 3, 10.0)
    work = f"{count} Kubernetes Jobs"
    try:
        with workspace.scratch() as home, _cluster(home) as cluster:
            contenders = {"filecue": partial(_filecue, cluster, count, quiet), PLAIN: partial(_plain, cluster, count)}
            results = interleave(workspace, work, contenders, rounds)
    except Unmeasured as reason:
        yield Row(work, SECONDS, reason, None, None, Target(1))
        return
    yield results.row(f"{work}: from the files to the Jobs", SECONDS, PLAIN)
    yield results.row(f"{work}: CPU while in flight", CPU_SHARE, None)
    yield results.row(f"{work}: peak memory", MEMORY, None)
    yield results.row(f"{work}: watches", WATCHES, None, Target(1), statistic=max)
    yield results.row(f"{work}: from the last end to the last file moved", LAG, None)


@contextmanager
def _cluster(home: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(closing(Cluster(home)))
            cluster.start()
        except (AssertionError, pytest.skip.Exception, pytest.fail.Exception) as error:
            raise Unmeasured(f"the cluster: {str(error).splitlines()[0]}") from None
        yield cluster


class _Namespace:
    """A new one, and a plain client for it."""

    def __init__(self, cluster: Any) -> None:
        self.name: str = cluster.namespace()
        self._cluster = cluster
        self._jobs = f"/apis/batch/v1/namespaces/{self.name}/jobs"
        self._tls = ssl.create_default_context(cafile=cluster.ca)
        self._token = json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]

    def create_jobs(self, count: int) -> None:
        jobs = [_JOB | {"metadata": {"name": f"plain-{number}"}} for number in range(count)]
        self._send_all("POST", [(f"{self._jobs}?fieldValidation=Strict", job) for job in jobs])

    def wait_for_pods(self, count: int) -> list[str]:
        deadline = time.monotonic() + PATIENCE
        while len(pods := self._cluster.pods(self.name)) < count:
            if time.monotonic() > deadline:
                raise Unmeasured(f"the controller manager made {len(pods)} of {count} pods")
            time.sleep(1)
        return [pod["metadata"]["name"] for pod in pods]

    def end_pods(self, pods: Sequence[str]) -> None:
        paths = (f"/api/v1/namespaces/{self.name}/pods/{pod}/status" for pod in pods)
        self._send_all("PATCH", [(path, {"status": {"phase": "Succeeded"}}) for path in paths])

    def watches(self) -> float:
        """Those on the Jobs of one namespace. The controllers watch all namespaces at once."""
        with closing(self._connect()) as connection:
            lines = self._send(connection, "GET", "/metrics").read().decode().splitlines()
        text = "".join(f"{line}\n" for line in lines if line.startswith("apiserver_longrunning_requests{"))
        wanted = {"resource": "jobs", "scope": "namespace", "verb": "WATCH"}.items()
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(sample.value for sample in samples if wanted <= sample.labels.items())

    def time_until(
        self, count: int, counts: Callable[[Any], object], cause: Callable[[], object]
    ) -> tuple[float, float]:
        """When the cause began, and when a watch had shown that many Jobs that count."""
        seen, version, caused = set(), "0", None
        with closing(self._connect()) as connection, ThreadPoolExecutor(1) as beside:
            start = time.monotonic()
            # A busy API server ends the watches that fall behind.
            while time.monotonic() < start + PATIENCE:
                query = f"watch=true&resourceVersion={version}&timeoutSeconds=30"
                events = self._send(connection, "GET", f"{self._jobs}?{query}")
                if caused is None:
                    start, caused = time.monotonic(), beside.submit(cause)
                for job in (json.loads(line)["object"] for line in events):
                    version = job["metadata"].get("resourceVersion", "0")
                    if job["kind"] == "Job" and counts(job):
                        seen.add(job["metadata"]["name"])
                    if len(seen) == count:
                        return start, time.monotonic()
                events.read()
                if caused.done():
                    caused.result()
        raise Unmeasured(f"stalled after {len(seen)} of {count} Jobs")

    def _send_all(self, method: str, requests: Sequence[tuple[str, object]]) -> None:
        remaining, lock = list(requests), threading.Lock()

        def work() -> None:
            with closing(self._connect()) as connection:
                while True:
                    with lock:
                        if not remaining:
                            return
                        path, body = remaining.pop()
                    self._send(connection, method, path, body).read()

        with ThreadPoolExecutor(AT_ONCE) as pool:
            for worker in [pool.submit(work) for _ in range(AT_ONCE)]:
                worker.result()

    def _connect(self) -> HTTPSConnection:
        return HTTPSConnection("127.0.0.1", self._cluster.port, context=self._tls, timeout=2 * PATIENCE)

    def _send(self, connection: HTTPSConnection, method: str, path: str, body: object = None) -> HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 400:
            raise Unmeasured(f"the API server answered {response.status} to {method} {path}")
        return response


def _plain(cluster: Any, count: int, _scratch: Path) -> Samples:
    namespace = _Namespace(cluster)
    start, made = namespace.time_until(count, bool, partial(namespace.create_jobs, count))
    # Or the next round would share the servers with this one.
    namespace.wait_for_pods(count)
    return {SECONDS: [made - start]}


def _filecue(cluster: Any, count: int, quiet: float, scratch: Path) -> Samples:
    namespace, folder, done = _Namespace(cluster), scratch / "in", scratch / "done"
    folder.mkdir()
    done.mkdir()
    files = stage(scratch, count)
    job = {
        "concurrency": count,
        "kubernetes.manifest": json.dumps(_JOB),
        "kubernetes.kubeconfig": str(cluster.kubeconfig),
        "kubernetes.namespace": namespace.name,
    }
    with filecue(scratch, folder, job, **{"on_success.move": str(done)}) as service:
        process = service.process
        start, made = namespace.time_until(count, bool, lambda: [file.rename(folder / file.name) for file in files])
        pods = namespace.wait_for_pods(count)
        # The Jobs' status follows their pods, and those events are not part of being in flight.
        namespace.time_until(count, lambda job: job["status"].get("active"), lambda: None)
        cpu, began = process.cpu(), time.monotonic()
        time.sleep(quiet)
        share = (process.cpu() - cpu) / (time.monotonic() - began)
        watches = namespace.watches()
        end_pods = partial(namespace.end_pods, pods)
        _, ended = namespace.time_until(count, lambda job: job["status"].get("completionTime"), end_pods)
        process.wait_until(lambda: len(list(done.glob("*.csv"))) == count, "the files to be moved")
        lag, memory = time.monotonic() - ended, process.peak_memory()
    if (jobs := len(cluster.jobs(namespace.name))) != count:
        raise Unmeasured(f"made {jobs} Jobs for {count} files")
    return {SECONDS: [made - start], CPU_SHARE: [share], MEMORY: [memory], WATCHES: [watches], LAG: [lag]}
