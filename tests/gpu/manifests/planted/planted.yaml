kernel: planted
entry: planted.py:double
arch: [sm_90a, sm_90, sm_100a]
matrix:
  fault: [none, illegal, after_illegal, overrun, wrong, stall, after_stall]
exclude:
  - arch: [sm_90, sm_100a]
    fault: [illegal, after_illegal, overrun, wrong, stall, after_stall]
args:
  x: {dtype: float32, shape: [n]}
  y: {dtype: float32, shape: [n], out: true}
reference: references.py:double
