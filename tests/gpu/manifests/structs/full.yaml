kernel: full
entry: patterns.py:launch_full
arch: sm_90a
args:
  x: {dtype: int32, shape: [58112]}
  y: {dtype: int32, shape: [58112], out: true}
storage:
  # All 227 KiB that a block may have.
  words: {dtype: int32, count: [227, 256], align: 1024}
