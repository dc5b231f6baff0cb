"""The bridge serves usual calls with no tvm-ffi in Python, and hands over the others unharmed."""

import ctypes
import gc
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest
from projects import ROOT, Project, python
from stand_ins import FakeTensor, compile_c

import aot
from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.link import link
from aot.manifest import load
from aot.store import open_store

MANIFEST = """
kernel: probe
entry: kernels/shift.py:shift
arch: host
args:
  y: {dtype: float64, shape: [2], align: 8, out: true}
  count: int64
  amount: float64
"""
# It writes down its scalars. Two counts make it fail, and wait for another thread.
PROBE = """
#include <tvm/ffi/c_api.h>
int __tvm_ffi_SYMBOL(void* self, TVMFFIAny* args, int count, TVMFFIAny* result) {
  DLTensor* y = args[0].type_index == kTVMFFITensor ? (void*)(args[0].v_obj + 1) : args[0].v_ptr;
  volatile double* data = y->data;
  if (args[1].v_int64 == 404) return TVMFFIErrorSetRaisedFromCStr("ValueError", "h\\xc3\\xa9"), -1;
  data[0] = args[1].v_int64;
  while (args[1].v_int64 == 100 && data[0] == 100) {}
  data[1] = args[2].v_float64;
  return 0;
}
"""


def probing(root):
    project, installation = Project(root), find_installation()
    (project.folder / "shift.yaml").write_text(MANIFEST)
    (library,) = plan(load([project.folder]), installation.toolchain, lambda names: {})
    recipe, include = library.variants[0].recipe, installation.tvm_ffi / "include"
    code = compile_c(PROBE.replace("SYMBOL", recipe.symbol), root / "probe.o", "-c", f"-I{include}")
    checksummed.write(open_store(project.store, create=True), recipe.key, {"seconds": 0}, code)
    assert project.build().compiled == 0
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return probing(tmp_path_factory.mktemp("bridge"))


@pytest.fixture(scope="module", params=["bridge", "no bridge"])
def opened(request, project, tmp_path_factory):
    """Opens a release of today, or one whose library has no bridge, as the first ones had not."""
    if request.param == "bridge":
        return project.open
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(link, "_EXPORTS", [name for name in link._EXPORTS if "bridge" not in name])
        return probing(tmp_path_factory.mktemp("plain")).open


def test_a_launch_imports_neither_tvm_ffi_nor_the_builder(project):
    code = """
        import sys, aot, numpy as np
        kernels, y = aot.open(store=sys.argv[1], cache_dir=sys.argv[2]), np.zeros(2)
        kernels["probe"](y, 3, 0.5)
        kernels["probe"](y, np.True_, 0.5)
        kernels["probe"](y, np.int32(4), np.float32(0.25))
        print(*y, kernels.stats()["launches"], {"tvm_ffi", "aot.build"} & set(sys.modules))
        try:
            kernels["probe"](y[:1], 3, 0.5)
        except aot.NoVariantError:
            print(kernels.stats()["misses"])
    """
    output = python(code, project.store, project.cache, PYTHONPATH=ROOT)
    assert output.split() == ["4.0", "0.25", "3", "set()", "1"]


@pytest.mark.parametrize(
    ("count", "amount"),
    [
        (-1, -0.0),
        (True, 3),
        (np.True_, 3),
        (np.False_, 3),
        (-(2**63), 1e300),
        (np.uint8(200), np.float32(0.5)),
        (7, Fraction(1, 4)),
    ],
)
def test_numbers_arrive_as_they_were_given(opened, count, amount):
    probe = opened()["probe"]
    for _ in range(2):
        y = np.ones(2)
        assert probe(y, count, amount) is None
        assert y.tolist() == [float(count), float(amount)]


@pytest.mark.parametrize("args", [(2**63, 1.0), (1.5, 1.0), (1, None), (1, "2"), (1,), (1,) * 70])
def test_a_bad_call_is_one_miss_and_the_next_call_runs(opened, args):
    kernels, y = opened(), np.zeros(2)
    kernels["probe"](y, 1, 1.0)
    with pytest.raises(aot.NoVariantError):
        kernels["probe"](y, *args)
    kernels["probe"](y, 2, 2.0)
    assert (y.tolist(), kernels.stats()["launches"], kernels.stats()["misses"]) == ([2, 2], 2, 1)


@pytest.mark.parametrize("value", [2**63, np.uint64(2**64 - 1), 2**64, -(2**63) - 1, 10**30])
def test_a_miss_names_an_integer_that_is_too_large(opened, value):
    probe = opened()["probe"]
    for _ in range(2):
        with pytest.raises(aot.NoVariantError, match=f"count is {value}, and this variant needs"):
            probe(np.zeros(2), value, 1.0)
        probe(np.zeros(2), 1, 1.0)


def test_a_miss_names_a_complex_dtype(opened):
    with pytest.raises(aot.NoVariantError, match=r"y\.dtype is complex128"):
        opened()["probe"](np.zeros(2, complex), 1, 1.0)


def test_a_kernels_error_is_raised_and_the_launch_is_not_repeated(opened):
    kernels = opened()
    for _ in range(2):
        with pytest.raises(ValueError, match="hé"):
            kernels["probe"](np.zeros(2), 404, 0.0)
    assert kernels.stats()["launches"] == 2


def test_calls_keep_no_reference_to_their_arguments(opened):
    probe, y, short, amount = opened()["probe"], np.zeros(2), np.zeros(1), np.float32(2)
    probe(y, 1, amount)
    before = [sys.getrefcount(value) for value in (y, amount)]
    for _ in range(50):
        probe(y, 1, amount)
        with pytest.raises(aot.NoVariantError):
            probe(y, short, amount)
    gc.collect()
    assert [sys.getrefcount(value) for value in (y, amount)] == before


def test_other_threads_run_during_a_launch(opened):
    probe, y = opened()["probe"], np.zeros(2)
    probe(y, 1, 1.0)
    waiting = threading.Thread(target=probe, args=(y, 100, 5.0), daemon=True)
    waiting.start()
    while y[0] != 100:
        pass
    y[0] = 0
    waiting.join()
    assert y[1] == 5


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_what_a_tensor_raises_reaches_the_caller(opened, error):
    class Moody(FakeTensor):
        def __dlpack__(self):
            if moods:
                raise error
            return super().__dlpack__()

    memory, moods, probe = (ctypes.c_double * 2)(), [], opened()["probe"]
    tensor = Moody("float64", (2,), (1,), ctypes.addressof(memory))
    probe(tensor, 1, 2.0)
    moods.append(error)
    with pytest.raises(error):
        probe(tensor, 3, 4.0)
    assert memory[:] == [1, 2]


def test_a_tensor_with_no_memory_is_refused(opened):
    kernels = opened()
    kernels["probe"](np.zeros(2), 1, 1.0)
    with pytest.raises(aot.NoVariantError, match="y has no memory"):
        kernels["probe"](FakeTensor("float64", (2,), (1,), address=0), 1, 1.0)
    assert kernels.stats()["launches"] == 1
