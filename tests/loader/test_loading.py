"""Getting the right bytes into the process."""

import shutil
import threading

import numpy as np
import pytest
from projects import Project, damage, python

import aot
from aot.loader import cuda
from aot.store import open_store, tags

LAUNCH = """
    import sys, numpy as np, aot
    kernels = aot.open(store=sys.argv[1])
    x, y = np.full(4, 10, np.float32), np.zeros(4, np.float32)
    kernels["shift"](x, y)
    print(int(y[0]), kernels.stats()["downloads"], kernels.stats()["cache_hits"])
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A store in which `shift` makes 31 of 10 under the tag `triple`, and 21 under `latest`."""
    project = Project(tmp_path_factory.mktemp("built"))
    project.build()
    project.write("kernels/constants.py", "FACTOR = 3\n")
    project.build(tag="triple")
    return project.store


@pytest.fixture
def project(project, built):
    shutil.copytree(built, project.store)
    return project


def library(project):
    (path,) = (project.store / "releases" / project.open().digest / "libraries").iterdir()
    return path


def launch(project, **env):
    return python(LAUNCH, project.store, **{"AOT_CACHE_DIR": project.cache, **env})


def test_two_releases_of_one_kernel_run_side_by_side(project):
    assert [project.shifted(ref) for ref in ("latest", "triple", "latest")] == [21, 31, 21]


def test_an_open_release_does_not_follow_its_tag(project):
    kernels, triple = project.open(), project.open("triple").digest
    tags.move(open_store(project.store), "latest", triple)
    x, y = np.full(4, 10, np.float32), np.zeros(4, np.float32)
    kernels["shift"](x, y)
    assert (y[0], project.shifted(), project.shifted(kernels.digest)) == (21, 31, 21)
    assert project.open(triple[:8]).digest == triple


def test_a_damaged_cached_library_is_fetched_again(project):
    assert launch(project) == "21 1 0"
    assert launch(project) == "21 0 1"
    for path in project.cache.glob("v1/[!.]*"):
        damage(path)
    assert launch(project) == "21 1 0"
    assert launch(project) == "21 0 1"


def test_a_damaged_stored_library_is_never_loaded(project):
    path = library(project)
    damage(path)
    with pytest.raises(aot.IntegrityError, match=path.name):
        project.shifted()
    assert not list(project.cache.glob("v1/*.so"))


def test_absent_is_not_the_same_as_could_not_ask(project):
    with pytest.raises(aot.NotFoundError, match="Did you mean 'triple'"):
        project.open("tripel")
    with pytest.raises(aot.NotFoundError, match="no release"):
        project.open("0" * 64)
    with pytest.raises(aot.StoreError, match="there is no store at"):
        project.open(store=project.root / "unmounted")
    with pytest.raises(aot.UsageError, match="cannot be a tag"):
        project.open("../latest")


def test_no_usable_cache_and_no_home_only_costs_a_download(project):
    (project.root / "file").touch()
    blocked = project.root / "file" / "cache"
    assert launch(project, AOT_CACHE_DIR="", XDG_CACHE_HOME="", HOME=blocked) == "21 1 0"


def test_a_cache_that_others_can_write_is_verified_and_then_run_from_memory(project):
    launch(project)
    (project.cache / "v1").chmod(0o777)
    code = LAUNCH + "    print('.so' in ''.join(l for l in open('/proc/self/maps') if '/v1/' in l))"
    assert python(code, project.store, AOT_CACHE_DIR=project.cache).split() == [
        "21",
        "0",
        "1",
        "False",
    ]


def test_many_threads_can_make_the_first_call(project):
    kernels, barrier = project.open(), threading.Barrier(16)
    outputs = [np.zeros(4, np.float32) for _ in range(16)]

    def call(y):
        barrier.wait()
        for _ in range(50):
            kernels["shift"](np.full(4, 10, np.float32), y)

    threads = [threading.Thread(target=call, args=(y,)) for y in outputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [y[0] for y in outputs] == [21] * 16
    assert [kernels.stats()[name] for name in ("launches", "downloads", "cache_hits")] == [
        800,
        1,
        0,
    ]


def test_a_launch_imports_neither_torch_nor_the_builder(project):
    project.write("site/torch.py", "raise SystemExit('torch was imported')")
    code = (
        LAUNCH + "    print({'cutlass', 'torch', 'yaml', 'aot.build'} & set(sys.modules))\n"
        "    import importlib.util; print(bool(importlib.util.find_spec('torch')))"
    )
    lines = python(code, project.store, PYTHONPATH=project.folder / "site").splitlines()
    assert lines[1:] == ["set()", "True"]


def test_a_missing_cuda_runtime_names_the_package_to_install():
    cuda.load_runtime(13)
    with pytest.raises(aot.CompatibilityError, match=r"pip install 'nvidia-cuda-runtime==14\.\*'"):
        cuda.load_runtime(14)
