# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_rmsnorm_backward(x, weight, dy, rstd, dx, partial). The weight's gradient is partial.sum(0).
kernel: quack_rmsnorm_backward
capture: quack_calls.py:rmsnorm_backward
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0, AOT_GPU: h100}
matrix:
  dtype: [bfloat16]
  hidden: [4096]
args:
  mX: {dtype: $dtype, shape: [m, $hidden], layout: strided, stride_multiple: 8}
  mW: {dtype: $dtype, shape: [$hidden]}
  mdO: {dtype: $dtype, shape: [m, $hidden], layout: strided, stride_multiple: 8}
  mRstd: {dtype: float32, shape: [m], align: 4}
  mdX: {dtype: $dtype, shape: [m, $hidden], out: true}
  mdW: {dtype: float32, shape: [blocks, $hidden], align: 32, out: true}
  sm_count: {dtype: int32, value: blocks}  # the size of the grid: each block writes a row of mdW
require:
  - m >= 1
  - blocks == 264  # QuACK's choice for this row length on 132 SMs. Any other is only slower
