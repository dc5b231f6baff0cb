kernel: quantise_mxfp4
entry: aot.kernels.fp4:Quantise
arch: [host, sm_90a]
matrix:
  case:
    bf16: {wide: bfloat16, packed: uint8}
    fp32: {wide: float32, packed: float4_e2m1fnx2}
params: {block: 32}
args:
  x: {dtype: $case.wide, shape: [m, n]}
  q: {dtype: $case.packed, shape: [m, pairs], out: true}
  scale: {dtype: float8_e8m0fnu, shape: [m, blocks], out: true}
require: [n % 32 == 0, n == 2 * pairs, n == 32 * blocks]
