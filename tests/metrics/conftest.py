import secrets

import pytest
from services import Redis

from aot.metrics.connection import connect


@pytest.fixture(scope="package")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def url(redis_server):
    """A project of this test's own."""
    return f"{redis_server.url}?project={secrets.token_hex(6)}"


@pytest.fixture
def connection(url):
    return connect(url)
