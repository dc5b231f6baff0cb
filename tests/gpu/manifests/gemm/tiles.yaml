# Each size of each side of the tile, with each mode contiguous.
kernel: tiles
entry: aot.kernels.gemm:Gemm
arch: sm_90a
matrix:
  tile:
    64x64x64: {m: 64, n: 64, k: 64, stages: 2}
    64x128x64: {m: 64, n: 128, k: 64, stages: 7}
    64x192x128: {m: 64, n: 192, k: 128, stages: 3}
    64x256x128: {m: 64, n: 256, k: 128, stages: 2}
    128x64x128: {m: 128, n: 64, k: 128, stages: 3}
    128x128x128: {m: 128, n: 128, k: 128, stages: 3}
    128x192x64: {m: 128, n: 192, k: 64, stages: 4}
    128x256x64: {m: 128, n: 256, k: 64, stages: 4}
  layout:
    tnt: {a: row, b: [2, 0, 1], c: row, a_inner: k, b_inner: k}
    ntn: {a: [2, 0, 1], b: row, c: [2, 0, 1], a_inner: m, b_inner: n}
params: {stages: $tile.stages}
args:
  a: {dtype: bfloat16, shape: [l, m, k], layout: $layout.a}
  b: {dtype: bfloat16, shape: [l, k, n], layout: $layout.b}
  c: {dtype: bfloat16, shape: [l, m, n], layout: $layout.c, out: true}
require: [$layout.a_inner % 8 == 0, $layout.b_inner % 8 == 0]
storage:
  a: {dtype: bfloat16, count: [$tile.stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: bfloat16, count: [$tile.stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $tile.stages}
      empty: {dtype: int64, count: $tile.stages}
