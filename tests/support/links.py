"""A light SFTP or S3 server behind a relay, and a service that downloads from it."""

from contextlib import ExitStack

import pytest

from tests.support.odd_s3 import OddS3
from tests.support.odd_sftp import OddSftp
from tests.support.relay import Relay


class Link:
    """The trigger `t` watches the server's folder `in`, through the relay."""

    def __init__(self, filecue, server, relay):
        self.filecue, self.server, self.relay = filecue, server, relay
        self.download_to = filecue.home / "downloads"
        server.make_folder("in")

    def trigger(self, folder="in", **keys):
        if self.server.kind == "sftp":
            place = {"path": self.server.url(folder, self.relay.port), **self.server.keys}
        else:
            login = self.server.keys["s3"] | {"endpoint": f"http://127.0.0.1:{self.relay.port}"}
            place = {"path": self.server.url(folder), "s3": login}
        return place | {"job": "j", "settle": 0, "poll": "100ms", "download_to": self.download_to} | keys

    def configure(self, jobs=None, top=None, **keys):
        """`jobs` is the job `j`, or several by their names."""
        jobs = jobs or self.filecue.recorder()
        jobs = {"j": jobs} if "command" in jobs else jobs
        triggers = {"t": self.trigger(job=list(jobs), **keys)}
        return self.filecue.configure(top={"triggers": triggers, "jobs": jobs} | (top or {}))

    def put(self, **files):
        for name, content in files.items():
            self.server.put(f"in/{name}", content)

    def reads(self, name):
        """How often the file has been opened or asked for."""
        if self.server.kind == "sftp":
            return self.server.opened[f"in/{name}"]
        return self.server.requests["GET", f"in/{name}"]

    def left(self):
        """The names of the files on the server, without those that only wait to be deleted."""
        return [name for name in self.server.names("in") if not name.startswith(".filecue-")]

    def kept(self):
        """The sizes of the downloads on disk."""
        sizes = []
        for path in self.download_to.glob(".download-*/*.data"):
            try:
                sizes.append(path.stat().st_size)
            except FileNotFoundError:
                continue
        return sorted(sizes)

    def is_clean(self):
        return not any(self.download_to.glob("*"))


def _link(filecue, kind):
    with ExitStack() as stack:
        server = stack.enter_context(OddSftp(filecue.home) if kind == "sftp" else OddS3())
        yield Link(filecue, server, stack.enter_context(Relay(server.port)))


@pytest.fixture(params=["sftp", "s3"])
def link(request, filecue):
    yield from _link(filecue, request.param)


@pytest.fixture
def sftp_link(filecue):
    yield from _link(filecue, "sftp")


@pytest.fixture
def s3_link(filecue):
    yield from _link(filecue, "s3")
