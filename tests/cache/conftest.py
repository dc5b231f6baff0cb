import pytest
from cache.machines import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
