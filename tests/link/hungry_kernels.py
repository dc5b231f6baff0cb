"""Kernels that spill, use the stack, and use static and dynamic shared memory."""

import cutlass
import cutlass.cute as cute
from cutlass import Float32

from aot.kernels.compat import SmemAllocator


@cute.kernel
def crowded(x, n):
    values = cute.make_rmem_tensor(48, Float32)
    for i in cutlass.range_constexpr(48):
        values[i] = x[cute.arch.thread_idx()[0] + i]
    for step in range(n):
        for i in cutlass.range_constexpr(48):
            values[i] = values[i] * values[(i + 7) % 48] + x[step]
    for i in cutlass.range_constexpr(48):
        x[cute.arch.thread_idx()[0] + i] = values[i]


@cute.kernel
def indexed(x, n):
    values = cute.make_rmem_tensor(64, Float32)
    for i in range(n):
        values[i] = x[i]
    x[0] = values[cute.arch.thread_idx()[0]]


@cute.kernel
def static(x):
    shared = cute.make_tensor(cute.arch.alloc_smem(Float32, 300), cute.make_layout(300))
    thread = cute.arch.thread_idx()[0]
    shared[thread] = x[thread]
    cute.arch.barrier()
    x[thread] = shared[299 - thread]


@cute.kernel
def dynamic(x):
    shared = SmemAllocator().allocate_tensor(Float32, cute.make_layout(300))
    thread = cute.arch.thread_idx()[0]
    shared[thread] = x[thread]
    cute.arch.barrier()
    x[thread] = shared[299 - thread]


@cute.jit
def launch(x, stream):
    one = {"grid": (1, 1, 1), "stream": stream}
    # Two such blocks on a multiprocessor leave each thread 32 registers.
    crowded(x, x.shape[0]).launch(block=(1024, 1, 1), min_blocks_per_mp=2, **one)
    indexed(x, x.shape[0]).launch(block=(64, 1, 1), **one)
    static(x).launch(block=(300, 1, 1), **one)
    dynamic(x).launch(block=(300, 1, 1), **one)
