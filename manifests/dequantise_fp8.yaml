# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: dequantise_fp8
entry: aot.kernels.fp8:Dequantise
arch: [sm_80, sm_90a, sm_100a]
args:
  q: {dtype: float8_e4m3fn, shape: [m, n]}
  scale: {dtype: float32, shape: [m]}
  y: {dtype: bfloat16, shape: [m, n], out: true}
require: n % 8 == 0
reference: quantise_references.py:dequantise_fp8
tolerance: 0
