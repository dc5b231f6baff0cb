kernel: gate
expr:
  y: x * x * w * scale
  twice: 2 * x
arch: host
args:
  x: {dtype: float64, shape: [m, n]}
  w: {dtype: float64, shape: [n]}
  y: {dtype: float64, shape: [m, n], out: true}
  twice: {dtype: float64, shape: [m, n], out: true}
  scale: float64
