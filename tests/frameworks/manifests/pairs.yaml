# Inputs, outputs and scalars of each kind are interleaved, and `require` decides a dimension.
kernel: pairs
entry: kernels.py:pairs
arch: host
args:
  sums: {dtype: float32, shape: [half], out: true}
  x: {dtype: float32, shape: [n]}
  offset: int32
  picked: {dtype: int32, shape: [half], out: true}
  ids: {dtype: int32, shape: [n]}
  odd: bool
require: n == 2 * half
