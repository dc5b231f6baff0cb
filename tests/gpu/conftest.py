import functools
import os

import pytest
from gpu import prebuilt

import aot
from aot.loader import cuda


@pytest.fixture(scope="session", autouse=True)
def needs_gpu():
    if not cuda.device_count():
        pytest.skip("needs an NVIDIA GPU, and this machine has none")


@pytest.fixture(scope="session")
def torch(needs_gpu):
    return pytest.importorskip("torch", reason="this GPU test compares with torch")


@pytest.fixture(scope="session")
def store_with(needs_gpu, tmp_path_factory):
    """The store that holds a tag of `prebuilt.RELEASES`: AOT_TEST_STORE, or one built now."""
    given = os.environ.get("AOT_TEST_STORE")
    store = os.path.abspath(given) if given else str(tmp_path_factory.mktemp("gpu-store"))

    @functools.cache
    def store_with(tag):
        if not given:
            prebuilt.build(store, tag)
        return store

    return store_with


@pytest.fixture(scope="session")
def release(store_with):
    """Opens a tag of `prebuilt.RELEASES` afresh."""
    return lambda tag: aot.open(tag, store=store_with(tag))
