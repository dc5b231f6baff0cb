import pytest
from triton_cache.programs import TritonSite


@pytest.fixture
def site(tmp_path):
    return TritonSite(tmp_path)
