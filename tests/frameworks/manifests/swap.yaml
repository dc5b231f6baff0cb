kernel: swap
entry: kernels.py:swap_pairs
arch: host
args:
  x: {dtype: float4_e2m1fnx2, shape: [3]}
  y: {dtype: float4_e2m1fnx2, shape: [3], out: true}
