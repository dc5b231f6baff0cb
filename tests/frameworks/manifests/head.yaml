# Nothing in the inputs says how long y is.
kernel: head
entry: kernels.py:add_head
arch: host
args:
  x: {dtype: float32, shape: [n]}
  y: {dtype: float32, shape: [k], out: true}
require: k <= n
