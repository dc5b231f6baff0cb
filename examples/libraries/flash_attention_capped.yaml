# yaml-language-server: $schema=../../aot/manifest/schema.json
# kernels.get("flash_attention_capped", cap=50)(q, k, v, out, scale)
kernel: flash_attention_capped
capture: flash_calls.py:attention
arch: sm_90a
packages: [triton]  # for QuACK, which FlashAttention imports
env: {FLASH_ATTENTION_ARCH: $arch, FLASH_ATTENTION_NUM_SMS: 132}
matrix:
  dtype: [bfloat16]
  head_size: [128]
  ratio: [4]
  cap: [30, 50]
params:
  causal: true
  score_mod:
    expr: $cap * tanh(score * (1 / $cap))
    args: [score, batch, head, q_idx, kv_idx, seqlen_info, aux_tensors]
args:
  mQ: {dtype: $dtype, shape: [b, sq, hq, $head_size]}
  mK: {dtype: $dtype, shape: [b, sk, hk, $head_size]}
  mV: {dtype: $dtype, shape: [b, sk, hk, $head_size]}
  mO: {dtype: $dtype, shape: [b, sq, hq, $head_size], out: true}
  softmax_scale: float32
require:
  - hq == $ratio * hk  # the ratio is compiled in, and the kernel does not check it
  - sk >= 1
  - b <= 65535 and hq <= 65535  # they may be dimensions of the grid
