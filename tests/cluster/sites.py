"""A service whose jobs are Kubernetes Jobs."""

import copy
import json
import os
import re
from pathlib import Path

from tests.support.service import wait_for

_RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces"
# As docs/kubernetes-jobs.md lists them.
RIGHTS = [
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "list", "watch", "patch", "delete"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
    {"apiGroups": ["batch"], "resources": ["cronjobs"], "resourceNames": ["nightly"], "verbs": ["get"]},
]


def job(pod=None, access=None, **keys):
    spec = {"containers": [{"name": "main", "image": "load:1"}]} | (pod or {})
    return {"kubernetes": {"manifest": {"spec": {"template": {"spec": spec}}}} | (access or {})} | keys


def expand(text, variables):
    """As a kubelet does."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def as_started(made):
    """The arguments and the variables that a Job's container would get."""
    container, variables = made["spec"]["template"]["spec"]["containers"][0], {}
    for each in container["env"]:
        variables[each["name"]] = expand(each.get("value", ""), variables)
    return [expand(word, variables) for word in container.get("args", ())], variables


def taken_aside(made, folder, name):
    """Where a file of this folder lies during the Job's run. The Job must have been given that path."""
    path = Path(folder, f".filecue-{made['metadata']['labels']['filecue/run-id']}", name)
    variables = as_started(made)[1]
    assert variables["FileName"] == json.loads(variables["TRIGGER_RUN"])["files"][0]["path"] == str(path)
    return path


class Site:
    """A service with a namespace of its own, and only the documented rights there. Each job has its own folder."""

    def __init__(self, cluster, filecue, proxy=None):
        self.cluster, self.filecue, self.proxy = cluster, filecue, proxy
        self.namespace = self._own_namespace = cluster.namespace()
        self.grant("documented", RIGHTS)
        self.kubeconfig = self._direct = cluster.kubeconfig_for(self.namespace, "default")
        if proxy:
            self.kubeconfig = proxy.kubeconfig(self.kubeconfig, filecue.home / "kubeconfig")
        filecue.env = {name: value for name, value in filecue.env.items() if not name.lower().endswith("_proxy")}

    def annex(self, name=None, rights=RIGHTS):
        """The same service, as seen in another namespace, where by default it has the same rights."""
        other = copy.copy(self)
        other.namespace = self.cluster.namespace(name=name)
        other.grant("documented", rights)
        return other

    @property
    def batch(self):
        return f"/apis/batch/v1/namespaces/{self.namespace}"

    def revoke(self, name):
        self.cluster.request("DELETE", f"{_RBAC}/{self.namespace}/rolebindings/{name}")

    def grant(self, name, rules):
        rbac = f"{_RBAC}/{self.namespace}"
        self.cluster.request("POST", f"{rbac}/roles", {"metadata": {"name": name}, "rules": rules})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": self._own_namespace}],
        }
        self.cluster.request("POST", f"{rbac}/rolebindings", binding)

    def with_token(self, token):
        """The path of a second kubeconfig, which bypasses the proxy and has this token or else the right one."""
        settings, path = json.loads(self._direct.read_text()), self.filecue.home / "second-kubeconfig"
        settings["users"][0]["user"] |= {"token": token} if token else {}
        path.write_text(json.dumps(settings))
        return path

    def configure(self, **jobs):
        """Each job gets a trigger of its name, with the keys that it has under `trigger`."""
        triggers = {}
        for name, settings in jobs.items():
            settings.get("kubernetes", {}).setdefault("kubeconfig", self.kubeconfig)
            (self.filecue.home / name).mkdir(exist_ok=True)
            disposals = {"on_success": {"move": "done"}, "on_failure": {"move": "failed"}}
            triggers[name] = {"path": name, "job": name, "settle": 0.05} | disposals | settings.pop("trigger", {})
        return self.filecue.configure(top={"triggers": triggers, "jobs": jobs})

    def deliver(self, name, *files):
        for file in files:
            (self.filecue.home / name / file).touch()

    def jobs(self, name):
        return [each for each in self.cluster.jobs(self.namespace) if each["metadata"]["name"].startswith(f"{name}-")]

    def wait_job(self, name, file, attempt=1):
        def find():
            for each in self.jobs(name):
                variables = as_started(each)[1]
                if (os.path.basename(variables["FileName"]), variables["TRIGGER_ATTEMPT"]) == (file, str(attempt)):
                    return each
            return None

        return wait_for(find)

    def read(self, made):
        return self.cluster.request("GET", f"{self.batch}/jobs/{made['metadata']['name']}")

    def finish(self, made, succeeded=True, index=None):
        self.cluster.finish(self.namespace, made["metadata"]["name"], succeeded, index)

    def wait_ended(self, made):
        wait_for(lambda: self.read(made)["status"].get("completionTime"))

    def is_released(self, made):
        return "ttlSecondsAfterFinished" in self.read(made)["spec"]

    def delete(self, made):
        self.cluster.request("DELETE", f"{self.batch}/jobs/{made['metadata']['name']}?propagationPolicy=Background")

    def wait_pod(self, made):
        pods = wait_for(lambda: self.cluster.pods(self.namespace, f"job-name={made['metadata']['name']}"))
        return f"/api/v1/namespaces/{self.namespace}/pods/{pods[0]['metadata']['name']}"

    def log(self, event, name):
        return [line for line in self.filecue.log(event) if line.get("trigger") == name]

    def wait_log(self, event, name, count=1):
        wait_for(lambda: len(self.log(event, name)) >= count)
        return self.log(event, name)

    def wait_moved(self, folder, file, timeout=30):
        wait_for((self.filecue.home / folder / file).exists, timeout)

    def wait_looks_at_pods(self, made):
        """Until the service has looked for this Job's pods often enough to show that it waits for them."""
        query = {"labelSelector": f"job-name={made['metadata']['name']}"}
        wait_for(lambda: [request.query for request in self.proxy.seen("list pods")].count(query) >= 3)


def make_cronjob(site, name):
    pod = {"restartPolicy": "OnFailure", "containers": [{"name": "main", "image": "report:2", "args": ["{{ as is }}"]}]}
    template = {"metadata": {"labels": {"team": "billing"}}, "spec": {"template": {"spec": pod}}}
    spec = {"schedule": "0 0 * * *", "suspend": True, "jobTemplate": template}
    site.cluster.request("POST", f"{site.batch}/cronjobs", {"metadata": {"name": name}, "spec": spec})
