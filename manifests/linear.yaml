# yaml-language-server: $schema=../aot/manifest/schema.json
# A linear layer for any number of tokens: linear(x, weight.T, bias, y).
kernel: linear
entry: aot.kernels.gemm:Gemm
arch: sm_90a
matrix:
  # The first tile that meets the conditions serves a call. In those, 132 is the number of
  # multiprocessors of an H100 SXM or an H200. It affects only speed.
  tile:
    # A few tokens: the weights fill the rows of the tensor cores, and two blocks share k.
    16x64: {m: 16, n: 64, k: 128, stages: 10, split: 2, cost: 0, when: m <= 16}
    32x64: {m: 32, n: 64, k: 128, stages: 8, split: 2, cost: 0, when: m <= 32}
    # Memory is the limit: take the narrowest tile that gives no multiprocessor a second one.
    64x32: {m: 64, n: 32, k: 128, stages: 8, split: 1, cost: 0,
            when: (m + 63) // 64 * ((n + 31) // 32) <= 132}
    64x64: {m: 64, n: 64, k: 128, stages: 6, split: 1, cost: 0,
            when: (m + 63) // 64 * ((n + 63) // 64) <= 132 or (m <= 128 and n > 132 * 128)}
    64x96: {m: 64, n: 96, k: 128, stages: 5, split: 1, cost: 0,
            when: (m + 63) // 64 * ((n + 95) // 96) <= 132}
    64x128: {m: 64, n: 128, k: 64, stages: 8, split: 1, cost: 0,
             when: (m + 63) // 64 * ((n + 127) // 128) <= 132}
    # Arithmetic is the limit: take the tile with the least cost, times its waves of 132 tiles.
    128x96: {m: 128, n: 96, k: 64, stages: 6, split: 1, cost: 107, when: true}
    128x128: {m: 128, n: 128, k: 64, stages: 6, split: 1, cost: 135, when: true}
    128x160: {m: 128, n: 160, k: 64, stages: 5, split: 1, cost: 165, when: true}
    128x192: {m: 128, n: 192, k: 64, stages: 4, split: 1, cost: 197, when: true}
    128x224: {m: 128, n: 224, k: 64, stages: 4, split: 1, cost: 226, when: true}
    128x256: {m: 128, n: 256, k: 64, stages: 4, split: 1, cost: 256, when: true}
interchangeable: [tile]
params: {stages: $tile.stages, split_k: $tile.split}
args:
  a: {dtype: bfloat16, shape: [m, k]}
  b: {dtype: bfloat16, shape: [k, n], layout: column}
  bias: {dtype: bfloat16, shape: [n]}
  c: {dtype: bfloat16, shape: [m, n], out: true}
require:
  - k % 8 == 0
  - $tile.when
  # One comparison with each tile that has a cost.
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 107 * (((m + 127) // 128 * ((n + 95) // 96) + 131) // 132)
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 135 * (((m + 127) // 128 * ((n + 127) // 128) + 131) // 132)
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 165 * (((m + 127) // 128 * ((n + 159) // 160) + 131) // 132)
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 197 * (((m + 127) // 128 * ((n + 191) // 192) + 131) // 132)
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 226 * (((m + 127) // 128 * ((n + 223) // 224) + 131) // 132)
  - $tile.cost * (((m + 127) // 128 * ((n + $tile.n - 1) // $tile.n) + 131) // 132)
    <= 256 * (((m + 127) // 128 * ((n + 255) // 256) + 131) // 132)
storage:
  a: {dtype: bfloat16, count: [$tile.stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: bfloat16, count: [$tile.stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $tile.stages}
      empty: {dtype: int64, count: $tile.stages}
      sums: {dtype: int64, count: 1}
reference: gemm_references.py:linear
