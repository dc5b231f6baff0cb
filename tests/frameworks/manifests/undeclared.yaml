kernel: undeclared
entry: kernels.py:add_head
arch: host
args:
  x: {dtype: float32, shape: [n]}
  y: {dtype: float32, shape: [n]}
