"""Compile and launch many small host kernels of an installed package: many_kernels.py COUNT

It prints the monotonic clock after the last launch, and the drop-in cache's counts.
"""

import json
import sys
import time

import numpy as np
from cutlass import cute
from many_scales import Scale

import aot.jit

x = np.ones(4, np.float32)
for factor in range(int(sys.argv[1])):
    y = np.zeros(4, np.float32)
    tensors = map(cute.runtime.from_dlpack, (x, y))
    cute.compile(Scale(factor), *tensors, options="--enable-tvm-ffi")(x, y)
    assert y[0] == factor
print(json.dumps({"finished_at": time.monotonic(), "stats": aot.jit.stats()}))
