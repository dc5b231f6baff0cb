kernel: blend
entry: kernels.py:blend
arch: [sm_80, sm_90a, sm_100a]
args:
  x: {dtype: float32, shape: [m, 32], strides: [stride, 1], pointer: true}
  outs:
    - {dtype: float32, shape: [m, 32], out: true}
    - {dtype: float32, shape: [m, 32], strides: [1, _], out: true}
  bias: {dtype: float32, shape: [32], optional: true}
  rows: {dtype: int32, value: m}
  ld: {dtype: int32, value: stride}
