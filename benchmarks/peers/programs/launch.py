"""Microseconds of the host's time for one launch, in interleaved rounds: launch.py COUNT...

It runs in the folder that holds the built workloads.
"""

import ctypes
import json
import os
import sys
import time

import torch
import tvm_ffi
from triton_scale import scale

import aot
import aot.torch

ROUNDS, CALLS = 101, 400

x = torch.randn(1024, device="cuda")
y = torch.empty_like(x)
kernels = {count: aot.open(store=f"scale-{count}/store")["scale"] for count in sys.argv[1:]}
kernel = kernels[sys.argv[1]]
ctypes.CDLL(os.environ["CUDART"])


@torch.library.custom_op("benchmark::writing", mutates_args=["y"])
def writing(x: torch.Tensor, y: torch.Tensor, factor: float) -> None:
    kernel(x, y, factor)


@torch.library.custom_op("benchmark::allocating", mutates_args=[])
def allocating(x: torch.Tensor, factor: float) -> torch.Tensor:
    y = torch.empty_like(x)
    kernel(x, y, factor)
    return y


# Each is written out, as forwarding `*args` would add the same time to every side.
statements = {f"aot, {count}": (one, "f(x, y, 2.0)") for count, one in kernels.items()} | {
    "raw export": (tvm_ffi.load_module("./raw.so")["scale"], "f(x, y, 2.0)"),
    "torch.add": (torch.add, "f(x, x, out=y)"),
    "Triton": (scale[(4,)], "f(x, y, 2.0, 256)"),
    "aot.torch.operator": (aot.torch.operator(kernel), "f(x, y, 2.0)"),
    "custom_op, writing": (writing, "f(x, y, 2.0)"),
    "aot.torch.functional": (aot.torch.functional(kernel), "y = f(x, 2.0)"),
    "custom_op, allocating": (allocating, "y = f(x, 2.0)"),
}
loops = {}
for name, (function, statement) in statements.items():
    scope = {"function": function}
    exec(f"def loop(x, y, f=function):\n for _ in range({CALLS}): {statement}\n return y", scope)
    loops[name] = scope["loop"]
    assert torch.equal(loops[name](x, y.zero_()), x + x), name

times: dict[str, list[float]] = {name: [] for name in loops}
for turn in range(ROUNDS):
    for name in list(loops)[:: 1 if turn % 2 else -1]:
        torch.cuda.synchronize()
        started = time.perf_counter()
        loops[name](x, y)
        times[name].append((time.perf_counter() - started) / CALLS)
print(json.dumps(times))
