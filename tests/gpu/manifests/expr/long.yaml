# One dimension of more than 2**31 elements, with a launch shape other than the default.
kernel: long
arch: [host, sm_90a]
params: {threads: 96, vectors: 3, step: 5}
expr:
  y: y * 2 + step
args:
  y: {dtype: uint8, shape: [n], out: true}
