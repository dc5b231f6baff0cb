# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: quantise_fp8
entry: aot.kernels.fp8:Quantise
arch: [sm_80, sm_90a, sm_100a]
matrix:
  n: [4096, n]    # a fixed length serves its own calls, and the dynamic one all others
args:
  x: {dtype: bfloat16, shape: [m, $n]}
  q: {dtype: float8_e4m3fn, shape: [m, $n], out: true}
  scale: {dtype: float32, shape: [m], out: true}
require: $n % 8 == 0
reference: quantise_references.py:quantise_fp8
tolerance: 0
