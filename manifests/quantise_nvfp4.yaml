# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: quantise_nvfp4
entry: aot.kernels.fp4:Quantise
arch: [sm_90a, sm_100a]
params: {block: 16}
args:
  x: {dtype: bfloat16, shape: [m, n]}
  q: {dtype: uint8, shape: [m, pairs], out: true}
  scale: {dtype: float8_e4m3fn, shape: [m, blocks], out: true}
  tensor_scale: float32
require: [n % 16 == 0, n == 2 * pairs, n == 16 * blocks]
reference: quantise_references.py:quantise_nvfp4
tolerance: 0
