# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: gemm
entry: aot.kernels.gemm:Gemm
arch: sm_90a
matrix:
  dtype: [bfloat16, float16]
  # A letter for a and one for b: t is row-major, and n column-major within each matrix.
  layout:
    tt: {a: row, b: row, a_inner: k, b_inner: n}
    tn: {a: row, b: [2, 0, 1], a_inner: k, b_inner: k}
    nt: {a: [2, 0, 1], b: row, a_inner: m, b_inner: n}
    nn: {a: [2, 0, 1], b: [2, 0, 1], a_inner: m, b_inner: k}
  # A small product has too few large tiles to fill the chip, and a thin one has too few of any
  # size, so it splits k. The first variant that accepts a call serves it.
  size: {thin: m <= 16 and k >= 1024, small: l * m * n <= 2**21, large: true}
tune:
  tile:
    128x256: {m: 128, n: 256, k: 64, split: 1}
    128x128: {m: 128, n: 128, k: 64, split: 1}
    64x128: {m: 64, n: 128, k: 64, split: 1}
    64x64: {m: 64, n: 64, k: 64, split: 1}
    16x64: {m: 16, n: 64, k: 128, split: 2}
  stages: [4, 6]    # six of the largest tile do not fit, so tuning leaves that pair out
exclude:
  - {size: thin, layout: [nt, nn]}
  - {size: [thin, small], tile: [128x256, 128x128]}
  - {size: [thin, large], tile: [64x128, 64x64]}
  - {size: [small, large], tile: 16x64}
params: {split_k: $tile.split}
args:
  a: {dtype: $dtype, shape: [l, m, k], layout: $layout.a}
  b: {dtype: $dtype, shape: [l, k, n], layout: $layout.b}
  c: {dtype: $dtype, shape: [l, m, n], out: true}
require:
  # The copy engine needs strides of whole 16 bytes. It reads a and b; c has another way out.
  - $layout.a_inner % 8 == 0
  - $layout.b_inner % 8 == 0
  - $size
storage:
  a: {dtype: $dtype, count: [$stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: $dtype, count: [$stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $stages}
      empty: {dtype: int64, count: $stages}
      sums: {dtype: int64, count: 1}
reference: gemm_references.py:gemm
samples:
  - {size: thin, l: 1, m: 16, n: 4096, k: 4096}
  - {size: small, l: 1, m: 1024, n: 1024, k: 1024}
  - {size: large, l: 1, m: 4096, n: 4096, k: 4096}
