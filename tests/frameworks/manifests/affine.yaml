kernel: affine.v2
expr:
  y: x * w * scale + $step
arch: host
matrix:
  dtype: [float32, float16]
  hidden: [8]
  step: [1, 2]
exclude:
  - {dtype: float16, step: 2}
args:
  x: {dtype: $dtype, shape: [m, $hidden]}
  w: {dtype: $dtype, shape: [$hidden]}
  y: {dtype: $dtype, shape: [m, $hidden], out: true}
  scale: float32
