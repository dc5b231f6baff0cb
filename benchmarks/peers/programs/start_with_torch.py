"""From torch and its tensors being ready to a finished launch: start_with_torch.py SIDE STORE"""

import sys
import time

import torch

side, store = sys.argv[1:]
x = torch.randn(1024, device="cuda")
y = torch.empty_like(x)
torch.cuda.synchronize()

started = time.perf_counter()
if side == "ours":
    import aot

    aot.open(store=store, cache_dir="cache")["scale"](x, y, 2.0)
elif side == "triton":
    from triton_scale import scale

    scale[(4,)](x, y, 2.0, 256)
else:
    y = torch.compile(lambda x: x * 2.0, dynamic=False)(x)
torch.cuda.synchronize()
seconds = time.perf_counter() - started

assert torch.equal(y, x + x)
print(seconds)
