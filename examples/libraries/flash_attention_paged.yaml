# yaml-language-server: $schema=../../aot/manifest/schema.json
# flash_attention_paged(q, k_pages, v_pages, out, scale, lengths, page_table) is causal.
kernel: flash_attention_paged
capture: flash_calls.py:paged
arch: sm_90a
packages: [triton]  # for QuACK, which FlashAttention imports
env: {FLASH_ATTENTION_ARCH: $arch, FLASH_ATTENTION_NUM_SMS: 132}
matrix:
  dtype: [bfloat16]
  head_size: [128]
  ratio: [4]  # query heads for each key head
  page_size: [16, 128]  # the library has one kernel for pages of a whole tile, and one for the rest
args:  # the pages of k and v may be slices of one cache
  mQ: {dtype: $dtype, shape: [b, sq, hq, $head_size], layout: strided, stride_multiple: 8}
  mK: &pages
    {dtype: $dtype, shape: [pages, $page_size, hk, $head_size], layout: strided, stride_multiple: 8}
  mV: *pages
  mO: {dtype: $dtype, shape: [b, sq, hq, $head_size], out: true}
  softmax_scale: float32
  mSeqUsedK: {dtype: int32, shape: [b], align: 4}
  mPageTable: {dtype: int32, shape: [b, most_pages], layout: strided, align: 4}
require:
  - hq == $ratio * hk  # the ratio is compiled in, and the kernel does not check it
  - pages >= 1 and most_pages >= 1
  - b <= 65535 and hq <= 65535  # they may be dimensions of the grid
