kernel: convert
expr:
  y: x + 1
arch: host
matrix:
  layout: [row, column]
  to: [float32, float16]
exclude:
  - {layout: column, to: float16}
args:
  x: {dtype: float32, shape: [m, n], layout: $layout}
  y: {dtype: $to, shape: [m, n], layout: $layout, out: true}
