"""Seconds for a pass over large inputs, and the bytes that it moves: bandwidth.py STORE LENGTH...

Each case is timed beside a device copy and beside its formula under `torch.compile`.
"""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

import aot

ELEMENTS, ROUNDS, CALLS = 1 << 28, 15, 10
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)

# Its name, the kernel's, the kernel's arguments, how many of them are inputs, and the formula.
Case = tuple[str, str, tuple[Any, ...], int, Callable[..., Any]]


def quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    wide = x.float()
    peak = wide.abs().amax(dim=1).clamp(min=2.0**-100)
    return (wide * (448 / peak)[:, None]).to(torch.float8_e4m3fn), peak / 448


def dequantise(q: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return (q.float() * scale[:, None]).bfloat16()


def to_e2m1(values: torch.Tensor) -> torch.Tensor:
    """Pairs of codes, rounded to the nearest and to even."""
    size, code = values.abs(), torch.signbit(values).int() * 8
    for at in range(7):
        middle = (E2M1[at] + E2M1[at + 1]) / 2
        code = code + (size >= middle if at % 2 else size > middle)
    pairs = code.view(len(values), -1, 2)
    return (pairs[..., 0] | pairs[..., 1] << 4).to(torch.uint8)


def mxfp4(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = x.float().view(len(x), -1, 32)
    exponent = ((blocks.abs().amax(dim=2).view(torch.int32) >> 23) - 2).clamp(min=0)
    factor = (254 - exponent << 23).view(torch.float32)
    return to_e2m1(blocks * factor[..., None]), exponent.to(torch.uint8)


def nvfp4(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = x.float().view(len(x), -1, 16)
    scale = (blocks.abs().amax(dim=2) / 6).clamp(2.0**-6, 448).to(torch.float8_e4m3fn)
    return to_e2m1(blocks * scale.float().reciprocal()[..., None]), scale


def cases(lengths: list[int]) -> Iterator[Case]:
    def random(n: int) -> torch.Tensor:
        return torch.randn(ELEMENTS // n, n, device="cuda", dtype=torch.bfloat16)

    def empty(columns: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(len(x), columns, device="cuda", dtype=dtype)

    x, other, y = (random(8192) for _ in range(3))
    yield "SwiGLU", "swiglu", (x, other, y), 2, lambda g, u: functional.silu(g) * u
    yield "Bias + GELU", "bias_gelu", (x, other[0], y), 2, lambda h, b: functional.gelu(h + b)
    packed = empty(4096, torch.uint8)
    yield (
        "MXFP4 quantise",
        "quantise_mxfp4",
        (x, packed, empty(256, torch.float8_e8m0fnu)),
        1,
        mxfp4,
    )
    scales = empty(512, torch.float8_e4m3fn)
    yield "NVFP4 quantise", "quantise_nvfp4", (x, packed, scales, 1.0), 1, nvfp4
    for n in lengths:
        x = random(n)
        q, scale = empty(n, torch.float8_e4m3fn), empty(1, torch.float32)[:, 0]
        yield f"FP8 quantise, rows of {n}", "quantise_fp8", (x, q, scale), 1, quantise
        yield f"FP8 dequantise, rows of {n}", "dequantise_fp8", (q, scale, x), 2, dequantise


def check(ours: list[torch.Tensor], theirs: Any) -> None:
    for mine, other in zip(ours, theirs if isinstance(theirs, tuple) else [theirs], strict=True):
        if mine.element_size() > 1:
            torch.testing.assert_close(mine, other)
        else:
            # Torch may compute a factor differently, so a value near a tie can round the other way.
            differing = (mine.view(torch.uint8) != other.view(torch.uint8)).count_nonzero()
            assert differing < 0.02 * mine.numel(), f"{differing} of {mine.numel()} differ"


def seconds(sides: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    """Calls are queued behind a first one, so that the host's time is left out."""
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
            times[name].append(start.elapsed_time(stop) / CALLS / 1e3)
    return times


def measure(kernels: aot.Kernels, case: Case) -> dict[str, list[float]]:
    name, kernel, args, inputs, formula = case
    launch, compiled = kernels[kernel], torch.compile(formula, dynamic=False)
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    launch(*args)
    check(tensors[inputs:], compiled(*args[:inputs]))
    source, target = (torch.ones(ELEMENTS, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    times = seconds(
        {
            "aot": lambda: launch(*args),
            "torch.compile": lambda: compiled(*args[:inputs]),
            "copy": lambda: target.copy_(source),
        }
    )
    share = sum(tensor.nbytes for tensor in tensors) / (2 * source.nbytes)
    times["copy"] = [time * share for time in times["copy"]]
    return {f"{name}: {side}": values for side, values in times.items()}


if __name__ == "__main__":
    release, results = aot.open(store=sys.argv[1]), {}
    for one in cases([int(length) for length in sys.argv[2:]]):
        results |= measure(release, one)
    print(json.dumps(results))
