"""Launch a tuned Triton kernel, a compiled graph and an nvcc kernel, and print their results."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import triton
import triton.language as tl

SOURCE = """
__global__ void add(float* x) { x[threadIdx.x] += 5; }
extern "C" void launch(float* x) { add<<<1, 256>>>(x); cudaDeviceSynchronize(); }
"""


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], [], restore_value=["x"])
@triton.jit
def double(x, BLOCK: tl.constexpr):
    place = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(place, 2 * tl.load(place))


if __name__ == "__main__":
    x = torch.ones(256, device="cuda")
    double[lambda meta: (256 // meta["BLOCK"],)](x)
    x = torch.compile(lambda x: x * 3 + 1)(x)
    torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "add.cu").write_text(SOURCE)
        arch = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
        script = f"nvcc -c -Xcompiler -fPIC {arch} add.cu && nvcc -shared add.o -o add.so"
        subprocess.run(script, shell=True, check=True, cwd=folder)
        ctypes.CDLL(f"{folder}/add.so").launch(ctypes.c_void_p(x.data_ptr()))
    print(json.dumps(x.unique().tolist()))
