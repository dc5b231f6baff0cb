"""y = x * factor. Each parameter is bound by name from the manifest."""

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream


class Scale:
    def __init__(self, arch: str, threads: int) -> None:
        self.on_host = arch == "host"
        self.threads = threads

    @cute.jit
    def __call__(
        self, x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32, stream: CUstream
    ) -> None:
        if cutlass.const_expr(self.on_host):
            for i in range(x.shape[0]):
                y[i] = (x[i].to(cutlass.Float32) * factor).to(y.element_type)
        else:
            blocks = (x.shape[0] - 1) // self.threads + 1
            self.kernel(x, y, factor).launch(
                grid=(blocks, 1, 1), block=(self.threads, 1, 1), stream=stream
            )

    @cute.kernel
    def kernel(self, x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32) -> None:
        i = cute.arch.block_idx()[0] * self.threads + cute.arch.thread_idx()[0]
        if i < x.shape[0]:
            y[i] = (x[i].to(cutlass.Float32) * factor).to(y.element_type)
