# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_softmax(x, y), along each row. With no `args`, it takes what QuACK compiled.
kernel: quack_softmax
capture: quack_calls.py:softmax
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0}
matrix:
  dtype: [bfloat16]
  columns: [4096, 32768]
outputs: [mO]
