"""Run one small compile, so that every fork inherits the DSL's lazy imports and tables."""

from pathlib import Path

import cutlass.cute as cute

from aot.compilers.cute.variants.export import export
from aot.model.spec import Signature, Tensor


@cute.kernel
def _clear(x: cute.Tensor) -> None:
    if cute.arch.thread_idx()[0] < x.shape[0]:
        x[0] = 0.0


@cute.jit
def _on_gpu(x: cute.Tensor, stream: object) -> None:
    _clear(x).launch(grid=(1, 1, 1), block=(1, 1, 1), stream=stream)


@cute.jit
def _on_host(x: cute.Tensor, stream: object) -> None:
    for i in range(x.shape[0]):
        x[i] = 0.0


def warm_up(arch: str, folder: Path) -> None:
    signature = Signature((Tensor("x", "float32", ("n",), (0,), 16, True),))
    export(_on_host if arch == "host" else _on_gpu, signature, arch, "v0", folder / "warm-up.o")
