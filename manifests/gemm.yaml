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
tune:
  tile: [{m: 128, n: 256, k: 64}, {m: 128, n: 128, k: 64}, {m: 64, n: 128, k: 64}]
  stages: [4, 3]
args:
  a: {dtype: $dtype, shape: [l, m, k], layout: $layout.a}
  b: {dtype: $dtype, shape: [l, k, n], layout: $layout.b}
  c: {dtype: $dtype, shape: [l, m, n], out: true}
require:
  # The copy engine needs strides of whole 16 bytes. It reads a and b; c has another way out.
  - $layout.a_inner % 8 == 0
  - $layout.b_inner % 8 == 0
storage:
  a: {dtype: $dtype, count: [$stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: $dtype, count: [$stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $stages}
      empty: {dtype: int64, count: $stages}
reference: gemm_references.py:gemm
