"""What the chart renders, with no cluster."""

import json
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.cluster.chart import (
    CHART,
    CHECKOUT,
    EVERYTHING,
    LEAST,
    REPLICATED,
    HelmError,
    helm,
    only,
    project,
    render,
    stand_in,
)
from tests.support.cluster import program
from tests.support.service import wait_for

pytestmark = pytest.mark.xdist_group("chart")


@pytest.fixture(scope="session")
def everything():
    return render(EVERYTHING.read_text())


@pytest.fixture(scope="session")
def least():
    return render(LEAST)


@pytest.fixture(scope="session")
def replicated():
    return render(EVERYTHING.read_text() + yaml.safe_dump(REPLICATED))


def pod_of(manifests, kind="StatefulSet"):
    return only(manifests, kind)["spec"]["template"]["spec"]


def test_chart_lints():
    helm("lint", "--strict", CHART, values=EVERYTHING.read_text())


def test_chart_is_for_this_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_manifests_fit_the_kubernetes_schemas(everything, replicated):
    for manifest in everything + [each for each in replicated if each not in everything]:
        if not manifest["apiVersion"].startswith("monitoring.coreos.com/"):
            kubernetes_validate.validate(manifest, "1.34", strict=True)


def test_triggers_and_jobs_keep_their_text_and_types(everything):
    # This loader reads dates and times as text, as Helm does.
    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {
            first: [(tag, re.compile(f"(?!.*[:-]){form.pattern}", form.flags)) for tag, form in resolvers]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    values = yaml.load(EVERYTHING.read_text(), Loader)
    del values["triggers"]["bank"]["max_age"]
    expected = {"history": 2592000, "triggers": values["triggers"], "jobs": values["jobs"]}
    config = tomllib.loads(only(everything, "ConfigMap")["data"]["filecue.toml"])
    # As JSON, since 4 == 4.0.
    assert json.dumps(config, sort_keys=True, indent=1) == json.dumps(expected, sort_keys=True, indent=1)


def test_by_default_there_are_no_rights_and_no_token(least):
    kinds = {manifest["kind"] for manifest in least}
    assert kinds == {"ConfigMap", "PersistentVolumeClaim", "Pod", "Service", "ServiceAccount", "StatefulSet"}
    assert pod_of(least)["automountServiceAccountToken"] is False
    assert pod_of(least)["enableServiceLinks"] is False
    assert pod_of(least)["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is True


def test_rights_are_granted_only_where_jobs_are_made(everything):
    roles = {each["metadata"]["namespace"]: each["rules"] for each in everything if each["kind"] == "Role"}
    named = {namespace: [rule.get("resourceNames") for rule in rules[4:]] for namespace, rules in roles.items()}
    assert named == {"packing": [], "reports": [["nightly"]]}
    assert pod_of(everything)["automountServiceAccountToken"] is True


def test_grace_period_outlasts_shutdown_grace(least, everything):
    assert pod_of(least)["terminationGracePeriodSeconds"] == 25 + 15
    assert pod_of(everything)["terminationGracePeriodSeconds"] == 91 + 15


def test_service_does_not_lead_to_the_test_pod(least):
    selector = only(least, "Service")["spec"]["selector"].items()
    assert selector <= only(least, "StatefulSet")["spec"]["template"]["metadata"]["labels"].items()
    assert not selector <= only(least, "Pod")["metadata"]["labels"].items()


def test_variables_alone_and_things_of_ones_own_will_do():
    values = {
        "image": {"repository": "filecue", "digest": "sha256:" + "0" * 64},
        "envFrom": [{"secretRef": {"name": "all"}}],
        "state": {"existingClaim": "mine"},
        "serviceAccount": {"create": False, "name": "mine"},
        "rbac": {"create": True, "namespaces": {"work": []}},
        "listen": {"host": "::"},
    }
    manifests = render(values, release="a." + "b" * 51)
    pod = pod_of(manifests)
    assert not {"PersistentVolumeClaim", "ServiceAccount"} & {manifest["kind"] for manifest in manifests}
    assert re.fullmatch("[a-z-]{52}", only(manifests, "StatefulSet")["metadata"]["name"])
    assert only(manifests, "RoleBinding")["metadata"]["namespace"] == "work"
    assert only(manifests, "RoleBinding")["subjects"][0]["name"] == pod["serviceAccountName"] == "mine"
    assert pod["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert pod["containers"][0]["image"] == "filecue@sha256:" + "0" * 64
    assert {"name": "FILECUE_LISTEN", "value": "[::]:8080"} in pod["containers"][0]["env"]


def test_replicas_take_the_url_from_the_secret_and_have_no_state_volume(replicated):
    assert not {"PersistentVolumeClaim", "StatefulSet"} & {manifest["kind"] for manifest in replicated}
    pod = pod_of(replicated, "Deployment")
    (container,) = pod["containers"]
    assert [each for each in container["env"] if each["name"] == "FILECUE_STATE"] == [
        {"name": "FILECUE_STATE", "valueFrom": {"secretKeyRef": {"name": "database", "key": "url"}}}
    ]
    mounts = {mount["name"]: mount for mount in container["volumeMounts"]}
    assert set(mounts) == {volume["name"] for volume in pod["volumes"]}
    assert "filecue-state" not in mounts
    assert mounts["filecue-tmp"] == {"name": "filecue-tmp", "mountPath": "/tmp"}


def test_budget_and_spread_count_the_replicas_and_one_replica_has_no_budget(replicated):
    selector = only(replicated, "Deployment")["spec"]["selector"]
    budget = only(replicated, "PodDisruptionBudget")["spec"]
    assert (budget["selector"], budget["maxUnavailable"]) == (selector, 1)
    assert pod_of(replicated, "Deployment")["topologySpreadConstraints"][0]["labelSelector"] == selector
    assert "PodDisruptionBudget" not in {each["kind"] for each in render(LEAST | REPLICATED | {"replicas": 1})}


def test_schema_names_each_bad_value():
    bad = {"replicas": "two", "settings": {"shutdown_grace": "soon"}, "state": {"accessMode": "ReadWriteMany"}}
    with pytest.raises(HelmError) as refusal:
        render(LEAST | bad | {"volumes": {"data": {"emptyDir": {}}}})
    for word in ("replicas", "shutdown_grace", "accessMode", "mountPath"):
        assert word in str(refusal.value)


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"image": {}}, "image.repository: not set"),
        ({"replicas": 2}, "replicas: a SQLite state has one owner"),
        ({"state": {"existingSecret": "a", "existingClaim": "b"}}, "remove one"),
        (REPLICATED | {"env": [{"name": "FILECUE_STATE", "value": "/tmp/a.db"}]}, "the chart sets FILECUE_STATE"),
        ({"triggers": {}}, "triggers: there are none"),
        ({"env": [{"name": "FILECUE_SHUTDOWN_GRACE", "value": "1h"}]}, "the chart sets FILECUE_SHUTDOWN_GRACE"),
        ({"jobs": {"j": {"kubernetes": {"cronjob": "nightly"}}}}, "set rbac.create"),
        ({"volumes": {"data": {"mountPath": "/data"}}}, "volumes.data: needs exactly one source"),
    ],
)
def test_values_that_would_crash_the_pod_are_refused(values, problem):
    with pytest.raises(HelmError, match=problem):
        render(LEAST | values)


def test_filecue_runs_with_the_rendered_config_and_passes_the_helm_test(filecue):
    data = filecue.home / "data"
    manifests = render(EVERYTHING.read_text().replace("/data", str(data)))
    stand_in(filecue, pod_of(manifests), only(manifests, "ConfigMap"))
    project(filecue.home / "filecue-secrets", {"FILECUE_JOBS__LOAD__ENV__PASSWORD": "swordfish\n"})
    for name in ("in", "bank", "slow"):
        (data / name).mkdir()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        filecue.env["KUBECONFIG"] = str(kubeconfig_to(closed.getsockname()[1], filecue.home))
        filecue.start("run")
        (data / "in/a.csv").write_text("a")
        filecue.wait_log("file_moved")

        # What the job has left in the hidden folder comes out after the disposal.
        wait_for((data / "in/a.csv.out.tmp").exists)
        assert (data / "in/a.csv.out.tmp").read_text() == "hello swordfish\n"
        container = pod_of(manifests)["containers"][0]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert filecue.get(container[probe]["httpGet"]["path"])[0] == 200
        for name in set(re.findall(r"filecue_\w+", json.dumps(only(manifests, "PrometheusRule")))):
            assert f"# TYPE {name} " in filecue.get("/metrics")[1]

        assert filecue.metric("poll_seconds", trigger="slow") == 7200
        assert 'filecue_poll_seconds{trigger="bank"}' not in filecue.get("/metrics")[1]

        script = only(manifests, "Pod")["spec"]["containers"][0]["command"][1:]
        test = [sys.executable, *script, f"http://{filecue.log('started')[-1]['listen']}"]
        assert subprocess.run(test).returncode == 0
        (data / "slow").rmdir()
        wait_for(lambda: filecue.metric("source_up", trigger="slow") == 0)
        result = subprocess.run(test, capture_output=True, text=True)
        assert (result.returncode, 'trigger="slow"' in result.stderr) == (1, True)
        filecue.stop()


def test_replica_runs_with_the_pods_variables_and_writes_only_to_its_temporary_volume(filecue, postgres):
    values = LEAST | REPLICATED | {"settings": {"lease": "20s", "max_running": 8}}
    manifests = render(values | {"triggers": {"t": {"path": str(filecue.inbox), "job": "j", "settle": 0}}})
    secrets = {"database": {"url": postgres.new_database()}}
    stand_in(filecue, pod_of(manifests, "Deployment"), only(manifests, "ConfigMap"), secrets)
    filecue.env["TMPDIR"] = str(filecue.home / "filecue-tmp")
    before = set(filecue.home.rglob("*"))
    filecue.start("run").deliver("a")
    filecue.wait_log("run_succeeded")
    written = {path.relative_to(filecue.home).parts[0] for path in set(filecue.home.rglob("*")) - before}
    assert written == {"filecue-tmp", "in", "log.jsonl"}
    filecue.stop()


def kubeconfig_to(port, folder):
    path = folder / "kubeconfig"
    path.write_text(
        f"clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:{port}'}}}}]\n"
        "users: [{name: a, user: {token: none}}]\n"
        "contexts: [{name: a, context: {cluster: a, user: a}}]\n"
        "current-context: a\n"
    )
    return path


def test_alerts_fire_when_they_should_and_only_then(replicated, tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(only(replicated, "PrometheusRule")["spec"]))
    cases = Path(__file__).with_name("alerts.yaml").read_text()
    (tmp_path / "alerts.yaml").write_text(cases)
    for command in (["check", "rules", "rules.yaml"], ["test", "rules", "alerts.yaml"]):
        subprocess.run([program("promtool"), *command], cwd=tmp_path, check=True)
    for rule in only(replicated, "PrometheusRule")["spec"]["groups"][0]["rules"]:
        assert f"alertname: {rule['alert']}\n" in cases


def test_docs_name_every_value_and_their_values_render():
    page = (CHECKOUT / "docs/kubernetes.md").read_text()
    for key in yaml.safe_load((CHART / "values.yaml").read_text()):
        assert re.search(rf"^\| [^|]*`{key}[`.]", page, re.MULTILINE), key
    values = {}
    for block in re.findall(r"```yaml\n# values.yaml\n(.*?)```", page, re.DOTALL):
        values |= yaml.safe_load(block)
    assert {"Role", "PodDisruptionBudget"} <= {manifest["kind"] for manifest in render(values)}
    for name in ("volume", "copy"):
        for manifest in yaml.safe_load_all(re.search(rf"```yaml\n# {name}.yaml\n(.*?)```", page, re.DOTALL)[1]):
            kubernetes_validate.validate(manifest, "1.34", strict=True)
