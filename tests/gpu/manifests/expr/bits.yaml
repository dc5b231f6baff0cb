# Each float's bits as an integer, and back.
kernel: bits
arch: [host, sm_90a]
matrix:
  pair:
    float16: {float: float16, integer: int16}
    bfloat16: {float: bfloat16, integer: int16}
    float32: {float: float32, integer: int32}
    float64: {float: float64, integer: int64}
    float8_e4m3fn: {float: float8_e4m3fn, integer: uint8}
    float8_e5m2: {float: float8_e5m2, integer: int8}
expr:
  code: reinterpret(a, $pair.integer)
  value: reinterpret(b, $pair.float)
args:
  a: {dtype: $pair.float, shape: [n]}
  b: {dtype: $pair.integer, shape: [n]}
  code: {dtype: $pair.integer, shape: [n], out: true}
  value: {dtype: $pair.float, shape: [n], out: true}
