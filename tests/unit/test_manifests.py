import copy
import json
import re
import sys

import pytest
import yaml

from filecue.config.load import load
from filecue.rules import manifests
from filecue.rules.runs import BATCH_BYTES
from filecue.rules.templates import Context, RenderError

RUN_ID = "01a2d765-b580-749e-8052-c1620abfa014"


def manifest(metadata=None, spec=None, **container):
    pod = {"containers": [{"name": "main", "image": "load:1"} | container]}
    return {"metadata": metadata or {}, "spec": {"template": {"spec": pod}} | (spec or {})}


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def run_of(*names):
    files = [{"path": f"/in/{name}", "relative": name, "event": "created"} for name in names]
    return {"id": RUN_ID, "trigger": "t", "job": "j", "attempt": 1, "params": {}, "files": files}


def build(source, *names, **environment):
    run = run_of(*names)
    return manifests.for_run(manifests.render(manifests.check(source), Context(run, 0)), "j-1", run, environment)


@pytest.fixture
def read():
    """The job that these variables describe."""

    def read(**variables):
        environ = {"FILECUE_TRIGGERS__T__PATH": "/in", "FILECUE_TRIGGERS__T__JOB": "j"}
        for name, value in variables.items():
            environ[f"FILECUE_JOBS__J__{name}"] = value if isinstance(value, str) else json.dumps(value)
        return load(None, environ).jobs["j"]

    return read


@pytest.mark.parametrize("job", ["j", "load_orders", "a_" * 40, "ab_" * 40])
def test_a_name_is_a_valid_label_and_tells_attempts_apart(job):
    names = {manifests.job_name(job, RUN_ID, attempt) for attempt in (1, 2, 1000)}
    assert len(names) == 3
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,61}[0-9]", name) and RUN_ID.replace("-", "") in name for name in names)


@pytest.mark.parametrize(("completions", "last_index"), [(None, 0), (10, 9), (11, 10), (2**31 - 1, 2**31 - 2)])
def test_a_name_is_cut_just_enough_for_the_host_name_of_the_last_index(completions, last_index):
    spec = {"completionMode": "Indexed", "completions": completions}
    assert len(f"{manifests.job_name('a' * 40, RUN_ID, 1, spec)}-{last_index}") == 63
    assert manifests.job_name("short", RUN_ID, 1, spec) == manifests.job_name("short", RUN_ID, 1)


def test_a_dollar_in_a_name_is_escaped_only_where_kubernetes_expands_it():
    text = "$(OWN) {{ file.name }}"
    source = manifest(command=[text], args=[text], env=[{"name": "A", "value": text}], workingDir=text)
    container = container_of(build(source, "$(B)", FileName="/in/$(B)"))
    values = {each["name"]: each["value"] for each in container["env"]}
    assert container["command"] == container["args"] == [values["A"]] == ["$(OWN) $$(B)"]
    assert (container["workingDir"], values["FileName"]) == ("$(OWN) $(B)", "/in/$$(B)")
    assert json.loads(values["TRIGGER_RUN"].replace("$$", "$")) == run_of("$(B)")


def test_a_batch_becomes_one_argument_a_file_and_no_name_an_option():
    assert container_of(build(manifest(args=["{{ files }}"]), "a b", "$c"))["args"] == ["/in/a b", "/in/$$c"]
    assert container_of(build(manifest(args=["{{ file.name }}"]), "-rf"))["args"] == ["./-rf"]


def test_one_run_leaves_nothing_in_the_manifest_for_the_next():
    source = manifest({"labels": {"a": "b"}}, {"ttlSecondsAfterFinished": 5}, env=[{"name": "A", "value": "b"}])
    before, run = copy.deepcopy(source), run_of("a")
    manifests.for_run(manifests.render(source, Context(run, 0)), "j-1", run, {"B": "c"})
    assert source == before


def test_kubernetes_retries_nothing_unless_the_manifest_says_so():
    spec = build(manifest(), "a")["spec"]
    assert (spec["backoffLimit"], spec["template"]["spec"]["restartPolicy"]) == (0, "Never")
    assert build(manifest(spec={"backoffLimit": 3}), "a")["spec"]["backoffLimit"] == 3


def test_every_container_gets_our_variables_first_and_once():
    source = manifest(env=[{"name": "OWN", "value": "$(FileName)"}, {"name": "FileName", "value": "theirs"}])
    source["spec"]["template"]["spec"]["initContainers"] = [{"name": "first"}]
    pod = build(source, "a", FileName="/in/a")["spec"]["template"]["spec"]
    names = [[each["name"] for each in container["env"]] for container in pod["initContainers"] + pod["containers"]]
    assert names == [["FileName", "TRIGGER_RUN"], ["FileName", "TRIGGER_RUN", "OWN"]]


def test_a_run_too_large_for_a_variable_is_left_out():
    assert container_of(build(manifest(), "a" * BATCH_BYTES))["env"] == []


def test_a_name_that_is_not_utf8_is_refused():
    with pytest.raises(RenderError, match="UTF-8"):
        build(manifest(), "\udcff", FileName="/in/\udcff")


@pytest.mark.parametrize(("spec", "seconds"), [({}, 86400), ({"ttlSecondsAfterFinished": 0}, 0)])
def test_the_time_to_live_is_held_back_until_the_release(spec, seconds):
    job = build(manifest(spec=spec), "a")
    assert "ttlSecondsAfterFinished" not in job["spec"]
    assert manifests.release_patch(job)["spec"] == {"ttlSecondsAfterFinished": seconds}


def test_a_job_copied_from_a_cluster_loses_its_identity_and_its_owner():
    metadata = {"name": "old", "generateName": "o", "uid": "u", "resourceVersion": "7", "ownerReferences": [{}]}
    made = build(manifest(metadata | {"labels": None, "creationTimestamp": None}, env=None), "a")["metadata"]
    assert (sorted(made), made["name"]) == (["annotations", "labels", "name"], "j-1")


def test_a_job_has_an_outcome_only_once_its_pods_have_ended():
    def outcome(**conditions):
        listed = [{"type": kind, "status": status, "reason": "Why"} for kind, status in conditions.items()]
        return manifests.outcome({"metadata": {"name": "j-1"}, "status": {"conditions": listed}})

    assert outcome() is outcome(Complete="False", SuccessCriteriaMet="True") is outcome(FailureTarget="True") is None
    assert outcome(Suspended="False", Complete="True").outcome == "succeeded"
    assert outcome(Failed="True")[:2] == ("failed", "its Job j-1 failed: Why")


def test_a_failure_names_the_container_and_its_end():
    ends = {"ok": {"exitCode": 0}, "big": {"exitCode": 137, "reason": "OOMKilled"}}
    statuses = [{"name": name, "state": {"terminated": end}} for name, end in ends.items()]
    pod = {"status": {"initContainerStatuses": statuses, "containerStatuses": [{"name": "main", "state": {}}]}}
    assert list(manifests.failures(pod)) == ["big ended with status 137 (OOMKilled)"]


def test_a_cronjob_is_no_template_but_may_not_expand_a_name_into_its_script():
    def lend(script, **env):
        source = manifest(command=["sh", "-c", script], env=[{"name": "OWN", "value": "{{ not ours"}])
        return manifests.from_cronjob({"spec": {"jobTemplate": source}}, env)

    assert container_of(lend("load $(OWN) $(MODE)", MODE="fast"))["command"][2] == "load $(OWN) $(MODE)"
    for script, env in (("load $(FileName)", {}), ("load $(NAME)", {"NAME": "{{ file.name }}"})):
        with pytest.raises(RenderError, match="run as code"):
            lend(script, **env)


def test_a_manifest_can_be_yaml_json_or_part_of_a_table(read):
    source = manifest({"namespace": "reports"}, args=["{{ file.path }}"])
    for variables in (
        {"KUBERNETES__MANIFEST": yaml.safe_dump(source)},
        {"KUBERNETES__MANIFEST": source},
        {"KUBERNETES": {"manifest": source}},
    ):
        settings = read(**variables).kubernetes
        assert (settings.manifest, settings.place) == (source, "reports")
    assert read(KUBERNETES__MANIFEST=source, KUBERNETES__NAMESPACE="other").kubernetes.place == "other"


def script(text, **container):
    return manifest(command=["sh", "-c"], args=[text], **container)


def test_a_script_may_read_a_name_from_its_variable(read):
    assert read(KUBERNETES__MANIFEST=script('load "$FileName" $$(FileName) $(date) $(MODE)'), ENV__MODE="fast")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("job.yaml", "the Job itself"),
        ("spec:\n  image: {{ file.name }}", 'at line 2; a value that starts with {{ needs "quotes"'),
        ("spec: {}\n---\nspec: {}", "not one valid YAML document"),
        ("spec: {days: [2027-01-01]}", "manifest.spec.days[0]: must be text"),
        (manifest() | {"kind": "CronJob"}, 'cronjob = "NAME"'),
        ({"spec": {"containers": [{"name": "main"}]}}, "spec.template.spec.containers"),
        ({"spec": {"template": {"spec": {"containers": {"name": "main"}}}}}, "spec.template.spec.containers"),
        (manifest(command="load it"), "must be lists"),
        (manifest(args=["-n", 5]), "numbers in quotes"),
        (manifest(env=["A=b"]), "env must be a list like"),
        (manifest(env={"A": "b"}), "env must be a list like"),
        (manifest(env=[{"name": "A", "value": 5}]), "must be text"),
        (manifest({"labels": ["a"]}), "must each be a mapping"),
        (manifest({"namespace": "{{ file.stem }}"}), "no placeholder"),
        (manifest(spec={"ttlSecondsAfterFinished": "1h"}), "whole number of seconds"),
        (manifest(args=["{{ file.nmae }}"]), 'containers[0].args[0]: file has no "nmae"'),
        (manifest(args=["{{ params.day }}"]), 'no param "day"'),
        (script("load {{ file.path }}"), "run as code"),
        (script("load $(FileName)"), "run as code"),
        (script("load $$$(TRIGGER_RUN)"), "run as code"),
        (script("load $(A)", env=[{"name": "A", "value": "{{ file.name }}"}]), 'read the variable "$A"'),
        (script("load $(A)", env=[{"name": "A", "value": "in/$(FileName)"}]), 'read the variable "$A"'),
        (manifest(lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "rm {{ file }}"]}}}), "run as code"),
        (manifest(livenessProbe={"exec": {"command": ["sh", "-c", "ls $(FileName)"]}}), "run as code"),
    ],
)
def test_a_mistake_in_a_manifest_is_a_config_error(problem, source, expected):
    found = problem(KUBERNETES__MANIFEST=source)
    assert found.startswith("jobs.j")
    assert expected in found


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"KUBERNETES__NAMESPACE": "a"}, "exactly one of manifest and cronjob"),
        ({"KUBERNETES__CRONJOB": "a", "KUBERNETES__MANIFEST": manifest()}, "exactly one of manifest and cronjob"),
        ({"KUBERNETES__CRONJOB": "cronjob/a"}, "jobs.j.kubernetes.cronjob: not a name in Kubernetes"),
        ({"KUBERNETES__CRONJOB": "a", "KUBERNETES__NAMESPCE": "a"}, "mean FILECUE_JOBS__J__KUBERNETES__NAMESPACE?"),
        ({"KUBERNETES__CRONJOB": "a", "COMMAND": "true"}, "exactly one of command, python, webhook, kubernetes"),
        ({"KUBERNETES__CRONJOB": "a", "CWD": "/"}, "workingDir"),
        ({"KUBERNETES__MANIFEST": script("load $(A)"), "ENV__A": "{{ file.name }}"}, "run as code"),
    ],
)
def test_a_mistake_beside_the_manifest_is_a_config_error(problem, variables, expected):
    assert expected in problem(**variables)


def test_an_error_does_not_quote_the_manifest(problem):
    assert "s3cret" not in problem(KUBERNETES__MANIFEST="env: [{name: A, value: s3cret}")


def test_a_missing_extra_says_how_to_install_it(problem, monkeypatch):
    for module in ("lightkube", "yaml"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install '.[kubernetes]'" in problem(KUBERNETES__MANIFEST="spec: {}")
