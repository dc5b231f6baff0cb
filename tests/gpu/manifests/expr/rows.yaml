# Rows of fixed and of any length, and more than 2**31 elements.
kernel: rows
arch: [host, sm_90a]
matrix:
  n: [n, 1, 3, 24, 1001]
  dtype: [uint8, int32]
expr:
  y: y + columns * 3 + rows
args:
  columns: {dtype: $dtype, shape: [$n]}
  rows: {dtype: $dtype, shape: [m, 1]}
  y: {dtype: $dtype, shape: [m, $n], out: true}
