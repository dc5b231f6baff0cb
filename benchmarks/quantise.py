"""Time the quantising kernels beside a device copy, and FP8 quantise beside torch.compile.

python benchmarks/quantise.py prepare FOLDER    where the compiler is
python benchmarks/quantise.py measure FOLDER    where the GPU and torch are
"""

import json
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aot

EXAMPLES = Path(__file__).resolve().parent.parent / "manifests"
FIXED, DYNAMIC = (128, 4096, 16384), (256, 5120, 28672)
ELEMENTS, ROUNDS, CALLS = 1 << 28, 15, 10


def prepare(folder: Path) -> None:
    """Build the example manifests, with more fixed row lengths."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in EXAMPLES.glob("*quantise*.*"):
        shutil.copy(path, folder)
    manifest = folder / "quantise_fp8.yaml"
    text = manifest.read_text()
    assert "[4096, n]" in text
    manifest.write_text(text.replace("[4096, n]", f"[{', '.join(map(str, FIXED))}, n]"))
    aot.build.build(sorted(folder.glob("*.yaml")), store=folder / "store", arch="sm_90a")


def microseconds(sides: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Medians over interleaved rounds. Each side replays a graph, so Python's time is left out."""
    import torch

    graphs = {name: torch.cuda.CUDAGraph() for name in sides}
    for name, function in sides.items():
        function()
        with torch.cuda.graph(graphs[name]):
            for _ in range(CALLS):
                function()
    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(ROUNDS):
        for name, graph in list(graphs.items())[:: 1 if turn % 2 else -1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) * 1000 / CALLS)
    return {name: statistics.median(values) for name, values in times.items()}


def in_torch(x: Any) -> tuple[Any, Any]:
    import torch

    wide = x.float()
    peak = wide.abs().amax(dim=1).clamp(min=2.0**-100)
    return (wide * (448 / peak)[:, None]).to(torch.float8_e4m3fn), peak / 448


def measure_length(kernels: Any, n: int) -> dict[str, Any]:
    import torch

    def empty(columns: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(len(x), columns, device="cuda", dtype=dtype)

    x = torch.randn(ELEMENTS // n, n, device="cuda", dtype=torch.bfloat16)
    y, q, scale = empty(n, x.dtype), empty(n, torch.float8_e4m3fn), empty(1, torch.float32)[:, 0]
    packed = empty(n // 2, torch.uint8)
    calls = {
        "quantise_fp8": (x, q, scale),
        "dequantise_fp8": (q, scale, y),
        "quantise_mxfp4": (x, packed, empty(n // 32, torch.float8_e8m0fnu)),
        "quantise_nvfp4": (x, packed, empty(n // 16, torch.float8_e4m3fn), 1.0),
    }
    compiled = torch.compile(in_torch, dynamic=False)
    sides = {name: lambda k=kernels[name], a=args: k(*a) for name, args in calls.items()}
    # In a graph the driver runs some sizes of memcpy far below its usual speed.
    copies = {"memcpy": lambda: y.copy_(x), "copy kernel": lambda: torch.neg(x, out=y)}
    times = microseconds({**copies, "compiled": lambda: compiled(x), **sides})

    # Torch may compute the factor differently, so a value near a tie can round the other way.
    their_q, their_scale = compiled(x)
    torch.testing.assert_close(scale, their_scale)
    steps = (q.view(torch.uint8).short() - their_q.view(torch.uint8).short()).abs()
    assert steps.max() <= 1 and steps.count_nonzero() < 0.02 * steps.numel()

    copy = 2 * x.nbytes / min(times[name] for name in copies)
    moved = {name: sum(getattr(arg, "nbytes", 0) for arg in args) for name, args in calls.items()}
    return {
        "shape": list(x.shape),
        "variant": "fixed" if n in FIXED else "dynamic",
        "copy_gb_per_second": round(copy / 1000),
        "microseconds": {name: round(value, 1) for name, value in times.items()},
        "of_copy_bandwidth": {name: round(moved[name] / times[name] / copy, 3) for name in calls},
        "speedup_over_torch_compile": round(times["compiled"] / times["quantise_fp8"], 3),
    }


def measure(folder: Path) -> None:
    import torch

    kernels = aot.open(store=folder / "store")
    for n in (*FIXED, *DYNAMIC):
        print(json.dumps({"gpu": torch.cuda.get_device_name(), **measure_length(kernels, n)}))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("prepare", "measure"):
        sys.exit(__doc__)
    {"prepare": prepare, "measure": measure}[sys.argv[1]](Path(sys.argv[2]).resolve())
