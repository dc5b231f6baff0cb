"""Time the SwiGLU and bias + GELU examples beside a device copy and torch.compile.

aot build manifests/swiglu.yaml manifests/bias_gelu.yaml --tag examples --store STORE
python benchmarks/pointwise.py STORE
"""

import json
import statistics
import sys
from collections.abc import Callable

import torch
from torch.nn import functional

import aot

SHAPE, ROUNDS, CALLS = (16384, 8192), 15, 10


def microseconds(sides: dict[str, Callable[[], object]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(ROUNDS):
        for name, call in list(sides.items())[:: 1 if turn % 2 else -1]:
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()
            start.record()
            for _ in range(CALLS):
                call()
            stop.record()
            stop.synchronize()
            times[name].append(start.elapsed_time(stop) / CALLS * 1e3)
    return {name: statistics.median(values) for name, values in times.items()}


def compare(kernel: Callable, formula: Callable, x: torch.Tensor, other: torch.Tensor) -> dict:
    y, compiled = torch.empty_like(x), torch.compile(formula, dynamic=False)
    kernel(x, other, y)
    torch.testing.assert_close(y, compiled(x, other))
    times = microseconds(
        {
            "aot": lambda: kernel(x, other, y),
            "torch.compile": lambda: compiled(x, other),
            "copy": lambda: y.copy_(x),
        }
    )
    moved = (2 * x.nbytes + other.nbytes) / (2 * x.nbytes)
    return {
        "microseconds": {name: round(value, 1) for name, value in times.items()},
        "of_copy_bandwidth": round(moved * times["copy"] / times["aot"], 3),
        "speed_over_torch_compile": round(times["torch.compile"] / times["aot"], 3),
    }


def main(store: str) -> None:
    kernels = aot.open("examples", store=store)
    x, up = (torch.randn(SHAPE, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    report = {
        "gpu": torch.cuda.get_device_name(),
        "swiglu": compare(kernels["swiglu"], lambda g, u: functional.silu(g) * u, x, up),
        "bias_gelu": compare(kernels["bias_gelu"], lambda h, b: functional.gelu(h + b), x, up[0]),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
