"""Copying and pickling what holds a kernel, and freeing a release."""

import copy
import gc
import pickle
import shutil
import weakref

import numpy as np
import pytest
from projects import Project, python

import aot


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("copies"))
    project.build()
    return project


def launch(kernel, dtype="float32", writable=True):
    x, y = np.full(4, 10, dtype), np.zeros(4, dtype)
    x.flags.writeable = writable
    kernel(x, y)
    return y[0]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_shares_the_original_and_its_counters(project, clone):
    kernels = project.open()
    for launches in (2, 4):
        assert launch(clone(kernels["shift"])) == launch(clone(kernels)["shift"]) == 21
        assert kernels.stats()["launches"] == launches


def test_a_pickle_keeps_the_release_and_the_labels(project):
    kernels = project.open()
    kernel = kernels.get("shift", dtype=np.float64)
    launch(kernel, "float64")
    again, narrow, whole = pickle.loads(pickle.dumps([kernels, kernel, kernels["shift"]]))
    assert launch(narrow, "float64") == launch(whole) == 21
    with pytest.raises(aot.NoVariantError, match="dtype=float64"):
        launch(narrow)
    assert (again.digest, again.stats()["launches"]) == (kernels.digest, 2)


def test_a_pickle_loads_on_a_machine_whose_store_is_elsewhere(project, tmp_path):
    gone = shutil.copytree(project.store, tmp_path / "gone")
    (tmp_path / "model").write_bytes(pickle.dumps(aot.open(store=gone)["shift"]))
    shutil.rmtree(gone)
    code = """
        import pickle, numpy as np, aot
        y = np.zeros(1, "f4")
        try:
            pickle.load(open("model", "rb"))(y + 10, y)
        except aot.AotError as error:
            y = [error]
        print(y[0])
    """
    cache = tmp_path / "cache"
    assert str(gone) in python(code, cwd=tmp_path, AOT_CACHE_DIR=cache)
    assert python(code, cwd=tmp_path, AOT_CACHE_DIR=cache, AOT_STORE=project.store) == "21.0"


def test_a_pickle_holds_no_password(project):
    digest, store = project.open().digest, "http://reader:open-sesame@127.0.0.1:1"
    data = pickle.dumps(project.open(digest, store=store, offline=True))
    assert digest.encode() in data and b"sesame" not in data


@pytest.mark.parametrize("way", ["bridge", "tvm-ffi", "miss"])
def test_a_release_is_freed_with_its_last_kernel(project, way):
    kernels = project.open()
    kernel, alive = kernels["shift"], weakref.ref(kernels)
    launch(kernel, writable=way != "tvm-ffi")
    if way == "miss":
        with pytest.raises(aot.NoVariantError):
            launch(kernel, "int8")
    del kernels
    gc.collect()
    assert alive() and launch(kernel) == launch(kernel, writable=False) == 21
    del kernel
    gc.collect()
    assert alive() is None
