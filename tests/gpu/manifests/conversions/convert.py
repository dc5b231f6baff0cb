"""Every packed conversion, on one row of inputs for each thread."""

import cutlass
import cutlass.cute as cute
from cutlass import Int32

from aot.kernels import conversions as cvt


def convert_row(x, words, y, row, software):
    values = [x[row, i] for i in range(8)]
    word = words[row]
    results = [
        *(cvt.f32x2_to_bf16x2(values[i : i + 2], software=software) for i in (0, 2, 4, 6)),
        *(cvt.f32x4_to_e4m3x4(values[i : i + 4], software=software) for i in (0, 4)),
        *(cvt.f32x4_to_e5m2x4(values[i : i + 4], software=software) for i in (0, 4)),
        cvt.f32x8_to_e2m1x8(values, software=software),
        *cvt.bf16x2_to_f32x2(word),
        *cvt.e4m3x4_to_bf16x4(word, software=software),
        *cvt.e5m2x4_to_bf16x4(word, software=software),
    ]
    for i, result in enumerate(results):
        y[row, i] = result.bitcast(Int32)


@cute.kernel
def on_gpu(x, words, y, software: cutlass.Constexpr):
    row = cute.arch.block_idx()[0] * 128 + cute.arch.thread_idx()[0]
    if row < x.shape[0]:
        convert_row(x, words, y, row, software)


@cute.jit
def convert(x, words, y, software, arch, stream):
    if cutlass.const_expr(arch == "host"):
        for row in range(x.shape[0]):
            convert_row(x, words, y, row, software)
    else:
        blocks = cute.ceil_div(x.shape[0], 128)
        on_gpu(x, words, y, software).launch(grid=(blocks, 1, 1), block=(128, 1, 1), stream=stream)
