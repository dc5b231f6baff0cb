kernel: score_mod
entry: score_mod.py:score_mod
arch: [host, sm_90a]
matrix:
  dtype: [float32, float16]
  mod:
    softcap: {expr: 30 * tanh(score / 30), args: [score, q, k]}
    alibi:
      expr: where(q >= k, score - 0.25 * ((q - k) % 5), -inf)
      args: [score, q, k]
args:
  scores: {dtype: $dtype, shape: [m, 8]}
  keys: {dtype: int32, shape: [8]}
  by_scalar: {dtype: $dtype, shape: [m, 8], out: true}
  by_vector: {dtype: $dtype, shape: [m, 8], out: true}
