import os
import secrets
import shutil

import pytest
from projects import Project
from services import S3, Redis

from aot.metrics.connection import connect


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.full)


def cache_home(tmp_path_factory):
    """A test process's own, but for the compile servers' bytecode, which takes seconds to make."""
    home, base = tmp_path_factory.mktemp("cache-home"), tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "bytecode"
    shared.mkdir(exist_ok=True)
    (home / "cute-aot").mkdir(0o700)
    (home / "cute-aot" / "bytecode").symlink_to(shared)
    return home


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test sees the developer's settings, or writes to their caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith(("AOT_", "AWS_")) and not name.startswith("AOT_TEST_"):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(cache_home(tmp_path_factory)))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # Otherwise each import of NumPy starts threads, which spin on cores that are all in use.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        # The tests' builds share compile servers, which end when their sockets are gone.
        patch.setenv("AOT_COMPILE_SERVER_SECONDS", "90")
        yield
        for sockets in list(tmp_path_factory.getbasetemp().glob("**/cute-aot/servers")):
            shutil.rmtree(sockets, ignore_errors=True)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def s3_server(own_environment, tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The S3 server, with this process's AWS settings pointing at it."""
    for name, value in s3_server.env().items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def url(redis_server):
    """A metrics URL with a project of this test's own."""
    return f"{redis_server.url}?project={secrets.token_hex(6)}"


@pytest.fixture
def connection(url):
    return connect(url)
