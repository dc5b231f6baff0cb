kernel: epilogues
entry: aot.kernels.gemm:Gemm
arch: sm_90a
matrix:
  epilogue:
    parity: {expr: acc % 2, args: [acc]}
    positive: {expr: acc > 0, args: [acc]}
params: {tile: {m: 64, n: 128, k: 64}, stages: 2}
args:
  a: {dtype: bfloat16, shape: [m, k]}
  b: {dtype: bfloat16, shape: [k, n], layout: column}
  c: {dtype: bfloat16, shape: [m, n], out: true}
require: [k % 8 == 0]
storage:
  a: {dtype: bfloat16, count: [2, 64, 64], align: 1024}
  b: {dtype: bfloat16, count: [2, 128, 64], align: 1024}
  c: {dtype: uint8, count: [64, 256], align: 1024}
  barriers: {fields: {full: {dtype: int64, count: 2}, empty: {dtype: int64, count: 2}}}
