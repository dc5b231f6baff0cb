# It leaves the gradient of w in rows, to be summed.
kernel: gate_backward
expr:
  dx: dy * twice * weight * scale
  dw: dy * x * x * scale
arch: host
args:
  dx: {dtype: float64, shape: [m, n], out: true}
  dw: {dtype: float64, shape: [m, n], out: true}
  dy: {dtype: float64, shape: [m, n]}
  scale: float64
  twice: {dtype: float64, shape: [m, n]}
  x: {dtype: float64, shape: [m, n]}
  weight: {dtype: float64, shape: [n]}
