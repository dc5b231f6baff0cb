"""Time an eager call through `aot.torch` beside the same kernel as a `torch.library.custom_op`.

aot build manifests/rmsnorm.yaml --store STORE    where the compiler is
python benchmarks/torch_operator.py STORE [TAG]   where the GPU and torch are
"""

import json
import statistics
import sys
import time

import torch

import aot
import aot.torch

ROUNDS, CALLS = 101, 300


def measure(store: str, tag: str = "latest") -> None:
    kernel = aot.open(tag, store=store)["rmsnorm"]

    @torch.library.custom_op("benchmark::into", mutates_args=["y"])
    def custom_into(x: torch.Tensor, w: torch.Tensor, y: torch.Tensor, eps: float) -> None:
        kernel(x, w, y, eps)

    def allocating(x: torch.Tensor, w: torch.Tensor, eps: float) -> torch.Tensor:
        y = torch.empty_like(x)
        kernel(x, w, y, eps)
        return y

    custom = torch.library.custom_op("benchmark::allocating", allocating, mutates_args=[])

    # One row, so that the host's time is measured and not the GPU's.
    x = torch.randn(1, 4096, device="cuda", dtype=torch.bfloat16)
    w, y = torch.randn_like(x[0]), torch.empty_like(x)
    sides = {
        "writing: the kernel itself": (kernel, (x, w, y, 1e-6)),
        "writing: aot.torch.operator": (aot.torch.operator(kernel), (x, w, y, 1e-6)),
        "writing: custom_op": (custom_into, (x, w, y, 1e-6)),
        "allocating: empty_like and the kernel": (allocating, (x, w, 1e-6)),
        "allocating: aot.torch.functional": (aot.torch.functional(kernel), (x, w, 1e-6)),
        "allocating: custom_op": (custom, (x, w, 1e-6)),
    }
    expected = allocating(x, w, 1e-6)
    for function, args in sides.values():
        y.zero_()
        result = function(*args)
        assert torch.equal(y if result is None else result, expected)

    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(ROUNDS):
        for name, (function, args) in list(sides.items())[:: 1 if turn % 2 else -1]:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                function(*args)
            times[name].append((time.perf_counter() - start) / CALLS * 1e6)
    report = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "microseconds": {name: round(statistics.median(t), 2) for name, t in times.items()},
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    measure(*sys.argv[1:])
