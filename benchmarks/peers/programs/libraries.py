"""From torch being ready to one finished launch of every variant: libraries.py SIDE MATRICES STORE

MATRICES is JSON: each kernel's axes. Results are checked against torch afterwards.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

ROWS, BATCH, LENGTH, KV_HEADS = 64, 2, 2048, 8
side, matrices, store = sys.argv[1:]


def prepare(kernel: str, dtype: str, **axes: Any) -> tuple[list[Any], Any, Callable[[], Any]]:
    """The inputs, room for the output, and a function that computes what it should hold."""

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))

    if kernel == "flash_attention":
        q = random(BATCH, LENGTH, KV_HEADS * axes["ratio"], axes["head_size"])
        inputs = [q, *(random(BATCH, LENGTH, KV_HEADS, axes["head_size"]) for _ in range(2))]

        def attention() -> torch.Tensor:
            return functional.scaled_dot_product_attention(
                *(one.transpose(1, 2) for one in inputs), is_causal=axes["causal"], enable_gqa=True
            ).transpose(1, 2)

        return inputs, torch.empty_like(q), attention
    (columns,) = axes.values()
    x = random(ROWS, columns)
    if kernel == "quack_rmsnorm":
        w = random(columns)
        return [x, w], torch.empty_like(x), lambda: functional.rms_norm(x, [columns], w, 1e-6)
    if kernel == "quack_softmax":
        return [x], torch.empty_like(x), lambda: x.softmax(1)
    target = torch.randint(columns, [ROWS], device="cuda")
    loss = torch.empty(ROWS, device="cuda")
    return [x, target], loss, lambda: functional.cross_entropy(x.float(), target, reduction="none")


def ours() -> Callable[..., torch.Tensor]:
    import aot

    kernels = aot.open(store=store)
    scalars = {"quack_rmsnorm": [1e-6], "quack_softmax": [], "quack_cross_entropy": [-100]}

    def call(kernel: str, axes: dict[str, Any], inputs: list[Any], out: Any) -> Any:
        if kernel in scalars:
            kernels[kernel](*inputs, out, *scalars[kernel])
        else:
            kernels.get(kernel, causal=axes["causal"])(*inputs, out, axes["head_size"] ** -0.5)
        return out

    return call


def theirs() -> Callable[..., torch.Tensor]:
    from flash_attn.cute import flash_attn_func
    from quack.cross_entropy import cross_entropy_fwd
    from quack.rmsnorm import rmsnorm_fwd
    from quack.softmax import softmax_fwd

    functions = {
        "quack_rmsnorm": rmsnorm_fwd,
        "quack_softmax": softmax_fwd,
        "quack_cross_entropy": cross_entropy_fwd,
    }

    def call(kernel: str, axes: dict[str, Any], inputs: list[Any], out: Any) -> Any:
        if kernel in functions:
            result = functions[kernel](*inputs)
        else:
            result = flash_attn_func(*inputs, causal=axes["causal"])
        return result[0] if isinstance(result, tuple) else result

    return call


points = [
    (kernel, dict(zip(matrix, values, strict=True)))
    for kernel, matrix in json.loads(matrices).items()
    for values in itertools.product(*matrix.values())
]
cases = [(kernel, axes, *prepare(kernel, **axes)) for kernel, axes in points]
torch.cuda.synchronize()

started = time.perf_counter()
launch = {"ours": ours, "theirs": theirs}[side]()
results = [launch(*case[:4]) for case in cases]
torch.cuda.synchronize()
seconds = time.perf_counter() - started

for (kernel, axes, _, _, reference), result in zip(cases, results, strict=True):
    expected = reference().float()
    error = ((result.float() - expected).norm() / expected.norm()).item()
    assert error < 0.01, f"{kernel} {axes} is off by {error}"
print(seconds)
