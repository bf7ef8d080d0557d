from pathlib import Path

import pytest

from tests.support.apiproxy import ApiProxy
from tests.support.cluster import Cluster
from tests.support.replicas import fleet  # noqa: F401


# Before xdist's own hook, which reads the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """These tests are slow, so they go first, and those that use the cluster go to one worker."""
    ours = {item for item in items if item.path.is_relative_to(Path(__file__).parent)}
    for item in ours:
        item.add_marker(pytest.mark.timeout(400))
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("cluster"))
    items.sort(key=lambda item: (item not in ours, "cluster" not in item.fixturenames))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    servers = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        servers.start()
        yield servers
    finally:
        servers.close()


@pytest.fixture
def proxy(cluster):
    started = ApiProxy(cluster)
    yield started
    started.close()
