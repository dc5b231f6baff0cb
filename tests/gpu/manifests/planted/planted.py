"""y = 2 x, with a planted fault."""

import cutlass
import cutlass.cute as cute

THREADS = 128


@cute.kernel
def kernel(x, y, fault: cutlass.Constexpr):
    i = cute.arch.block_idx()[0] * THREADS + cute.arch.thread_idx()[0]
    n = x.shape[0]
    if i < n + int(fault == "overrun"):
        y[i] = x[i] * (2.01 if fault == "wrong" else 2.0)
    if cutlass.const_expr(fault == "illegal"):
        (y.iterator + (cutlass.Int64(n) << 40)).store(x[0])
    if cutlass.const_expr(fault == "stall"):
        # It ends by itself, after 20 s, so that no GPU is left spinning whatever happens.
        end = cute.arch.globaltimer() + 20_000_000_000
        while cute.arch.globaltimer() < end:
            y[0] = x[0] * 2.0


@cute.jit
def double(x, y, fault: cutlass.Constexpr, arch: cutlass.Constexpr, stream):
    # A loader on this chip prefers sm_90a, which must not hide that sm_90 is wrong.
    own = "wrong" if cutlass.const_expr(arch == "sm_90") else fault
    blocks = x.shape[0] // THREADS + 1
    kernel(x, y, own).launch(grid=(blocks, 1, 1), block=(THREADS, 1, 1), stream=stream)
