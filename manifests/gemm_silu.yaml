# yaml-language-server: $schema=../aot/manifest/schema.json
# A linear layer and its activation: gemm_silu(x, weight.T, y).
kernel: gemm_silu
entry: aot.kernels.gemm:Gemm
arch: sm_90a
tune:
  tile: [{m: 128, n: 256, k: 64}, {m: 128, n: 128, k: 64}]
  stages: [4, 3]
params:
  epilogue: {expr: acc * sigmoid(acc), args: [acc]}
args:
  a: {dtype: bfloat16, shape: [m, k]}
  b: {dtype: bfloat16, shape: [k, n], layout: column}
  c: {dtype: bfloat16, shape: [m, n], out: true}
require:
  - k % 8 == 0
storage:
  a: {dtype: bfloat16, count: [$stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: bfloat16, count: [$stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $stages}
      empty: {dtype: int64, count: $stages}
reference: gemm_references.py:gemm_silu
samples: {m: 4096, n: 4096, k: 4096}
