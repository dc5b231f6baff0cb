"""Time the examples' candidates again, with torch's tensors and Triton's timer, to check tuning.

aot tune manifests --prepare --arch sm_90a --store STORE    where the compiler is
aot tune manifests --store STORE                            where the GPU, torch and Triton are
python benchmarks/tuning.py STORE [TAG]                     there too
"""

import functools
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from triton.testing import do_bench

import aot
from aot.manifest import Point, load
from aot.model.spec import Scalar, Tensor
from aot.tuning.autotune import variant_of

EXAMPLES = Path(__file__).resolve().parent.parent / "manifests"
ROUNDS, TARGET = 5, 1.03


def argument(arg: Tensor | Scalar, sizes: dict[str, int]) -> Any:
    if isinstance(arg, Scalar):
        return 1e-6
    assert arg.order is not None
    shape = [sizes.get(size, size) for size in arg.shape]
    outermost_first = sorted(range(len(shape)), key=lambda axis: -arg.order[axis])
    dtype = getattr(torch, arg.dtype)
    return torch.empty_permuted(shape, outermost_first, dtype=dtype, device="cuda").normal_()


def microseconds(kernels: aot.Kernels, candidates: list[Point]) -> list[float]:
    """Each candidate's geometric mean over the samples."""
    variant, medians = candidates[0].variant, []
    for sizes in candidates[0].check.samples:
        args = [argument(arg, sizes) for arg in variant.signature.args]
        calls = [
            functools.partial(kernels.get(variant.kernel, **c.labels), *args) for c in candidates
        ]
        rounds = [
            [1e3 * do_bench(call, warmup=2, rep=10, return_mode="median") for call in calls]
            for _ in range(ROUNDS)
        ]
        medians.append([statistics.median(own) for own in zip(*rounds, strict=True)])
    return [statistics.geometric_mean(own) for own in zip(*medians, strict=True)]


def main(store: str, tag: str = "tuning") -> None:
    kernels, worst = aot.open(tag, store=store), 0.0
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    for tuned, every in zip(load([EXAMPLES]), load([EXAMPLES], candidates=True), strict=True):
        for point in (point for point in tuned.points if point.winner):
            place = point.variant.arch, point.labels
            own = [p for p in every.points if (p.variant.arch, variant_of(p.labels)) == place]
            times = microseconds(kernels, own)
            winner = times[[p.tuned for p in own].index(point.tuned)]
            worst = max(worst, winner / min(times))
            report = {
                "variant": str(point),
                "winner": point.tuned,
                "microseconds": round(winner, 2),
                "over_best": round(winner / min(times), 3),
                "gain_over_first": round(times[0] / winner, 3),
            }
            print(json.dumps(report), flush=True)
    if not 0 < worst <= TARGET:
        sys.exit(f"a winner takes {worst:.3f} of the best time" if worst else "nothing is tuned")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
