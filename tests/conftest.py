import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.service import Filecue  # noqa: E402


@pytest.fixture
def filecue(tmp_path):
    installation = Filecue(tmp_path)
    yield installation
    installation.close()
