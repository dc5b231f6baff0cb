kernel: gpu_only
expr: {y: x + 1}
arch: sm_80
args:
  x: {dtype: float32, shape: [n]}
  y: {dtype: float32, shape: [n], out: true}
