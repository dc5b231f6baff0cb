# Every operator and function, on every integer.
kernel: integers
arch: [host, sm_90a]
matrix:
  dtype: [int8, int16, int32, int64, uint8]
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
  bits_and: a & b
  bits_or: a | b
  bits_xor: a ^ b
  inverted: ~a
  left: a << b
  right: a >> b
  wrapped: a * 100 + 7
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
  scaled: a * 0.5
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
  bits_and: *same
  bits_or: *same
  bits_xor: *same
  inverted: *same
  left: *same
  right: *same
  wrapped: *same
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
  quotient: &real {dtype: float32, shape: [n], out: true}
  exp_a: *real
  exp2_a: *real
  log_a: *real
  log1p_a: *real
  sqrt_a: *real
  rsqrt_a: *real
  sin_a: *real
  cos_a: *real
  tanh_a: *real
  erf_a: *real
  fast_erf_a: *real
  sigmoid_a: *real
  logaddexp_ab: *real
  scaled: *real
