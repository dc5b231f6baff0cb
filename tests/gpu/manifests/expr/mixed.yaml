# Promotion. Each output is wider than its result, so a result of the wrong dtype would show.
kernel: mixed
arch: [host, sm_90a]
expr:
  signs: i8 * u8
  widths: i8 * i32
  scalar_keeps_width: i8 * count
  truth_counts: flag + u8
  halves: f16 * bf16
  float_wins: i64 + f32
  doubled: f32 * f64
  scalar_keeps_float: f32 * scale
  scalar_gives_float: i32 * scale
  half_scalar: f32 * half
  switched: where(enabled, i8, u8)
  compared: i8 < u8
args:
  flag: {dtype: bool, shape: [n]}
  i8: {dtype: int8, shape: [n]}
  u8: {dtype: uint8, shape: [n]}
  i32: {dtype: int32, shape: [n]}
  i64: {dtype: int64, shape: [n]}
  f16: {dtype: float16, shape: [n]}
  bf16: {dtype: bfloat16, shape: [n]}
  f32: {dtype: float32, shape: [n]}
  f64: {dtype: float64, shape: [n]}
  count: int64
  scale: float64
  half: bfloat16
  enabled: bool
  signs: &whole {dtype: int64, shape: [n], out: true}
  widths: *whole
  scalar_keeps_width: *whole
  truth_counts: *whole
  switched: *whole
  compared: *whole
  halves: &real {dtype: float64, shape: [n], out: true}
  float_wins: *real
  doubled: *real
  scalar_keeps_float: *real
  scalar_gives_float: *real
  half_scalar: *real
