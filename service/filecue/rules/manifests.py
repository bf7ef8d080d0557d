"""Kubernetes Jobs as data: from a manifest and a run to the Job that is sent, and from its status to an outcome."""

import copy
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from filecue.rules import commands
from filecue.rules.runs import BATCH_BYTES, Result
from filecue.rules.templates import Context, RenderError, strings, template

Manifest = dict[str, Any]

# Only Jobs whose outcome has yet to be recorded have this label, so the watch stays small.
OPEN_LABEL = "filecue/open"
_RUN_LABEL = "filecue/run-id"
# The time to live that it gets once its outcome is on record. Before that, its removal would lose the outcome.
TTL_ANNOTATION = "filecue/ttl-seconds"
_TTL = 86400
# The name under which filecue made it. A copy has another.
_NAME_ANNOTATION = "filecue/name"
# What follows a container's own `$(NAME)`.
_EXPANDED = ("command", "args", "env")
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
# Ours to set, or what `kubectl get -o yaml` adds. An owner could remove the Job unread.
_NOT_PASSED_ON = ("generateName", "namespace", "ownerReferences", "resourceVersion", "uid", "managedFields")
# A Job's name is also a label's value, and the start of its pods' host names.
_LONGEST_LABEL = 63
_LONGEST_LIST_OF_INDEXES = 200
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def job_name(job: str, run_id: str, attempt: int, spec: Mapping[str, Any] | None = None) -> str:
    """Return the name of an attempt's Job, with the job's own name cut only as far as a Job of this `spec` needs."""
    tail = f"-{run_id.replace('-', '')}-{attempt}"
    room = _LONGEST_LABEL - len(tail) - len(_last_host_suffix(spec or {}))
    return job.replace("_", "-")[:room].rstrip("-") + tail


def _last_host_suffix(spec: Mapping[str, Any]) -> str:
    """Return what an Indexed Job adds to its name to make the host name of its last pod."""
    if spec.get("completionMode") != "Indexed":
        return ""
    completions = spec.get("completions")
    return f"-{completions - 1}" if isinstance(completions, int) and completions > 0 else "-0"


def attempt_of(job: Mapping[str, Any]) -> tuple[str, int] | None:
    """The run's id and the attempt's number. None for a Job that filecue didn't name, such as a copy of one."""
    metadata = job["metadata"]
    found = re.search(r"-([0-9]{1,9})$", metadata["name"])
    if not (found and metadata.get("annotations", {}).get(_NAME_ANNOTATION) == metadata["name"]):
        return None
    return metadata.get("labels", {}).get(_RUN_LABEL, ""), int(found[1])


def check(manifest: Manifest) -> Manifest:
    """Raises ValueError for what is no Job, or would let a file's name run as code."""
    if manifest.get("kind", "Job") != "Job" or manifest.get("apiVersion", "batch/v1") != "batch/v1":
        raise ValueError('must be a Job of batch/v1; for a CronJob that is in the cluster, write cronjob = "NAME"')
    manifest = dict(_without_nulls(manifest))
    try:
        containers = _containers(manifest)
    except (KeyError, TypeError, AttributeError):
        containers = []
    if not (containers and all(isinstance(each, dict) for each in containers)):
        raise ValueError("has no containers; list them under spec.template.spec.containers")
    for each in containers:
        if not all(_is_list_of(str, each.get(key, [])) for key in ("command", "args")):
            raise ValueError("a container's command and args must be lists, with numbers in quotes")
        env = each.get("env", [])
        if not (_is_list_of(dict, env) and all(isinstance(item.get("name"), str) for item in env)):
            raise ValueError("a container's env must be a list like [{name: MODE, value: fast}]")
        if not all(isinstance(item.get("value", ""), str) for item in env):
            raise ValueError("a value in a container's env must be text; put numbers, true and false in quotes")
    metadata = manifest.get("metadata", {})
    if not (
        isinstance(metadata, dict) and _is_list_of(dict, [metadata.get(key, {}) for key in ("labels", "annotations")])
    ):
        raise ValueError("metadata, its labels and its annotations must each be a mapping")
    ttl = manifest["spec"].get("ttlSecondsAfterFinished", 0)
    if not (type(ttl) is int and 0 <= ttl < 2**31):
        raise ValueError("spec.ttlSecondsAfterFinished must be a whole number of seconds")
    namespace = metadata.get("namespace", "default")
    if not (isinstance(namespace, str) and re.fullmatch(r"[a-z0-9-]*", namespace)):
        raise ValueError("metadata.namespace must be a namespace's name, with no placeholder")
    for key, text in strings(manifest):
        try:
            template(text)
        except ValueError as error:
            raise ValueError(f"{key.removeprefix('.')}: {error}") from None
    if any(template(script).variables for each in containers for script in _scripts(each)):
        raise ValueError(_script_problem("a placeholder", "FileName"))
    return manifest


def check_expansions(job: Manifest, env: Mapping[str, str], *, is_template: bool = True) -> None:
    """Raises RenderError if Kubernetes would put a name into a script, by whichever variable. `env` is the job's."""
    for container in _containers(job):
        named = {"FileName", "TRIGGER_RUN", *(name for name, text in env.items() if template(text).variables)}
        for variable in container.get("env", ()):
            value = variable.get("value", "")
            if named.intersection(_REFERENCE.findall(value)) or (is_template and template(value).variables):
                named.add(variable["name"])
        for script in _scripts(container):
            for name in sorted(named.intersection(_REFERENCE.findall(script))):
                raise RenderError(_script_problem(f"$({name})", name))


def _scripts(container: Manifest) -> Iterator[str]:
    """What a shell or another interpreter would run as code, in its command, its probes and its hooks."""
    lines = [[*container.get("command", ()), *container.get("args", ())]]
    lifecycle = container.get("lifecycle")
    for hook in (*map(container.get, _PROBES), *(lifecycle.values() if isinstance(lifecycle, dict) else ())):
        match hook:
            case {"exec": {"command": line}} if _is_list_of(str, line):
                lines.append(line)
    return (line[at] for line in lines for at in commands.scripts(line))


def _script_problem(what: str, variable: str) -> str:
    return f'{what} in a container\'s script would let a file name run as code; read the variable "${variable}" there'


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, a key with nothing after it is the same as no key."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _containers(job: Manifest) -> list[Manifest]:
    pod = job["spec"]["template"]["spec"]
    return [*pod.get("initContainers", ()), *pod["containers"]]


def _escape(text: str) -> str:
    """Kubernetes turns `$$` into `$`, and so leaves `$$(NAME)` as `$(NAME)`."""
    return text.replace("$", "$$")


def render(manifest: Manifest, context: Context) -> Manifest:
    """Values go into the parsed manifest, each string on its own. Raises RenderError."""

    def fill(value: Any, *, expanded: bool = False) -> Any:
        if isinstance(value, list):
            return [fill(item) for item in value]
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        return template(value, _escape if expanded else None).render(context) if isinstance(value, str) else value

    job: Manifest = copy.deepcopy(manifest)
    aside = [{key: each.pop(key) for key in _EXPANDED if key in each} for each in _containers(job)]
    job = dict(fill(job))
    for container, parts in zip(_containers(job), aside, strict=True):
        for key, items in parts.items():
            if key == "env":
                container[key] = [
                    {name: fill(item, expanded=name == "value") for name, item in each.items()} for each in items
                ]
            else:
                container[key] = commands.render(items, context, _escape)
    # `retries` says how often a run is tried. But a limit for the whole Job would override one for each index.
    if "backoffLimitPerIndex" not in job["spec"]:
        job["spec"].setdefault("backoffLimit", 0)
    job["spec"]["template"]["spec"].setdefault("restartPolicy", "Never")
    return job


def from_cronjob(cronjob: Mapping[str, Any], env: Mapping[str, str]) -> Manifest:
    """As `kubectl create job --from` makes it, but with no owner, whose history limit would remove it unread."""
    source = copy.deepcopy(cronjob["spec"]["jobTemplate"])
    metadata = source.get("metadata") or {}
    annotations = {"cronjob.kubernetes.io/instantiate": "manual", **metadata.get("annotations", {})}
    job = {"metadata": {"labels": metadata.get("labels", {}), "annotations": annotations}, "spec": source["spec"]}
    check_expansions(job, env, is_template=False)
    return job


def for_run(job: Manifest, name: str, run: Mapping[str, Any], environment: Mapping[str, str]) -> Manifest:
    """Name and label a Job, and give its containers the run. Raises RenderError."""
    described = json.dumps(run)
    environment = {**environment, **({"TRIGGER_RUN": described} if len(described) <= BATCH_BYTES else {})}
    ours = [{"name": variable, "value": _escape(value)} for variable, value in environment.items()]
    for container in _containers(job):
        # First, so that the container's own variables can refer to them.
        container["env"] = ours + [each for each in container.get("env", ()) if each.get("name") not in environment]
    metadata = {key: value for key, value in job.get("metadata", {}).items() if key not in _NOT_PASSED_ON}
    labels = {"app.kubernetes.io/managed-by": "filecue", _RUN_LABEL: run["id"], OPEN_LABEL: "true"}
    annotations = {TTL_ANNOTATION: str(job["spec"].pop("ttlSecondsAfterFinished", _TTL)), _NAME_ANNOTATION: name}
    metadata |= {
        "name": name,
        "labels": metadata.get("labels", {}) | labels,
        "annotations": metadata.get("annotations", {}) | annotations,
    }
    job = {**job, "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
    if any(_SURROGATE.search(text) for _, text in strings(job)):
        raise RenderError("a name is not valid UTF-8, and Kubernetes would change it; rename the file")
    return job


def outcome(job: Mapping[str, Any]) -> Result | None:
    """None until it has ended."""
    status = job.get("status") or {}
    for condition in status.get("conditions") or ():
        if condition["status"] == "True" and condition["type"] == "Complete":
            return Result("succeeded")
        if condition["status"] == "True" and condition["type"] == "Failed":
            cause = condition.get("message") or condition.get("reason") or "no reason given"
            if indexes := status.get("failedIndexes"):
                cause += f" ({indexes[:_LONGEST_LIST_OF_INDEXES]})"
            return Result("failed", f"its Job {job['metadata']['name']} failed: {cause}")
    return None


def telling_pod(pods: Sequence[Manifest], result: Result | None) -> Manifest | None:
    """Return the last pod that ended as its Job did, or else the last of all."""
    phase = "Succeeded" if result and result.outcome == "succeeded" else "Failed"
    alike = [pod for pod in pods if result and phase_of(pod) == phase]
    return max(alike or pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def phase_of(pod: Mapping[str, Any]) -> str | None:
    return (pod.get("status") or {}).get("phase")


def live_pods(pods: Sequence[Manifest]) -> list[Manifest]:
    return [pod for pod in pods if phase_of(pod) not in ("Succeeded", "Failed")]


def failures(pod: Mapping[str, Any]) -> Iterator[str]:
    """Why its containers have failed, which the Job's own status doesn't say."""
    status = pod.get("status") or {}
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        end = container.get("state", {}).get("terminated", {})
        if end.get("exitCode"):
            cause = "" if end.get("reason", "Error") == "Error" else f" ({end['reason']})"
            yield f"{container['name']} ended with status {end['exitCode']}{cause}"


def release_patch(job: Mapping[str, Any]) -> Manifest:
    ttl = (job["metadata"].get("annotations") or {}).get(TTL_ANNOTATION, "")
    return {
        "metadata": {"labels": {OPEN_LABEL: None}},
        "spec": {"ttlSecondsAfterFinished": int(ttl) if ttl.isdigit() else _TTL},
    }
