"""Which release a tag gives when only the disk cache can serve."""

import os
import sys
import textwrap
import warnings

import pytest
from projects import run

import aot
from aot.store import open_store, tags


@pytest.fixture
def deploy(project, monkeypatch):
    """Moves `prod` to a release and opens it. With `load`, its library is cached too."""
    monkeypatch.setenv("AOT_CACHE_DIR", str(project.cache))

    def move(number, load=False, rollback=False):
        tags.move(open_store(project.store), "prod", project.releases[number], rollback=rollback)
        kernels = project.open("prod")
        if load:
            kernels.preload()

    return move


def in_outage(project):
    """The position of the release that `prod` gives with no store, and the warnings."""
    project.store.rename(project.root / "away")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            number = project.releases.index(project.open("prod", offline=True).digest)
        return number, " ".join(str(one.message) for one in caught)
    finally:
        (project.root / "away").rename(project.store)


def test_a_failed_fetch_leaves_the_warm_release_serving(project, deploy, command):
    deploy(0, load=True)
    for number in (1, 2, 1):
        for path in project.store.glob(f"releases/{project.releases[number]}/libraries/*"):
            path.unlink()
        tags.move(open_store(project.store), "prod", project.releases[number])
        command("fetch", "prod", status=1)
    project.store.rename(project.root / "away")
    with pytest.warns(RuntimeWarning, match="the cache lacks some of the newer one"):
        assert project.shifted("prod") == 21


def test_the_newer_release_serves_as_soon_as_it_is_cached(project, deploy):
    deploy(0, load=True)
    deploy(1)
    number, warned = in_outage(project)
    assert (number, f"which 'prod' named before {project.releases[1][:12]}" in warned) == (0, True)
    deploy(1, load=True)
    assert in_outage(project) == (1, "")
    deploy(2)
    assert in_outage(project)[0] == 1


def test_a_release_that_was_rolled_back_is_no_fallback(project, deploy):
    deploy(2, load=True)
    deploy(1, rollback=True)
    assert in_outage(project) == (1, "")


def test_a_cache_that_cannot_be_read_is_not_reported_as_empty(project, deploy):
    deploy(2, load=True)
    project.store.rename(project.root / "away")
    code = """
        import sys, aot
        for ref, store in (("prod", sys.argv[1]), (sys.argv[2], "http://127.0.0.1:1")):
            try:
                aot.open(ref, store=store, offline=True)
            except aot.StoreError as error:
                print(error)
    """
    # In a namespace of its own, root is an ordinary user.
    plain = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []
    command = [sys.executable, "-c", textwrap.dedent(code), project.store, project.releases[2]]
    project.cache.chmod(0)
    try:
        first, second = run([*plain, *command]).stdout.splitlines()
    finally:
        project.cache.chmod(0o700)
    cause = f"the cache at {project.cache}/v1 is unreadable: Permission denied"
    assert ("there is no store" in first, first.count(cause)) == (True, 1)
    assert second.startswith(f"offline is set, and {cause}")


def test_a_cache_folder_with_a_null_is_refused(project):
    with pytest.raises(aot.UsageError, match="cannot be a cache folder"):
        project.open("prod", cache_dir="a\0b")
