"""The stream that a GPU kernel finds, with stand-ins for CUDA's libraries and for CuPy."""

import pytest
from loader.test_devices import DRIVER, in_mock
from projects import Project
from stand_ins import compile_c

from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.manifest import load
from aot.store import open_store

# It asks for its stream as the DSL's code does, and writes it down in y.
PROBE = """
#include <tvm/ffi/extra/c_env_api.h>
int __tvm_ffi_SYMBOL(void* self, TVMFFIAny* args, int count, TVMFFIAny* result) {
  DLTensor* y = args[1].type_index == kTVMFFITensor ? (void*)(args[1].v_obj + 1) : args[1].v_ptr;
  if (y->shape[0] == 7) {
    TVMFFIErrorSetRaisedFromCStr("CUDADialectError", "CUDA Error Code: 701");
    return -1;
  }
  *(void**)y->data = TVMFFIEnvGetStream(kDLCUDA, y->device.device_id);
  return 0;
}
"""

CALLS = """
    import ctypes, sys, types, numpy, aot
    from aot.loader.bridge import Bridge
    from stand_ins import FakeTensor

    class Array(FakeTensor):
        __module__ = "cupy"
        def __dlpack__(self, stream=None):
            return super().__dlpack__()
        def __dlpack_device__(self):
            return self.device

    current = lambda device: types.SimpleNamespace(ptr=5000 + device)
    cuda = types.SimpleNamespace(get_current_stream=current)
    sys.modules["cupy"] = types.SimpleNamespace(cuda=cuda)
    ctypes.CDLL("libcudart.so.13")
    if sys.argv[3] == "tvm-ffi":
        Bridge.of = lambda library: None
    shift = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])["shift"]
    memory = numpy.zeros(2, "uint64")
    for kinds, device in [((13, 13), 0), ((2, 2), 0), ((13, 2), 5), ((2, 13), 0)]:
        shift(*(Array("float32", (4,), (1,), memory.ctypes.data, 0, (k, device)) for k in kinds))
        print(memory[0])
    # A tensor of no framework is left on the default stream.
    shift(*[FakeTensor("float32", (4,), (1,), memory.ctypes.data, 0, (2, 0))] * 2)
    print(memory[0])
"""

OTHERS = """
    import ctypes, sys, numpy, aot, tvm_ffi
    from aot.loader.bridge import Bridge
    from stand_ins import FakeTensor

    class Array(FakeTensor):
        def __dlpack__(self, stream=None):
            if self.shape == (5,):
                raise RuntimeError("it was deleted")
            told.add(stream)
            return super().__dlpack__()
        def __dlpack_device__(self):
            return self.device

    ctypes.CDLL("libcudart.so.13")
    if sys.argv[3] == "tvm-ffi":
        Bridge.of = lambda library: None
    shift = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])["shift"]
    memory = numpy.zeros(2, "uint64")
    for stream, size in [(0, 4), (7000, 4), (0, 4), (0, 5), (0, 7)]:
        told = set()
        try:
            with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), stream):
                shift(*[Array("float32", (size,), (1,), memory.ctypes.data, 0, (2, 0))] * 2)
            print(memory[0], *told)
        except aot.AotError as error:
            print(type(error).__name__, isinstance(error, RuntimeError), *str(error).split())
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project, installation = Project(tmp_path_factory.mktemp("streams")), find_installation()
    project.edit("shift.yaml", "arch: host", "arch: sm_90")
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    (library,) = plan(load([project.folder]), installation.toolchain, lambda names: {})
    recipe, include = library.variants[0].recipe, f"-I{installation.tvm_ffi / 'include'}"
    code = compile_c(PROBE.replace("SYMBOL", recipe.symbol), project.root / "a.o", "-c", include)
    checksummed.write(open_store(project.store, create=True), recipe.key, {"seconds": 0}, code)
    assert project.build().compiled == 0
    versions = project.root / "versions"
    versions.write_text("libcudart.so.13 { global: *; };")
    for name in ("libcuda.so.1", "libcudart.so.13"):
        flags = f"-Wl,-soname,{name},--version-script={versions}"
        compile_c(DRIVER, project.root / name, "-shared", flags)
    return project


@pytest.mark.parametrize("way", ["bridge", "tvm-ffi"])
def test_cupys_managed_arrays_launch_on_its_current_stream(project, way):
    streams = in_mock(project, CALLS, project.store, project.cache, way)
    assert streams.split() == ["5000", "5000", "5005", "5000", "0"]


@pytest.mark.parametrize("way", ["bridge", "tvm-ffi"])
def test_another_library_is_told_the_stream_and_failures_are_our_errors(project, way):
    output = in_mock(project, OTHERS, project.store, project.cache, way)
    *streams, deleted, failed = output.splitlines()
    assert streams == ["0 None", "7000 7000", "0 None"]
    assert deleted.startswith("NoVariantError") and "x cannot be passed through DLPack" in deleted
    assert failed.startswith("LaunchError True") and failed.endswith("CUDA Error Code: 701")
