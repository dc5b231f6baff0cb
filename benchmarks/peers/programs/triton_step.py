"""One forward and backward pass whose kernels Triton compiles: triton_step.py WORKLOAD RESULT

RESULT gets the step's seconds, the time of its end, and a digest of its outputs and gradients.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

Workload = tuple[Callable[[], torch.Tensor], list[torch.Tensor]]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def linear_attention() -> Workload:
    from fla.ops.delta_rule import chunk_delta_rule

    q, k, v = (random(2, 2048, 8, 128) for _ in range(3))
    k, beta = functional.normalize(k, dim=-1), random(2, 2048, 8).sigmoid()
    inputs = [one.requires_grad_() for one in (q, k, v, beta)]
    return lambda: chunk_delta_rule(*inputs)[0], inputs


def torch_compile() -> Workload:
    layers: list[nn.Module] = []
    for width in (2048, 3072, 4096):
        layers += nn.LayerNorm(1024), nn.Linear(1024, width), nn.GELU()
        layers += nn.RMSNorm(width), nn.Linear(width, 1024), nn.Softmax(-1)
    model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
    compiled, x = torch.compile(model), random(4096, 1024)
    return lambda: compiled(x), list(model.parameters())


def main(workload: str, result: str) -> None:
    torch.manual_seed(0)
    forward, inputs = {"linear-attention": linear_attention, "torch-compile": torch_compile}[
        workload
    ]()
    (random(8, 8).requires_grad_() @ random(8, 8)).sum().backward()  # starts CUDA and autograd
    torch.cuda.synchronize()
    started = time.time()
    output = forward()
    output.backward(torch.randn_like(output))
    torch.cuda.synchronize()
    ended, digest = time.time(), hashlib.sha256()
    for one in (output, *(one.grad for one in inputs)):
        digest.update(one.detach().float().cpu().numpy().tobytes())
    found = {"ready_at": ended, "step": ended - started, "digest": digest.hexdigest()[:8]}
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
