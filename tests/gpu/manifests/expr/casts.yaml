# From every dtype to every other.
kernel: casts
arch: [host, sm_90a]
matrix:
  dtype:
    - float16
    - bfloat16
    - float32
    - float64
    - float8_e4m3fn
    - float8_e5m2
    - int8
    - int16
    - int32
    - int64
    - uint8
    - bool
expr:
  as_float16: to(a, float16)
  as_bfloat16: to(a, bfloat16)
  as_float32: to(a, float32)
  as_float64: to(a, float64)
  as_float8_e4m3fn: to(a, float8_e4m3fn)
  as_float8_e5m2: to(a, float8_e5m2)
  as_int8: to(a, int8)
  as_int16: to(a, int16)
  as_int32: to(a, int32)
  as_int64: to(a, int64)
  as_uint8: to(a, uint8)
  as_bool: to(a, bool)
args:
  a: {dtype: $dtype, shape: [n]}
  as_float16: {dtype: float16, shape: [n], out: true}
  as_bfloat16: {dtype: bfloat16, shape: [n], out: true}
  as_float32: {dtype: float32, shape: [n], out: true}
  as_float64: {dtype: float64, shape: [n], out: true}
  as_float8_e4m3fn: {dtype: float8_e4m3fn, shape: [n], out: true}
  as_float8_e5m2: {dtype: float8_e5m2, shape: [n], out: true}
  as_int8: {dtype: int8, shape: [n], out: true}
  as_int16: {dtype: int16, shape: [n], out: true}
  as_int32: {dtype: int32, shape: [n], out: true}
  as_int64: {dtype: int64, shape: [n], out: true}
  as_uint8: {dtype: uint8, shape: [n], out: true}
  as_bool: {dtype: bool, shape: [n], out: true}
