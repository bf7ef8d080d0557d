"""Several real processes on one PostgreSQL."""

import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.needs import need
from tests.support.postgres import Postgres, programs
from tests.support.relay import Relay
from tests.support.service import shell, wait_for

_MARK = 'echo "{} $TRIGGER_RUN_ID $$ $REPLICA $FileName" >> marks'


def marking(script=":", **keys):
    """A job that marks its start and its end in `marks`, in the order in which they happen."""
    return shell(f"{_MARK.format('+')}; {script}; {_MARK.format('-')}", **keys)


def kill_reaper(pid):
    """Kill the process that would clear up after the replica with this id."""
    os.kill(int(subprocess.check_output(["pgrep", "-P", str(pid), "-f", "app.reaper"])), signal.SIGKILL)


def kill_with_reaper(replica):
    """Kill a replica so that nothing tells the others, as when its machine dies."""
    kill_reaper(replica.process.pid)
    replica.kill()


class Fleet:
    """`home` is never started. It writes the config, and delivers."""

    def __init__(self, home, server):
        self.home, self.server = home.use(server.new_database()), server
        self.replicas, self._relays = {}, []

    def add(self, name, *, relayed=False):
        """It has yet to be started."""
        replica = self.replicas[name] = self.home.replica(name)
        replica.env["REPLICA"] = name
        if relayed:
            replica.relay = Relay(self.server.port)
            self._relays.append(replica.relay)
            replica.env["FILECUE_STATE"] = self.server.url(urlsplit(replica.url).path[1:], replica.relay.port)
        return replica

    def start(self, *names):
        return [self.add(name).start() for name in names]

    def watching(self):
        """How many sources each replica watches."""
        names = {str(each.process.pid): name for name, each in self.replicas.items() if each.process}
        found = self.home.query("SELECT name FROM leases JOIN replicas USING (owner)")
        return Counter(names.get(name.rpartition(":")[2]) for (name,) in found)

    def wait_watching(self, **counts):
        wait_for(lambda: self.watching() == counts or time.sleep(0.1))

    def marks(self, sign="+"):
        """The run id, the process, the replica and the file of each."""
        path = self.home.home / "marks"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [tuple(rest) for first, *rest in map(str.split, lines) if first == sign]

    def wait_marks(self, count, sign="+", timeout=30):
        wait_for(lambda: len(self.marks(sign)) >= count, timeout)
        return self.marks(sign)

    def most_at_once(self):
        """Of the attempts that ran to their end."""
        ended, running, most = set(self.marks("-")), 0, 0
        for sign, *rest in map(str.split, (self.home.home / "marks").read_text().splitlines()):
            if tuple(rest) in ended:
                running += 1 if sign == "+" else -1
                most = max(most, running)
        return most

    def wait_done(self, count, timeout=30):
        """Until just so many runs exist, all have succeeded, and their files have been disposed of."""
        sql = "SELECT state, count(*) FROM runs GROUP BY state UNION SELECT 'moving', 1 FROM intents"
        try:
            wait_for(lambda: self.home.query(sql) == [("succeeded", count)] or time.sleep(0.2), timeout)
        except AssertionError:
            raise AssertionError(self.home.query(sql)) from None

    def close(self):
        for replica in self.replicas.values():
            if replica.process:
                replica.process.send_signal(signal.SIGCONT)
            replica.close()
        for relay in self._relays:
            relay.close()


@pytest.fixture
def fleet(filecue, postgres):
    with closing(Fleet(filecue, postgres)) as made:
        yield made


@pytest.fixture
def shaky_fleet(filecue):
    """With a server of its own, which may be stopped."""
    need(programs(), "PostgreSQL's server")
    with closing(Postgres()) as server, closing(Fleet(filecue, server)) as made:
        yield made
