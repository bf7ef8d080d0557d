"""The image, built by buildah on a Debian base that stands in for the official Python one."""

import json
import os
import re
import signal
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import INSTALLED, program
from tests.support.needs import need
from tests.support.service import wait_for

pytestmark = pytest.mark.xdist_group("image")

CHECKOUT = Path(__file__).parents[2]
USER = 10001


class Image:
    """Kept in a store of its own, with one container."""

    def __init__(self, home):
        self.home = home
        self._buildah = [program("buildah"), "--root", home / "store", "--runroot", home / "run"]
        self._buildah += ["--storage-driver", "overlay"]

    def buildah(self, *arguments):
        result = subprocess.run([*self._buildah, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result.stdout.strip()

    def build(self):
        base = self.buildah("from", "scratch")
        self.buildah("add", base, INSTALLED / "base.tar", "/")
        self.buildah("commit", "--rm", base, "base")
        # pip must trust what this machine trusts, in case it is behind a proxy.
        trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        (self.home / "pip.conf").write_text("[global]\ncert = /etc/trusted.pem\n")
        self.buildah(
            *("build", "--isolation=chroot", "--pull-never", "--build-arg=BASE_IMAGE=base", "--tag=filecue"),
            *(f"--volume={trusted}:/etc/trusted.pem:ro", f"--volume={self.home}/pip.conf:/etc/pip.conf:ro"),
            CHECKOUT,
        )
        self.config = json.loads(self.buildah("inspect", "--type=image", "filecue"))["OCIv1"]["config"]
        self._container = self.buildah("from", "--pull-never", "filecue")

    def command(self, *options):
        """What runs a program in the container, once that is appended."""
        return [*self._buildah, "run", "--isolation=chroot", *options, self._container, "--"]

    def output(self, *words):
        return subprocess.run([*self.command(), *words], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    need(os.geteuid() == 0, "root, to build an image")
    need((INSTALLED / "base.tar").exists(), "the base image, which .ci/install-cluster makes")
    built = Image(tmp_path_factory.mktemp("image"))
    # Overlays can't be stacked on every file system, and without them each step copies the whole image.
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3g", "tmpfs", built.home])
    need(mounted.returncode == 0, "the right to mount")
    try:
        built.build()
        yield built
    finally:
        subprocess.run(["umount", "--lazy", built.home], check=True)


@pytest.fixture
def start(image, filecue):
    """Starts the image's own command with a script as its job, and returns the process id of its init.

    Only the state and /data, which is `filecue.home`, can be written.
    """
    home, inits = filecue.home, []
    for folder in ("state", "empty"):
        (home / folder).mkdir()
    for folder in (home, home / "state", filecue.inbox):
        os.chown(folder, USER, USER)

    def start_with(script):
        variables = {
            "LISTEN": "127.0.0.1:0",
            "TRIGGERS__ORDERS__PATH": "/data/in",
            "TRIGGERS__ORDERS__JOB": "load",
            "TRIGGERS__ORDERS__SETTLE": "200ms",
            "TRIGGERS__ORDERS__ON_SUCCESS__MOVE": "/data/done",
            "JOBS__LOAD__COMMAND": "/data/job.sh",
        }
        (home / "job.sh").write_text(f"#!/bin/sh\ncd /data\n{script}\n")
        (home / "job.sh").chmod(0o755)
        filecue.command = image.command(
            *(f"--env=FILECUE_{name}={value}" for name, value in variables.items()),
            *(f"--volume={home}:/data", f"--volume={home}/state:/var/lib/filecue"),
            # buildah has no switch for a read-only root, so the folders that are open to all are covered.
            *(f"--volume={home}/empty:{folder}:ro" for folder in ("/tmp", "/var/tmp", "/run/lock")),
        )
        try:
            filecue.start(*image.config["Entrypoint"], *image.config["Cmd"])
        finally:
            inits.extend(find_init(filecue.process.pid))
        return inits[-1]

    yield start_with
    if inits and filecue.process.poll() is None:
        filecue.release()
        os.kill(inits[-1], signal.SIGTERM)
        filecue.process.wait(40)


def find_init(ancestor):
    """buildah passes no signal on, and shares the machine's process ids."""
    listing = subprocess.run(["pgrep", "-l", "-P", str(ancestor)], capture_output=True, text=True).stdout
    for pid, name in (line.split(maxsplit=1) for line in listing.splitlines()):
        yield from [int(pid)] if name == "tini" else find_init(pid)


def test_variables_alone_run_a_job_as_non_root_with_nothing_writable_but_the_volumes(start, filecue):
    start(
        'id -u > user; cat "$FileName" > content\n'
        "find / -xdev \\( -path /data -o -path /dev -o -path /proc -o -path /sys \\) -prune"
        " -o ! -type l -writable -print > writable; true"
    )
    filecue.deliver("a.csv")
    filecue.wait_log("file_moved")

    assert (filecue.home / "user").read_text() == f"{USER}\n"
    assert (filecue.home / "content").read_text() == "a.csv"
    assert (filecue.home / "writable").read_text() == "/var/lib/filecue\n"
    assert (filecue.home / "done/a.csv").exists()
    assert (filecue.home / "state/filecue.db").exists()
    assert filecue.metric("runs_total", outcome="succeeded") == 1


def test_orphans_are_reaped_and_a_job_may_end_after_sigterm(start, filecue):
    init = start("(sleep 60 & echo $! > orphan.new); mv orphan.new orphan; while [ ! -e go ]; do sleep 0.02; done")
    filecue.deliver("a.csv")
    wait_for((filecue.home / "orphan").exists)
    orphan = int((filecue.home / "orphan").read_text())
    os.kill(orphan, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{orphan}").exists())

    os.kill(init, signal.SIGTERM)
    wait_for(lambda: filecue.get("/readyz")[0] == 503)
    filecue.release()
    assert filecue.process.wait(30) == 0
    assert (filecue.home / "done/a.csv").exists()


def test_image_listens_on_all_addresses_as_a_numbered_user(image):
    assert "FILECUE_LISTEN=0.0.0.0:8080" in image.config["Env"]
    assert image.config["User"] == f"{USER}:{USER}"


def test_image_has_the_extras_and_only_locked_versions(image):
    def pins(text):
        return {re.sub(r"[-_]+", "-", pin.lower()) for pin in re.findall(r"^\S+==\S+", text, re.MULTILINE)}

    installed = pins(image.output("pip", "freeze", "--no-cache-dir"))
    assert installed <= pins((CHECKOUT / "requirements.lock").read_text())
    assert {"lightkube", "asyncpg"} <= {pin.partition("==")[0] for pin in installed}
    assert not any(pin.startswith("pytest") for pin in installed)
