# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_rmsnorm_train(x, weight, y, rstd, eps) also saves what quack_rmsnorm_backward needs.
kernel: quack_rmsnorm_train
capture: quack_calls.py:rmsnorm
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0}
matrix:
  dtype: [bfloat16]
  hidden: [4096]
params: {store_rstd: true}
args:
  mX: {dtype: $dtype, shape: [m, $hidden], layout: strided, stride_multiple: 8}
  mW: {dtype: $dtype, shape: [$hidden]}
  mO: {dtype: $dtype, shape: [m, $hidden], out: true}
  mRstd: {dtype: float32, shape: [m], align: 4, out: true}
  eps: float32
