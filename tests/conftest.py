import os

import pytest

# No test may find this machine's AWS keys, or ask a cloud's metadata address for a role.
for variable in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[variable]
os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

pytest.register_assert_rewrite("tests.support")

from tests.support.postgres import postgres  # noqa: E402, F401
from tests.support.service import Filecue  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="Run the tests on PostgreSQL in place of SQLite.")


def pytest_generate_tests(metafunc):
    """The stores' contract: the tests that are marked `each_store` run on both."""
    if metafunc.definition.get_closest_marker("each_store"):
        metafunc.parametrize("backend", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def backend(request):
    return getattr(request, "param", "postgresql" if request.config.getoption("postgresql") else "sqlite")


@pytest.fixture
def filecue(tmp_path, backend, request):
    installation = Filecue(tmp_path)
    if backend == "postgresql":
        installation.use(request.getfixturevalue("postgres").new_database())
    yield installation
    installation.close()
