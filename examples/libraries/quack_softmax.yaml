# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_softmax(x, y), along each row
kernel: quack_softmax
capture: quack_calls.py:softmax
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0}
matrix:
  dtype: [bfloat16]
  columns: [4096, 32768]
args:
  mX: {dtype: $dtype, shape: [m, $columns]}
  mO: {dtype: $dtype, shape: [m, $columns], out: true}
require:
  - columns % 8 == 0  # rows are read 16 bytes at a time
