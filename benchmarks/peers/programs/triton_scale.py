"""The benchmarks' kernel, in Triton."""

import triton
import triton.language as tl


@triton.jit
def scale(x, y, factor, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + at, tl.load(x + at) * factor)
