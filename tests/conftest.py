import os

import pytest
from projects import Project


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test sees the developer's settings, or writes to their caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith(("AOT_", "AWS_")) and not name.startswith("AOT_TEST_"):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache-home")))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
