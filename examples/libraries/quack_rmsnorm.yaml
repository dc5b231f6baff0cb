# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_rmsnorm(x, weight, y, eps), where x may be a slice of a fused tensor
kernel: quack_rmsnorm
capture: quack_calls.py:rmsnorm
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0}
matrix:
  dtype: [bfloat16, float32]
  hidden: [4096]
args:
  mX: {dtype: $dtype, shape: [m, $hidden], layout: strided, stride_multiple: 8}
  mW: {dtype: $dtype, shape: [$hidden]}
  mO: {dtype: $dtype, shape: [m, $hidden], out: true}
  eps: float32
