# The other shapes, dtypes and layouts that a manifest may give the arguments.
kernel: forms
entry: aot.kernels.gemm:Gemm
arch: sm_90a
matrix:
  form:
    matrices: {a: [m, k], b: [k, n], c: [m, n], dtype: float16, layout: column}
    wide: {a: [m, k], b: [k, n], c: [m, n], dtype: float32, layout: row}
    wide_column: {a: [m, k], b: [k, n], c: [m, n], dtype: float32, layout: column}
    shared_b: {a: [l, m, k], b: [k, n], c: [l, m, n], dtype: bfloat16, layout: strided}
    fixed: {a: [1, 1, k], b: [k, 300], c: [1, 1, 300], dtype: float32, layout: row}
    fixed_odd: {a: [m, k], b: [k, 301], c: [m, 301], dtype: bfloat16, layout: row}
    vector: {a: [m, k], b: [k, 1], c: [m, 1], dtype: bfloat16, layout: row}
    misnamed: {a: [m, k], b: [k, m], c: [m, n], dtype: float16, layout: row}
  tile:
    128x256x64: {m: 128, n: 256, k: 64, stages: 4}
params: {stages: $tile.stages}
args:
  a: {dtype: bfloat16, shape: $form.a}
  b: {dtype: bfloat16, shape: $form.b, layout: column}
  c: {dtype: $form.dtype, shape: $form.c, layout: $form.layout, out: true}
require: [k % 8 == 0]
storage:
  a: {dtype: bfloat16, count: [$tile.stages, $tile.m, $tile.k], align: 1024}
  b: {dtype: bfloat16, count: [$tile.stages, $tile.n, $tile.k], align: 1024}
  c: {dtype: uint8, count: [$tile.m, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: $tile.stages}
      empty: {dtype: int64, count: $tile.stages}
