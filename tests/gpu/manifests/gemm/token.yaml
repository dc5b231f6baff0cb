# One token, with m and k fixed, and a split of k.
kernel: token
entry: aot.kernels.gemm:Gemm
arch: sm_90a
params: {tile: {m: 16, n: 64, k: 64}, stages: 4, split_k: 2}
args:
  a: {dtype: bfloat16, shape: [1, 1000]}
  b: {dtype: bfloat16, shape: [1000, n], layout: column}
  bias: {dtype: float32, shape: [j]}    # misnamed, so only the launch can check its size
  c: {dtype: bfloat16, shape: [1, n], out: true}
storage:
  a: {dtype: bfloat16, count: [4, 16, 64], align: 1024}
  b: {dtype: bfloat16, count: [4, 64, 64], align: 1024}
  c: {dtype: uint8, count: [16, 256], align: 1024}
  barriers:
    fields:
      full: {dtype: int64, count: 4}
      empty: {dtype: int64, count: 4}
      sums: {dtype: int64, count: 1}
