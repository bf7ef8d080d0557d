import pytest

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
