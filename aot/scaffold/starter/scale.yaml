# yaml-language-server: $schema=manifest.schema.json
kernel: scale
entry: kernels/scale.py:Scale
arch: [host, sm_80, sm_90a]    # `host` is the CPU, so this runs with no GPU too
matrix:                        # a variant for each combination, on each arch
  dtype: [float32, float16]
params: {threads: 256}         # compile-time values
args:                          # kernels["scale"](x, y, factor)
  x: {dtype: $dtype, shape: [n]}
  y: {dtype: $dtype, shape: [n], out: true}
  factor: float32
reference: kernels/scale_reference.py:scale    # what `aot verify` compares with
