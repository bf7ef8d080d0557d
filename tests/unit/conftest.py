import pytest

from filecue.config.problems import ConfigError


@pytest.fixture
def problem(read):
    """The one problem that the test module's own `read` finds."""

    def problem(*arguments, **settings):
        with pytest.raises(ConfigError) as caught:
            read(*arguments, **settings)
        (only,) = caught.value.problems
        return only

    return problem
