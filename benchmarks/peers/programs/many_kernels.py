"""Compile and launch many small host kernels: many_kernels.py START STOP STEP

It prints the monotonic clock after the last launch, the loop's seconds, and the cache's counts.
"""

import json
import sys
import time

import numpy as np
from cutlass import cute
from many_scales import Scale

import aot.jit

x, started = np.ones(4, np.float32), time.monotonic()
for factor in range(*map(int, sys.argv[1:])):
    y = np.zeros(4, np.float32)
    tensors = map(cute.runtime.from_dlpack, (x, y))
    cute.compile(Scale(factor), *tensors, options="--enable-tvm-ffi")(x, y)
    assert y[0] == factor
ended = time.monotonic()
print(json.dumps({"finished_at": ended, "seconds": ended - started, "stats": aot.jit.stats()}))
