kernel: convert
entry: convert.py:convert
arch: [host, sm_80, sm_90a, sm_100a]
matrix:
  software: [false, true]
exclude:
  - {arch: host, software: true}
  - {arch: sm_80, software: true}
args:
  x: {dtype: float32, shape: [n, 8]}
  words: {dtype: int32, shape: [n]}
  # Each row is what convert.py's `convert_row` lists.
  y: {dtype: int32, shape: [n, 15], out: true}
