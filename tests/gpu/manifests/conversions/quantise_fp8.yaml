kernel: quantise_fp8
entry: aot.kernels.fp8:Quantise
arch: [host, sm_90a]
matrix:
  software: [false, true]
  # The lengths give a row part of a warp, two warps, a block, and more than a block holds.
  case:
    bf16: {wide: bfloat16, narrow: float8_e4m3fn, n: n}
    fp16: {wide: float16, narrow: float8_e5m2, n: n}
    fp32: {wide: float32, narrow: float8_e4m3fn, n: 136}
    tiny: {wide: bfloat16, narrow: float8_e4m3fn, n: 8}
    warps: {wide: bfloat16, narrow: float8_e5m2, n: 1544}
    block: {wide: bfloat16, narrow: float8_e4m3fn, n: 4096}
    long: {wide: float16, narrow: float8_e4m3fn, n: 40008}
exclude:
  - {arch: host, software: true}
  - {arch: host, case: [tiny, warps, block, long]}
args:
  x: {dtype: $case.wide, shape: [m, $case.n]}
  q: {dtype: $case.narrow, shape: [m, $case.n], out: true}
  scale: {dtype: float32, shape: [m], out: true}
require: $case.n % 8 == 0
