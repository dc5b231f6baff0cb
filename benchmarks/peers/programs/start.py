"""One fresh process, from its start to a finished launch: start.py SIDE ARCH SPAWNED PATH

It has no framework. SPAWNED is the parent's monotonic clock when it started this process.
"""

import ctypes
import sys
import time

SIZE = 1024
side, arch, spawned, path = sys.argv[1:]
# tvm-ffi and the DSL import these wherever they are installed, and need none of them.
sys.modules.update(dict.fromkeys(["torch", "jax", "cupy", "ml_dtypes"]))


class Tensor(ctypes.Structure):
    """A DLManagedTensor of SIZE floats."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("rest", ctypes.c_uint64 * 3),
    )

    def __dlpack__(self, **_: object) -> object:
        pointer, text = ctypes.c_void_p, ctypes.c_char_p
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, text, pointer)
        return signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.byref(self), b"dltensor", None)

    def __dlpack_device__(self) -> tuple[int, ...]:
        return tuple(self.device)


def tensor(address: int) -> Tensor:
    shape, strides = (ctypes.pointer(ctypes.c_int64(n)) for n in (SIZE, 1))
    return Tensor(address, (1 if arch == "host" else 2, 0), 1, (2, 32, 1, 0), shape, strides)


def driver(name: str, *args: object) -> None:
    if arch != "host":
        status = ctypes.CDLL("libcuda.so.1")[name](*args)
        assert status == 0, f"{name} gave {status}"


def kibibytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def ours(x: Tensor, y: Tensor) -> None:
    import aot

    aot.open(store=path, cache_dir="cache")["scale"](x, y, 2.0)


def bare(x: Tensor, y: Tensor) -> None:
    import os

    sys.modules.update(dict.fromkeys(["numpy", "cuda"]))
    import tvm_ffi

    if runtime := os.environ.get("CUDART"):
        ctypes.CDLL(runtime)
    tvm_ffi.load_module(path)["scale"](x, y, 2.0, *[None] * (arch == "host"))


def jit(x: Tensor, y: Tensor) -> None:
    sys.path.insert(0, path)
    import cutlass
    from cuda.bindings.driver import CUstream
    from cutlass.cute.runtime import from_dlpack
    from scale import Scale

    # Called, and not given to `cute.compile`, which never uses the disk cache.
    tensors = (from_dlpack(one, assumed_align=16) for one in (x, y))
    Scale(arch, 256)(*tensors, cutlass.Float32(2), None if arch == "host" else CUstream(0))


paused = time.monotonic()
values = (ctypes.c_float * (2 * SIZE))(*range(SIZE))
memory, context = ctypes.c_uint64(ctypes.addressof(values)), ctypes.c_void_p()
size = ctypes.c_size_t(ctypes.sizeof(values))
driver("cuInit", 0)
driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
driver("cuCtxSetCurrent", context)
driver("cuMemAlloc_v2", ctypes.byref(memory), size)
driver("cuMemcpyHtoD_v2", memory, values, size)
driver("cuCtxSynchronize")
before = kibibytes("VmRSS")
paused = time.monotonic() - paused

inputs = tensor(memory.value), tensor(memory.value + 4 * SIZE)
{"ours": ours, "bare": bare, "jit": jit}[side](*inputs)
driver("cuCtxSynchronize")
seconds = time.monotonic() - float(spawned) - paused

added = kibibytes("VmRSS") - before
driver("cuMemcpyDtoH_v2", values, memory, size)
assert values[SIZE:] == [2 * n for n in range(SIZE)]
print(f'{{"seconds": {seconds}, "bytes": {added * 1024}}}')
