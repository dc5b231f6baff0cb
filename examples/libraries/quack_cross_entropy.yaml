# yaml-language-server: $schema=../../aot/manifest/schema.json
# quack_cross_entropy(logits, target, loss, ignore_index), with a loss for each row
kernel: quack_cross_entropy
capture: quack_calls.py:cross_entropy
arch: sm_90a
packages: [triton]  # QuACK imports it, and does not declare it
env: {QUACK_ARCH: $arch, QUACK_CACHE_ENABLED: 0}
matrix:
  dtype: [bfloat16]
  classes: [32000]
args:
  mX: {dtype: $dtype, shape: [m, $classes]}
  mTarget: {dtype: int64, shape: [m], align: 8}
  mLoss: {dtype: float32, shape: [m], align: 4, out: true}
  ignore_index: int32
