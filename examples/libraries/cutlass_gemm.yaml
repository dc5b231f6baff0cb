# yaml-language-server: $schema=../../aot/manifest/schema.json
# cutlass_gemm(a, b, c) computes c = a @ b, as with b = weight.T. Run fetch_cutlass.py first.
kernel: cutlass_gemm
entry: cutlass_examples.tensorop_gemm:Sm80TensorOpGemmKernel
arch: sm_90a
matrix:
  dtype: [bfloat16]
params: {a_dtype: $dtype, b_dtype: $dtype, c_dtype: $dtype, acc_dtype: float32}
args:  # it copies 16 bytes at a time, along each contiguous dimension
  a: {dtype: $dtype, shape: [m, k], strides: [_, 1], stride_multiple: 8}
  b: {dtype: $dtype, shape: [k, n], strides: [1, _], stride_multiple: 8}
  c: {dtype: $dtype, shape: [m, n], strides: [_, 1], stride_multiple: 8, out: true}
require: [k % 8 == 0, n % 8 == 0, k >= 8]
overlap: none
