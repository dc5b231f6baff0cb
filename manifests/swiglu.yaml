# yaml-language-server: $schema=../aot/manifest/schema.json
kernel: swiglu
expr:
  y: gate * sigmoid(gate) * up
arch: [host, sm_80, sm_90a, sm_100a]
matrix:
  dtype: [float16, bfloat16]
args:
  gate: {dtype: $dtype, shape: [m, n]}
  up: {dtype: $dtype, shape: [m, n]}
  y: {dtype: $dtype, shape: [m, n], out: true}
