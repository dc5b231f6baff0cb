# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: quantise_mxfp4
entry: aot.kernels.fp4:Quantise
arch: [sm_90a, sm_100a]
params: {block: 32}
args:
  x: {dtype: bfloat16, shape: [m, n]}
  q: {dtype: uint8, shape: [m, pairs], out: true}
  scale: {dtype: float8_e8m0fnu, shape: [m, blocks], out: true}
require: [n % 32 == 0, n == 2 * pairs, n == 32 * blocks]
reference: quantise_references.py:quantise_mxfp4
tolerance: 0
