# Every operator and function, on every float.
kernel: floats
arch: [host, sm_90a]
matrix:
  dtype: [float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2]
expr:
  sum: a + b
  difference: a - b
  product: a * b
  floored: a // b
  modulo: a % b
  power: a ** b
  negative: -a
  fmod_ab: fmod(a, b)
  minimum_ab: minimum(a, b)
  maximum_ab: maximum(a, b)
  clamped: clamp(a, b, c)
  chosen: where(a < c, a, b)
  abs_a: abs(a)
  floor_a: floor(a)
  ceil_a: ceil(a)
  quotient: a / b
  exp_a: exp(a)
  exp2_a: exp2(a)
  log_a: log(a)
  log1p_a: log1p(a)
  sqrt_a: sqrt(a)
  rsqrt_a: rsqrt(a)
  sin_a: sin(a)
  cos_a: cos(a)
  tanh_a: tanh(a)
  erf_a: erf(a)
  fast_erf_a: fast_erf(a)
  sigmoid_a: sigmoid(a)
  logaddexp_ab: logaddexp(a, b)
  square: a ** 2
  root: a ** 0.5
  inverse: a ** -1
  relu: where(a > 0, a, 0)
  masked: where(a < b, -inf, nan)
  less: a < b
  at_most: a <= b
  greater: a > b
  at_least: a >= b
  equal: a == b
  unequal: a != b
  both: a and b
  either: a or b
  zero: not a
  isnan_a: isnan(a)
  isinf_a: isinf(a)
  tenth: a == 0.1
args:
  a: &input {dtype: $dtype, shape: [n]}
  b: *input
  c: *input
  sum: &same {dtype: $dtype, shape: [n], out: true}
  difference: *same
  product: *same
  floored: *same
  modulo: *same
  power: *same
  negative: *same
  fmod_ab: *same
  minimum_ab: *same
  maximum_ab: *same
  clamped: *same
  chosen: *same
  abs_a: *same
  floor_a: *same
  ceil_a: *same
  quotient: *same
  exp_a: *same
  exp2_a: *same
  log_a: *same
  log1p_a: *same
  sqrt_a: *same
  rsqrt_a: *same
  sin_a: *same
  cos_a: *same
  tanh_a: *same
  erf_a: *same
  fast_erf_a: *same
  sigmoid_a: *same
  logaddexp_ab: *same
  square: *same
  root: *same
  inverse: *same
  relu: *same
  masked: *same
  less: &truth {dtype: bool, shape: [n], out: true}
  at_most: *truth
  greater: *truth
  at_least: *truth
  equal: *truth
  unequal: *truth
  both: *truth
  either: *truth
  zero: *truth
  isnan_a: *truth
  isinf_a: *truth
  tenth: *truth
