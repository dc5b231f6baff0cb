# yaml-language-server: $schema=../../aot/manifest/schema.json
# flash_attention_varlen(q, k, v, out, scale, starts_q, starts_k) is causal, over packed sequences.
kernel: flash_attention_varlen
capture: flash_calls.py:varlen
arch: sm_90a
packages: [triton]  # for QuACK, which FlashAttention imports
env: {FLASH_ATTENTION_ARCH: $arch, FLASH_ATTENTION_NUM_SMS: 132}
matrix:
  dtype: [bfloat16]
  head_size: [128]
  ratio: [4]  # query heads for each key head
args:  # q, k and v may be slices of one fused projection
  mQ: {dtype: $dtype, shape: [tq, hq, $head_size], layout: strided, stride_multiple: 8}
  mK: {dtype: $dtype, shape: [tk, hk, $head_size], layout: strided, stride_multiple: 8}
  mV: {dtype: $dtype, shape: [tk, hk, $head_size], layout: strided, stride_multiple: 8}
  mO: {dtype: $dtype, shape: [tq, hq, $head_size], out: true}
  softmax_scale: float32
  mCuSeqlensQ: {dtype: int32, shape: [bounds], align: 4}  # where each sequence starts, then the end
  mCuSeqlensK: {dtype: int32, shape: [bounds], align: 4}
require:
  - hq == $ratio * hk  # the ratio is compiled in, and the kernel does not check it
  - tk >= 1 and bounds >= 2
  - hq <= 65535
