"""A really compiled kernel that names no stream, launched against a stand-in for CUDA."""

from projects import ROOT, Project, dsl_version, python
from versions import libraries

from aot.compilers.toolchain import find_installation

KERNEL = """
import cutlass.cute as cute
from cuda.bindings.driver import CUstream


@cute.kernel
def fill(y):
    y[0] = 1.0


@cute.jit
def inner(y):
    fill(y).launch(grid=(1, 1, 1), block=(1, 1, 1))


@cute.jit
def several(y, handle, queue: CUstream):
    inner(y)
    if y.shape[0] > 2:
        fill(y).launch(grid=(2, 1, 1), block=(1, 1, 1))
    fill(y).launch(grid=(3, 1, 1), block=(1, 1, 1), stream=queue)
    fill(y).launch(grid=(4, 1, 1), block=(1, 1, 1), stream=CUstream(0))
    fill(y).launch(grid=(5, 1, 1), block=(1, 1, 1), stream=handle)


def library():
    cute.compile(inner, cute.runtime.make_fake_compact_tensor(cute.Float32, (cute.sym_int(),)))
"""
CALLS = """
    import ctypes, sys, types, aot
    from stand_ins import FakeTensor

    class Array(FakeTensor):
        __module__ = "cupy"
        def __dlpack__(self, stream=None):
            return super().__dlpack__()
        def __dlpack_device__(self):
            return self.device

    cuda = types.SimpleNamespace(get_current_stream=lambda device: types.SimpleNamespace(ptr=5000))
    sys.modules["cupy"] = types.SimpleNamespace(cuda=cuda)
    ctypes.CDLL(sys.argv[3])
    kernels = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])
    y = Array("float32", (4,), (1,), device=(2, 0))
    kernels["several"](y, 77)
    kernels["captured"](y)
"""


def test_a_launch_with_no_stream_or_a_constant_one_runs_on_the_callers(tmp_path, monkeypatch):
    project = Project(tmp_path)
    (project.folder / "shift.yaml").unlink()
    project.write("fill.py", KERNEL)
    takes_numbers = dsl_version() > (4, 6)
    for number in () if takes_numbers else ("CUstream(0)", "handle"):
        project.edit("fill.py", f"stream={number}", "stream=queue")
    args = "args: {y: {dtype: float32, shape: [n]}, handle: int64}"
    project.write("a.yaml", f"kernel: several\nentry: fill.py:several\narch: sm_90\n{args}")
    project.write("b.yaml", "kernel: captured\ncapture: fill.py:library\narch: sm_90")
    assert project.build().warnings == []

    # In a cudaLaunchConfig_t, the stream follows two dim3 and a size_t.
    printing = libraries.CUDA.replace('%u\\n", grid[0]', '%u on %ld\\n", grid[0], ((long*)grid)[4]')
    monkeypatch.setattr(libraries, "CUDA", printing)
    flavour, folder = find_installation().toolchain.platform.cuda, tmp_path / "cuda"
    libraries.make_cuda(folder, flavour, project.store.glob("releases/*/libraries/*"))
    versions = dict.fromkeys(("DRIVER", "RUNTIME"), 13000)
    env = {"LD_LIBRARY_PATH": folder, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", **versions}
    printed = python(CALLS, project.store, project.cache, f"libcudart.so.{flavour}", **env)
    assert [line for line in printed.splitlines() if line.startswith("launch")] == [
        *(f"launch {blocks} on 5000" for blocks in (1, 2, 3, 4)),
        # A stream that the caller passes as a number is the caller's choice.
        f"launch 5 on {77 if takes_numbers else 5000}",
        "launch 1 on 5000",
    ]
