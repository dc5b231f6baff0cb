# Thin and narrow tiles, splits of k and a bias, with each mode contiguous and each width of c.
kernel: splits
entry: aot.kernels.gemm:Gemm
arch: sm_90a
x-layouts:
  - &tnt {layout: tnt, a: row, b: [2, 0, 1], c: row, a_inner: k, b_inner: k}
  - &ttt {layout: ttt, a: row, b: row, c: row, a_inner: k, b_inner: n}
  - &ntn {layout: ntn, a: [2, 0, 1], b: row, c: [2, 0, 1], a_inner: m, b_inner: n}
  - &tnn {layout: tnn, a: row, b: [2, 0, 1], c: [2, 0, 1], a_inner: k, b_inner: k}
matrix:
  form:
    16x64x64: {<<: *tnt, m: 16, n: 64, k: 64, split: 1, out: float32}
    16x128x128-3: {<<: *ntn, m: 16, n: 128, k: 128, split: 3, out: bfloat16}
    32x64x256-8: {<<: *ttt, m: 32, n: 64, k: 256, split: 8, out: float16}
    32x128x64-2: {<<: *tnn, m: 32, n: 128, k: 64, split: 2, out: float32}
    64x16x64: {<<: *ttt, m: 64, n: 16, k: 64, split: 1, out: bfloat16}
    64x48x64-4: {<<: *ntn, m: 64, n: 48, k: 64, split: 4, out: float16}
    128x80x128-2: {<<: *tnt, m: 128, n: 80, k: 128, split: 2, out: float32}
    128x224x64-2: {<<: *ttt, m: 128, n: 224, k: 64, split: 2, out: bfloat16}
selectors: [form]
params:
  tile: {m: $form.m, n: $form.n, k: $form.k}
  stages: 2
  split_k: $form.split
  # Neither a partial sum nor a sum without its bias gives this result.
  epilogue: {expr: "maximum(acc, -5)", args: [acc]}
args:
  a: {dtype: bfloat16, shape: [l, m, k], layout: $form.a}
  b: {dtype: bfloat16, shape: [l, k, n], layout: $form.b}
  bias: {dtype: $form.out, shape: [n]}
  c: {dtype: $form.out, shape: [l, m, n], layout: $form.c, out: true}
require: [$form.a_inner % 8 == 0, $form.b_inner % 8 == 0]
storage:
  a: {dtype: bfloat16, count: [2, $form.m, $form.k], align: 1024}
  b: {dtype: bfloat16, count: [2, $form.n, $form.k], align: 1024}
  c: {dtype: uint8, count: 65536, align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: 2}
      empty: {dtype: int64, count: 2}
      sums: {dtype: int64, count: 1}
