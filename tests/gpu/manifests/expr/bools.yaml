# Every operator that bool has.
kernel: bools
arch: [host, sm_90a]
expr:
  sum: a + b
  product: a * b
  minimum_ab: minimum(a, b)
  maximum_ab: maximum(a, b)
  chosen: where(c, a, b)
  bits_and: a & b
  bits_or: a | b
  bits_xor: a ^ b
  inverted: ~a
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
  counted: a + 1
args:
  a: &input {dtype: bool, shape: [n]}
  b: *input
  c: *input
  sum: &truth {dtype: bool, shape: [n], out: true}
  product: *truth
  minimum_ab: *truth
  maximum_ab: *truth
  chosen: *truth
  bits_and: *truth
  bits_or: *truth
  bits_xor: *truth
  inverted: *truth
  less: *truth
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
  counted: {dtype: int64, shape: [n], out: true}
