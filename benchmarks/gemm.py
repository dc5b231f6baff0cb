"""Time the example GEMM beside torch.matmul in bfloat16, turn about in one process.

aot build manifests/gemm.yaml --store STORE --tag TAG    where the compiler is
python benchmarks/gemm.py STORE TAG                      where the GPU and torch are
"""

import functools
import json
import math
import statistics
import sys
from collections.abc import Callable

import torch

import aot

ROUNDS, CALLS = 40, 20
TARGET = 0.85
CUBE = (1, 4096, 4096, 4096)
CASES = [  # layout, (l, m, n, k)
    *((layout, CUBE) for layout in ("tt", "tn", "nt", "nn")),
    ("tn", (1, 4096, 4095, 4096)),
    ("tn", (16, 1024, 1024, 1024)),
    ("tn", (1, 1024, 1024, 1024)),
    ("tn", (1, 16, 4096, 4096)),
]


def operand(letter: str, batch: int, rows: int, columns: int) -> torch.Tensor:
    # Random values, as zeros draw less power and so run at a higher clock.
    values = torch.randn(batch, rows, columns, device="cuda", dtype=torch.bfloat16)
    return values if letter == "t" else values.mT.contiguous().mT


def microseconds(sides: list[Callable[[], object]]) -> list[float]:
    """The median time of each side's call on the GPU. Graphs keep the host's time out of it."""
    graphs = [torch.cuda.CUDAGraph() for _ in sides]
    for side, graph in zip(sides, graphs, strict=True):
        with torch.cuda.graph(graph):
            for _ in range(CALLS):
                side()
    spans: list[list[list[torch.cuda.Event]]] = [[] for _ in sides]
    for turn in range(ROUNDS):
        for index in range(len(sides))[:: 1 if turn % 2 else -1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graphs[index].replay()
            end.record()
            spans[index].append([start, end])
    torch.cuda.synchronize()
    return [statistics.median(s.elapsed_time(e) for s, e in own) * 1e3 / CALLS for own in spans]


def compare(gemm: Callable[..., None], layout: str, size: tuple[int, ...]) -> dict[str, object]:
    batch, m, n, k = size
    a, b = operand(layout[0], batch, m, k), operand(layout[1], batch, k, n)
    c, expected = (operand("t", batch, m, n) for _ in range(2))
    plain_a, plain_b, out = (tensor.squeeze(0) for tensor in (a, b, expected))
    sides = [
        functools.partial(gemm, a, b, c),
        functools.partial(torch.matmul, plain_a, plain_b, out=out),
    ]
    for side in sides:
        side()
    torch.testing.assert_close(c, expected, rtol=2**-6, atol=k**0.5 * 2**-6)
    ours, theirs = microseconds(sides)
    return {
        "layout": layout,
        "size": size,
        "microseconds": {"gemm": round(ours, 1), "torch": round(theirs, 1)},
        "tflops": round(2 * math.prod(size) / ours / 1e6),
        "ratio": round(theirs / ours, 3),
    }


def main(store: str, tag: str) -> None:
    gemm = aot.open(tag, store=store)["gemm"]
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    reports = [compare(gemm, layout, size) for layout, size in CASES]
    print("\n".join(map(json.dumps, reports)))
    if any(report["size"] == CUBE and report["ratio"] < TARGET for report in reports):
        sys.exit(f"at 4096 cubed, the GEMM is below {TARGET} of torch.matmul's speed")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
