import os
import subprocess
from itertools import count

import pytest

from tests.support.brokers import nats_server, rabbitmq  # noqa: F401
from tests.support.mounts import Mounts
from tests.support.needs import need, need_program
from tests.support.receivers import certificate, receiver, serve  # noqa: F401
from tests.support.replicas import fleet, shaky_fleet  # noqa: F401
from tests.support.service import wait_for


@pytest.fixture(params=["auto", "probe", "poll"])
def detection(request):
    """A trigger's keys for each way to find changes, with no full passes to cover for missing hints."""
    return {"detect": request.param, "poll": "100ms" if request.param == "poll" else "1h"}


@pytest.fixture
def all_seen(filecue):
    """Returns `filecue.seen()`, sorted, once all that has happened in `in/` so far has had its runs.

    It can show that something did not run: a marker is delivered after it, and the marker's run is awaited.
    """
    numbers = count()

    def look():
        marker = f"marker{next(numbers)}"
        (filecue.inbox / marker).write_text("")
        wait_for(lambda: ("created", marker, "") in filecue.seen())
        filecue.wait_idle()
        return sorted((file for file in filecue.seen() if not file[1].startswith("marker")), key=repr)

    return look


@pytest.fixture
def mounts(filecue):
    made = Mounts(filecue.home)
    try:
        yield made
        made.thaw()
        if filecue.process:
            filecue.kill()
    finally:
        made.close()


@pytest.fixture
def unprivileged(filecue):
    """Makes file modes bind the service. Root keeps its uid, so that it can still reach its own Python."""
    if os.geteuid() == 0:
        need_program("setpriv")
        prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
        need(subprocess.run([*prefix, "true"]).returncode == 0, "the right to drop capabilities")
        filecue.command[:0] = prefix
