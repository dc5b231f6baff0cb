"""Time the example GEMMs beside torch in bfloat16, turn about in one process.

aot build manifests/gemm.yaml manifests/linear.yaml --store STORE --tag TAG   where the compiler is
python benchmarks/gemm.py STORE TAG [SAMPLES.json]                            where the GPU is
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import aot

WARM_UP, ROUNDS, CALLS = 4, 30, 24
CUBE, THIN = (1, 4096, 4096, 4096), (1, 16, 4096, 4096)
PRODUCTS = [  # layout, (l, m, n, k)
    *((layout, CUBE) for layout in ("tt", "tn", "nt", "nn")),
    ("tn", (1, 4096, 4095, 4096)),
    ("tn", (16, 1024, 1024, 1024)),
    ("tn", (1, 1024, 1024, 1024)),
    *((layout, THIN) for layout in ("tt", "tn")),
]
# The n and k of Llama-3-8B's projections: QKV, attention's output, gate and up, and down.
PROJECTIONS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
TOKENS = [1, 16, 64, 128, 512, 2048, 8192]
WEIGHT_BYTES = 256 * 2**20  # Calls rotate through this much, so that no weight is still in L2.
# The least speed, as a multiple of torch's.
TARGETS = {"cube": 0.85, "thin": 0.95, "linear_mean": 1.0, "linear_least": 0.9}

Side = Callable[[int], object]  # It takes the number of the call.
Report = dict[str, Any]


def random(*shape: int) -> torch.Tensor:
    # Zeros draw less power, and so run at a higher clock.
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def compare(ours: Side, theirs: Side) -> Report:
    """Time both sides on the GPU. Graphs keep the host's time out of it."""
    graphs = {"aot": torch.cuda.CUDAGraph(), "torch": torch.cuda.CUDAGraph()}
    for side, graph in zip((ours, theirs), graphs.values(), strict=True):
        with torch.cuda.graph(graph):
            for call in range(CALLS):
                side(call)
    spans: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in graphs}
    for turn in range(WARM_UP + ROUNDS):
        for name in sorted(graphs, reverse=turn % 2 == 1):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graphs[name].replay()
            end.record()
            spans[name].append([start, end])
    torch.cuda.synchronize()
    samples = {
        name: [round(start.elapsed_time(end) * 1e3 / CALLS, 3) for start, end in own[WARM_UP:]]
        for name, own in spans.items()
    }
    # The clock falls as the card heats, so each sample is compared with its own round's.
    ratios = [b / a for a, b in zip(samples["aot"], samples["torch"], strict=True)]
    return {
        "microseconds": {name: round(statistics.median(own), 1) for name, own in samples.items()},
        "ratio": round(statistics.median(ratios), 3),
        "samples": samples,
    }


def check(found: torch.Tensor, expected: torch.Tensor, k: int) -> None:
    torch.testing.assert_close(found, expected, rtol=2**-6, atol=k**0.5 * 2**-6)


def time_product(gemm: Callable[..., None], layout: str, size: tuple[int, ...]) -> Report:
    batch, m, n, k = size
    a = random(batch, m, k) if layout[0] == "t" else random(batch, k, m).mT
    b = random(batch, k, n) if layout[1] == "t" else random(batch, n, k).mT
    c, expected = random(batch, m, n), random(batch, m, n)
    plain_a, plain_b, out = (tensor.squeeze(0) for tensor in (a, b, expected))
    sides = (lambda _: gemm(a, b, c)), (lambda _: torch.matmul(plain_a, plain_b, out=out))
    for side in sides:
        side(0)
    check(c, expected, k)
    return {"kernel": "gemm", "layout": layout, "size": size, **compare(*sides)}


def time_layer(linear: Callable[..., None], m: int, n: int, k: int, apart: bool) -> Report:
    """Time a layer. If `apart`, a tiny kernel follows each call, so that no two calls overlap."""
    weights = [random(n, k) for _ in range(-(-WEIGHT_BYTES // (2 * n * k)))]
    x, bias, y, tiny = random(m, k), random(n), random(m, n), random(32)

    def ours(call: int) -> None:
        linear(x, weights[call % len(weights)].T, bias, y)

    def theirs(call: int) -> torch.Tensor:
        return functional.linear(x, weights[call % len(weights)], bias)

    def spaced(side: Side) -> Side:
        return (lambda call: (side(call), tiny.neg_())) if apart else side

    spaced(ours)(0)
    check(y, theirs(0), k)
    times = compare(spaced(ours), spaced(theirs))
    return {"kernel": "linear", "size": (m, n, k), "apart": apart, **times}


def summarise(reports: list[Report]) -> dict[str, float]:
    def ratios(key: str, value: object) -> list[float]:
        return [report["ratio"] for report in reports if report.get(key) == value]

    summary = {"cube": min(ratios("size", CUBE)), "thin": min(ratios("size", THIN))}
    for name, apart in (("linear", False), ("linear_apart", True)):
        summary[f"{name}_mean"] = round(statistics.geometric_mean(ratios("apart", apart)), 3)
        summary[f"{name}_least"] = min(ratios("apart", apart))
    return summary


def main(store: str, tag: str, samples: str | None = None) -> None:
    kernels = aot.open(tag, store=store)
    machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    reports = [time_product(kernels["gemm"], *product) for product in PRODUCTS]
    reports += [
        time_layer(kernels["linear"], m, n, k, apart)
        for apart in (False, True)
        for m in TOKENS
        for n, k in PROJECTIONS
    ]
    summary = summarise(reports)
    for line in (machine, *reports, summary):
        print(json.dumps({key: value for key, value in line.items() if key != "samples"}))
    if samples:
        Path(samples).write_text(json.dumps({**machine, "summary": summary, "cases": reports}))
    if missed := {name: target for name, target in TARGETS.items() if summary[name] < target}:
        sys.exit(f"the speed is below these multiples of torch's: {missed}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
