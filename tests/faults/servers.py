"""The servers of the remote lanes, each behind a relay that only filecue goes through.

The senders and the checker stand beside a server and use its `folder`, so no trouble with the link touches them.
"""

import logging

from tests.faults.bucket import Bucket
from tests.support.needs import need
from tests.support.odd_sftp import OddSftp
from tests.support.relay import Relay
from tests.support.remotes import Sshd, find_sshd

# In bytes a second. A large delivery takes about a second.
RATE = 1_500_000
DELAY = 0.002
# For so long a link is watched, to tell whether a file is coming through it.
_GLANCE = 0.04


class Server:
    """A running server and the link to it."""

    def __init__(self, server):
        server.start()
        self._server = server
        self._is_up = True
        self.folder = server.root
        self.bucket = server if isinstance(server, Bucket) else None
        self.link = Relay(server.port, delay=DELAY, rate=RATE)

    def _through_link(self, address):
        return address.replace(f"127.0.0.1:{self._server.port}", f"127.0.0.1:{self.link.port}")

    def url(self, path):
        return self._through_link(self._server.url(path))

    @property
    def keys(self):
        """Return what a trigger needs besides its path."""
        keys = self._server.keys
        if self.bucket:
            return {"s3": keys["s3"] | {"endpoint": self._through_link(self.bucket.endpoint)}}
        return keys

    def stop(self):
        self._server.stop()
        self._is_up = False
        self.link.cut()

    def start(self):
        self._server.start()
        self._is_up = True

    def close(self):
        self.link.close()
        if self._is_up:
            self.stop()


def await_download(servers, seconds):
    """Pause until a link carries a file, and return that link's server. Return None if none does in this time."""
    for _ in range(max(round(seconds / _GLANCE), 1)):
        before = [server.link.downloaded for server in servers]
        yield _GLANCE
        for server, earlier in zip(servers, before, strict=True):
            # Listings and small files don't keep a link this busy.
            if server.link.downloaded - earlier > RATE * _GLANCE / 2:
                return server
    return None


class _OddSftp(OddSftp):
    """It can be stopped and started on the same port. In between, it hangs up at each request."""

    port = None

    def start(self):
        if self.port is None:
            # It would warn of each answer to a connection that has been cut.
            logging.getLogger("asyncio").setLevel(logging.ERROR)
            self.__enter__()
        self.mishap = lambda request, path: None

    def stop(self):
        self.mishap = lambda request, path: "cut"


def _openssh(home):
    need(find_sshd(), "the program sshd, from openssh-server")
    return Sshd(home, find_sshd())


def _odd(kind, *oddities):
    return lambda home: kind(home, *oddities)


_MAKERS = {
    "sftp": _openssh,
    "s3": Bucket,
    # A bank's mailbox.
    "sftp_mailbox": _odd(_OddSftp, "read_once", "no_fstat"),
    # A gateway to an object store.
    "sftp_cloud": _odd(_OddSftp, "rename_touches", "short_reads", "no_statvfs", "answers_out_of_order"),
    # An account with few rights, on a server that understates sizes.
    "sftp_strict": _odd(_OddSftp, "no_rename", "no_fstat", "small_size"),
    "s3_clone": _odd(Bucket, "encrypts", "weak_etags", "ignores_range", "lagging_listings", "slow_down"),
}


def start(name, home):
    """Start the server of this name, with its files in a new folder below `home`."""
    (home / name).mkdir()
    return Server(_MAKERS[name](home / name))
