# Broadcasting, an intermediate, two outputs and an update in place, in every pair of layouts.
kernel: layouts
arch: [host, sm_90a]
matrix:
  input: {row: row, column: column, strided: strided, permuted: [1, 2, 0]}
  output: [row, column, strided]
  align: [16, 2]
exclude:
  - {align: 2, input: [column, permuted]}
  - {align: 2, output: column}
expr:
  shifted: x + columns + planes
  total: total + shifted * rows
  flipped: total - shifted * step
args:
  x: {dtype: int16, shape: [b, m, n], layout: $input, align: $align}
  columns: {dtype: int8, shape: [n], align: $align}
  rows: {dtype: int16, shape: [m, 1]}
  planes: {dtype: uint8, shape: [n, b]}
  step: int32
  total: {dtype: int16, shape: [b, m, n], layout: $output, align: $align, out: true}
  flipped: {dtype: int16, shape: [m, b, n], out: true}
