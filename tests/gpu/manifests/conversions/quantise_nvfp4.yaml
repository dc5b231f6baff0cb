kernel: quantise_nvfp4
entry: aot.kernels.fp4:Quantise
arch: [host, sm_90a]
matrix:
  software: [false, true]
exclude:
  - {arch: host, software: true}
params: {block: 16}
args:
  x: {dtype: float16, shape: [m, n]}
  q: {dtype: uint8, shape: [m, pairs], out: true}
  scale: {dtype: float8_e4m3fn, shape: [m, blocks], out: true}
  tensor_scale: float32
require: [n % 16 == 0, n == 2 * pairs, n == 16 * blocks]
