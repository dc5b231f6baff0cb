"""Compile many small Triton kernels, with no GPU: many_triton.py START STOP STEP

It prints the loop's seconds and the drop-in cache's hits.
"""

import json
import sys
import time

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import aot.jit


@triton.jit
def fill(y, value: tl.constexpr):
    tl.store(y, value)


started = time.monotonic()
for value in range(*map(int, sys.argv[1:])):
    source = triton.compiler.ASTSource(fill, {"y": "*i32", "value": "constexpr"}, {"value": value})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))
print(json.dumps({"seconds": time.monotonic() - started, "hits": aot.jit.stats()["hits"]}))
