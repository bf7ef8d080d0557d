"""Running helm, and doing by hand what a kubelet would do with the pod that it describes."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.cluster import GO_SETTINGS, program

CHECKOUT = Path(__file__).parents[2]
CHART = CHECKOUT / "helm/filecue"
EVERYTHING = Path(__file__).with_name("values.yaml")
LEAST = {
    "image": {"repository": "filecue"},
    "triggers": {"t": {"path": "/data/in", "job": "j"}},
    "jobs": {"j": {"command": ["true"]}},
}
REPLICATED = {"replicas": 3, "state": {"existingSecret": "database"}}


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """`values` is YAML text or a dictionary. The user's own cluster and settings are out of reach."""
    if values is not None:
        arguments += ("--values", "-")
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [program("helm"), *arguments],
            input=values if isinstance(values, str) else json.dumps(values),
            env={"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig)} | GO_SETTINGS,
            capture_output=True,
            text=True,
        )
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


def render(values, release="filecue"):
    text = helm("template", release, CHART, "--namespace=files", values=values)
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def only(manifests, kind):
    (manifest,) = (each for each in manifests if each["kind"] == kind)
    return manifest


def project(folder, files):
    """Writes or replaces a ConfigMap's or a Secret's volume as a kubelet does, by swapping one link."""
    folder.mkdir(exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(0o555)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def stand_in(filecue, pod_spec, config_map, secrets=None):
    """Gives `filecue` the pod's variables and config. Each volume becomes a folder of its name in `filecue.home`."""
    (container,) = pod_spec["containers"]
    folders = {mount["mountPath"]: filecue.home / mount["name"] for mount in container["volumeMounts"]}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    project(filecue.home / "filecue-config", config_map["data"])
    for variable in container["env"]:
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        value = secrets[reference["name"]][reference["key"]] if reference else variable["value"]
        for mount, folder in folders.items():
            if Path(value).is_relative_to(mount):
                value = str(folder / Path(value).relative_to(mount))
                break
        filecue.env[variable["name"]] = value
    filecue.env["FILECUE_LISTEN"] = "127.0.0.1:0"
