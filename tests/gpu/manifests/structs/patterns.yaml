kernel: patterns
entry: patterns.py:launch
arch: sm_90a
matrix:
  pattern: [plain, in_if, in_if_else, by_warp_role, nested, in_while]
args:
  x: {dtype: int32, shape: [blocks, 128]}
  y: {dtype: int32, shape: [blocks, 128], out: true}
  limit: int32
storage:
  flag: int8
  count: int32
  tile: {dtype: int32, count: 128, align: 128}
  outer:
    fields:
      tag: int16
      inner:
        align: 64
        fields:
          bias: int64
          tile: {dtype: int32, count: [4, 32]}
