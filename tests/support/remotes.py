"""OpenSSH and MinIO on loopback, each started once, and one way to fill and read a folder on either or on the disk."""

import getpass
import hashlib
import hmac
import http.client
import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from tests.support.needs import need
from tests.support.service import free_port, wait_for

# Filled by .ci/install-cluster.
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "filecue-tests" / "bin"


def make_key(path, passphrase=""):
    """Returns the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


class Disk:
    """Paths start at `root`. `keys` are what a trigger needs besides its path."""

    kind = "local"

    def __init__(self, root):
        self.root = root
        self.keys = {}
        root.mkdir()

    def url(self, path):
        return f"{self.root}/{path}"

    def make_folder(self, path):
        (self.root / path).mkdir(parents=True, exist_ok=True)

    def put(self, path, content):
        self.make_folder(os.path.dirname(path))
        staged = self.root / "staged"
        staged.write_bytes(as_bytes(content))
        staged.rename(self.root / path)

    def remove(self, path):
        (self.root / path).unlink()

    def names(self, folder):
        top = self.root / folder
        return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())

    def contents(self, folder):
        return {name: (self.root / folder / name).read_text() for name in self.names(folder)}


class Sshd(Disk):
    kind = "sftp"

    def __init__(self, home, program):
        super().__init__(home / "files")
        self.port = free_port()
        self.key_file, self.host_key = home / "client", make_key(home / "host")
        self.authorized = home / "authorized"
        self.authorized.write_text(make_key(self.key_file) + "\n")
        self.keys = {"sftp": {"key_file": self.key_file, "host_key": self.host_key}}
        self._log = home / "log"
        options = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": home / "host",
            "AuthorizedKeysFile": self.authorized,
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "Subsystem": "sftp internal-sftp",
        }
        (home / "config").write_text("".join(f"{key} {value}\n" for key, value in options.items()))
        self._command = [program, "-D", "-f", home / "config", "-E", self._log]
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)

    def url(self, path):
        return f"sftp://{getpass.getuser()}@127.0.0.1:{self.port}{self.root}/{path}"

    def start(self):
        before = self._logged("Server listening")
        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
        wait_for(lambda: self._logged("Server listening") > before or self._process.poll() is not None)
        assert self._process.poll() is None, self._log.read_text()

    def stop(self):
        """With its connections, which would outlive it."""
        self._process.send_signal(signal.SIGSTOP)
        for child in self.connections():
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def connections(self):
        """The process that serves each."""
        return set(
            map(int, subprocess.run(["pgrep", "-P", str(self._process.pid)], capture_output=True).stdout.split())
        )

    def logins(self):
        return self._logged("Accepted publickey")

    def _logged(self, text):
        return self._log.read_text().count(text) if self._log.exists() else 0


class Minio:
    """Its client signs its own requests, so that it can write any key and shares no code with the service's."""

    kind = "s3"
    bucket = "files"

    def __init__(self, home, program):
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.key_id, self.secret = "ID" + secrets.token_hex(8), secrets.token_hex(16)
        self.keys = {"s3": {"endpoint": self.endpoint, "access_key_id": self.key_id, "secret_access_key": self.secret}}
        self._home = home
        self._program = program

    def url(self, path):
        return f"s3://{self.bucket}/{path}"

    def start(self):
        variables = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off") | {
            "MINIO_ROOT_USER": self.key_id,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_SCANNER_SPEED": "slowest",
            "GOGC": "400",
            "HOME": str(self._home),
            "PATH": os.environ["PATH"],
        }
        command = [self._program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self._home / "data"]
        with (self._home / "log").open("ab") as log:
            self._process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def has_bucket():
            assert self._process.poll() is None, (self._home / "log").read_text()
            time.sleep(0.1)
            with suppress(OSError):
                return self._send("PUT", "")[0].status in (200, 409)

        wait_for(has_bucket, 90)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def make_folder(self, path):
        pass

    def put(self, path, content, headers=None):
        self._ask("PUT", path, body=as_bytes(content), more=headers)

    def headers(self, path):
        return self._send("HEAD", path)[0].headers

    def open_uploads(self, path):
        return len(ElementTree.fromstring(self._ask("GET", "", {"uploads": "", "prefix": path})).findall("{*}Upload"))

    def put_many(self, paths):
        """Straight onto MinIO's disk, where a small object is one file that doesn't hold its key."""
        first, *others = paths
        self.put(first, "x")
        top = self._home / "data" / self.bucket
        for path in others:
            (top / path).mkdir(parents=True)
            os.link(top / first / "xl.meta", top / path / "xl.meta")

    def begin_upload(self, path, content):
        """A multipart upload. Returns the function that completes it."""
        upload = {"uploadId": ElementTree.fromstring(self._ask("POST", path, {"uploads": ""})).findtext("{*}UploadId")}
        tag = self._send("PUT", path, upload | {"partNumber": "1"}, as_bytes(content))[0].getheader("ETag")
        part = f"<Part><PartNumber>1</PartNumber><ETag>{tag}</ETag></Part>"
        return lambda: self._ask(
            "POST", path, upload, f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>".encode()
        )

    def remove(self, path):
        self._ask("DELETE", path)

    def names(self, folder):
        page = ElementTree.fromstring(self._ask("GET", "", {"list-type": "2", "prefix": f"{folder}/"}))
        assert page.findtext("{*}IsTruncated") == "false"
        return sorted(key.text.removeprefix(f"{folder}/") for key in page.iterfind("{*}Contents/{*}Key"))

    def contents(self, folder):
        return {name: self._ask("GET", f"{folder}/{name}").decode() for name in self.names(folder)}

    def _ask(self, method, path, query=None, body=b"", more=None):
        reply, content = self._send(method, path, query, body, more)
        assert reply.status < 300, content
        return content

    def _send(self, method, path, query=None, body=b"", more=None):
        target = quote(f"/{self.bucket}/{path}" if path else f"/{self.bucket}")
        search = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        now, payload = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": payload, "x-amz-date": now}
        headers = dict(sorted((headers | (more or {})).items()))
        lines = [method, target, search, *map(":".join, headers.items()), "", ";".join(headers), payload]
        scope, request = f"{now[:8]}/us-east-1/s3/aws4_request", hashlib.sha256("\n".join(lines).encode()).hexdigest()
        signature = f"AWS4{self.secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"):
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"Credential={self.key_id}/{scope}, SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
        headers = {name: value.encode() for name, value in headers.items()}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                method, f"{target}?{search}", body, headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}
            )
            reply = connection.getresponse()
            return reply, reply.read()


def find_sshd():
    return shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")


def find_minio():
    return shutil.which("minio", path=INSTALLED) or shutil.which("minio")


def fill(server, folder, files):
    server.make_folder(folder)
    for name, content in files.items():
        server.put(f"{folder}/{name}", content)


def _serve(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def disk(tmp_path_factory):
    return Disk(tmp_path_factory.mktemp("disk") / "files")


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    need(find_sshd(), "the program sshd, from openssh-server")
    yield from _serve(Sshd(tmp_path_factory.mktemp("sshd"), find_sshd()))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    need(find_minio(), "the program minio, which .ci/install-cluster installs")
    yield from _serve(Minio(tmp_path_factory.mktemp("minio"), find_minio()))
