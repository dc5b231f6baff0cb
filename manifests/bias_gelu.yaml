# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: bias_gelu
expr:
  h: x + bias    # an intermediate; bias is repeated along m, the dimension that it lacks
  y: h * (0.5 + 0.5 * fast_erf(h * sqrt(0.5)))
arch: [host, sm_80, sm_90a, sm_100a]
matrix:
  dtype: [float16, bfloat16]
args:
  x: {dtype: $dtype, shape: [m, n]}
  bias: {dtype: $dtype, shape: [n]}
  y: {dtype: $dtype, shape: [m, n], out: true}
