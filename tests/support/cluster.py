"""A real Kubernetes control plane on loopback. It has no kubelet, so pods stay Pending until a test ends them."""

import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from tests.support.needs import need
from tests.support.service import wait_for

# Filled by .ci/install-cluster.
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "filecue-tests"
CONTROLLERS = "job,garbagecollector,serviceaccount,ttl-after-finished,resourcequota,deployment,replicaset,statefulset"
# Under emulation, on a busy machine.
START_TIMEOUT = 170
# Memory is cheaper here than the time that collecting it takes.
GO_SETTINGS = {"GOGC": "400"}


def program(name):
    path = shutil.which(name, path=INSTALLED / "bin") or shutil.which(name)
    need(path, f"the program {name}, which .ci/install-cluster installs")
    return path


def free_ports(number):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        return [each.getsockname()[1] for each in sockets]


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Cluster:
    """`kubeconfig` is the path of an administrator's. Each server's log is in `home`."""

    def __init__(self, home):
        self.home = home
        self._programs = {name: program(name) for name in ("etcd", "kube-apiserver", "kube-controller-manager")}
        self._processes = {}
        self._numbers = count(1)
        self._token = secrets.token_hex()
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = home / "server.crt"
        self._key = home / "server.key"
        self._make_certificate()
        self._tls = ssl.create_default_context(cafile=self.ca)
        (home / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.kubeconfig = self._write_kubeconfig("admin", self._token, "default")

    def start(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._spawn(
            "etcd",
            data_dir=self.home / "etcd",
            listen_client_urls=client,
            advertise_client_urls=client,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        self.start_api()
        self._spawn(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers=CONTROLLERS,
            secure_port=0,
            leader_elect="false",
            kube_api_qps=500,
            kube_api_burst=500,
        )

    def start_api(self):
        self._spawn(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{self._etcd_port}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="127.96.0.0/24",
            authorization_mode="RBAC",
            token_auth_file=self.home / "tokens.csv",
            tls_cert_file=self.ca,
            tls_private_key_file=self._key,
            service_account_key_file=self._key,
            service_account_signing_key_file=self._key,
            service_account_issuer=self.url,
            profiling="false",
        )
        self._wait(lambda: self._send("GET", "/readyz")[0] == 200)

    def stop_api(self):
        self._kill("kube-apiserver")

    def close(self):
        for name in reversed(list(self._processes)):
            self._kill(name)

    def request(self, method, path, body=None):
        """As the administrator. The reply's JSON, or `ApiError`. A PATCH is a merge patch."""
        status, text = self._send(method, path, body)
        if status >= 400:
            raise ApiError(status, text)
        return json.loads(text)

    def namespace(self, labels=None, name=None):
        """The name of a new one, in which pods can be made."""
        name = name or f"test-{next(self._numbers)}"
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})
        # This also waits for the controller manager, which `start` doesn't.
        self._wait(lambda: self._send("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default")[0] == 200)
        return name

    def kubeconfig_for(self, namespace, service_account):
        """The path of a kubeconfig with only that account's rights, whose context is in its namespace."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.request("POST", path, {"spec": {}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{service_account}", token, namespace)

    def jobs(self, namespace):
        return self.request("GET", f"/apis/batch/v1/namespaces/{namespace}/jobs")["items"]

    def pods(self, namespace, selector=""):
        return self.request("GET", f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]

    def finish(self, namespace, job_name, succeeded=True, index=None):
        """Waits for the Job's pending pod and ends it as a kubelet would. The Job follows a moment later."""
        selector = f"job-name={job_name}"
        if index is not None:
            selector += f",batch.kubernetes.io/job-completion-index={index}"

        def pending():
            pods = self.pods(namespace, selector)
            return [pod for pod in pods if pod["status"]["phase"] == "Pending"]

        pod = wait_for(pending, 90)[0]
        state = {"terminated": {"exitCode": 0 if succeeded else 1, "reason": "Completed" if succeeded else "Error"}}
        containers = [
            {"name": each["name"], "image": each["image"], "imageID": "", "state": state}
            for each in pod["spec"]["containers"]
        ]
        status = {"phase": "Succeeded" if succeeded else "Failed", "containerStatuses": containers}
        self.request(
            "PATCH", f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}/status", {"status": status}
        )

    def _send(self, method, path, body=None):
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def _wait(self, condition):
        def holds():
            for name, process in self._processes.items():
                assert process.poll() is None, f"{name} ended:\n{(self.home / f'{name}.log').read_text()[-3000:]}"
            try:
                return condition()
            except OSError:
                return False

        # Asking more often would take the processor from a server that is starting.
        wait_for(lambda: holds() or time.sleep(0.3), START_TIMEOUT)

    def _spawn(self, name, **flags):
        command = [self._programs[name], *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
        with (self.home / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | GO_SETTINGS
            )

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _make_certificate(self):
        options = "-x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=filecue-tests"
        command = [program("openssl"), "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*command, "-keyout", self._key, "-out", self.ca], check=True, capture_output=True)

    def _write_kubeconfig(self, name, token, namespace):
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path = self.home / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(settings))
        return path
