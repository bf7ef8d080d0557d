"""Kubernetes Jobs as data: from a manifest and a run to the Job that is sent, and from its status to an outcome."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from filecue.rules import commands
from filecue.rules.runs import BATCH_BYTES, Result
from filecue.rules.templates import Context, RenderError, template

Manifest = dict[str, Any]

# Only Jobs whose outcome has yet to be recorded have this label, so the watch stays small.
OPEN_LABEL = "filecue/open"
# The time to live that it gets once its outcome is on record. Before that, its removal would lose the outcome.
TTL_ANNOTATION = "filecue/ttl-seconds"
_TTL = 86400
# What follows a container's own `$(NAME)`.
_EXPANDED = ("command", "args", "env")
_FROM_NAMES = re.compile(r"\$\((FileName|TRIGGER_RUN)\)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def job_name(job: str, run_id: str, attempt: int) -> str:
    """At most 63 characters, as it is also a label's value."""
    tail = f"-{run_id.replace('-', '')}-{attempt}"
    return job.replace("_", "-")[: 63 - len(tail)].rstrip("-") + tail


def strings(value: object, key: str = "manifest") -> Iterator[tuple[str, str]]:
    """Each string in it, with its key."""
    if isinstance(value, str):
        yield key, value
    for name, item in value.items() if isinstance(value, dict) else ():
        yield from strings(item, f"{key}.{name}")
    for number, item in enumerate(value) if isinstance(value, list) else ():
        yield from strings(item, f"{key}[{number}]")


def check(manifest: Manifest) -> Manifest:
    """Raises ValueError for what is no Job, or would let a file's name run as code."""
    if manifest.get("kind", "Job") != "Job" or manifest.get("apiVersion", "batch/v1") != "batch/v1":
        raise ValueError('must be a Job of batch/v1; for a CronJob that is in the cluster, write cronjob = "NAME"')
    try:
        containers = _containers(manifest)
        lines = [[*each.get("command", ()), *each.get("args", ())] for each in containers]
        has_lists = all(isinstance(each.get(key, []), list) for each in containers for key in _EXPANDED)
        namespace = manifest.get("metadata", {}).get("namespace", "")
    except (KeyError, TypeError, AttributeError):
        containers = []
    if not containers:
        raise ValueError("has no containers; list them under spec.template.spec.containers")
    if not (has_lists and all(isinstance(word, str) for line in lines for word in line)):
        raise ValueError("a container's command, args and env must be lists, and numbers in the first two be quoted")
    if "{" in str(namespace):
        raise ValueError("metadata.namespace can't hold a placeholder")
    for key, text in strings(manifest):
        try:
            template(text)
        except ValueError as error:
            raise ValueError(f"{key.removeprefix('manifest.')}: {error}") from None
    for line in lines:
        if any(template(line[at]).variables for at in commands.scripts(line)):
            raise ValueError(_script_problem("a placeholder"))
    _check_expansions(manifest)
    return manifest


def _check_expansions(job: Manifest) -> None:
    for container in _containers(job):
        line = [*container.get("command", ()), *container.get("args", ())]
        if any(_FROM_NAMES.search(line[at].replace("$$", "")) for at in commands.scripts(line)):
            raise RenderError(_script_problem("$(FileName)"))


def _script_problem(what: str) -> str:
    return f'{what} in a container\'s script would let a file name run as code; read the variable "$FileName" there'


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
    # `retries` says how often a run is tried.
    job["spec"].setdefault("backoffLimit", 0)
    job["spec"]["template"]["spec"].setdefault("restartPolicy", "Never")
    return job


def from_cronjob(cronjob: Mapping[str, Any]) -> Manifest:
    """As `kubectl create job --from` makes it, but with no owner, whose history limit would remove it unread."""
    source = copy.deepcopy(cronjob["spec"]["jobTemplate"])
    metadata = source.get("metadata") or {}
    annotations = {"cronjob.kubernetes.io/instantiate": "manual", **metadata.get("annotations", {})}
    job = {"metadata": {"labels": metadata.get("labels", {}), "annotations": annotations}, "spec": source["spec"]}
    _check_expansions(job)
    return job


def for_run(job: Manifest, name: str, run: Mapping[str, Any], environment: Mapping[str, str]) -> Manifest:
    """Name and label a Job, and give its containers the run. Raises RenderError."""
    described = json.dumps(run)
    environment = {**environment, **({"TRIGGER_RUN": described} if len(described) <= BATCH_BYTES else {})}
    ours = [{"name": variable, "value": _escape(value)} for variable, value in environment.items()]
    for container in _containers(job):
        # First, so that the container's own variables can refer to them.
        container["env"] = ours + [each for each in container.get("env", ()) if each.get("name") not in environment]
    metadata = {
        key: value for key, value in job.get("metadata", {}).items() if key not in ("generateName", "namespace")
    }
    labels = {"app.kubernetes.io/managed-by": "filecue", "filecue/run-id": run["id"], OPEN_LABEL: "true"}
    annotations = {TTL_ANNOTATION: str(job["spec"].pop("ttlSecondsAfterFinished", _TTL))}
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
    for condition in (job.get("status") or {}).get("conditions") or ():
        if condition["status"] == "True" and condition["type"] == "Complete":
            return Result("succeeded")
        if condition["status"] == "True" and condition["type"] == "Failed":
            cause = condition.get("message") or condition.get("reason") or "no reason given"
            return Result("failed", f"its Job {job['metadata']['name']} failed: {cause}")
    return None


def release_patch(job: Mapping[str, Any]) -> Manifest:
    ttl = (job["metadata"].get("annotations") or {}).get(TTL_ANNOTATION, "")
    return {
        "metadata": {"labels": {OPEN_LABEL: None}},
        "spec": {"ttlSecondsAfterFinished": int(ttl) if ttl.isdigit() else _TTL},
    }
