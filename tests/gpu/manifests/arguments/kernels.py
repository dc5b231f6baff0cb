import cutlass
import cutlass.cute as cute


@cute.kernel
def blend_row(x, bias, outs):
    row, column = cute.arch.block_idx()[0], cute.arch.thread_idx()[0]
    value = x[row, column]
    if cutlass.const_expr(bias is not None):
        value += bias[column]
    outs[0][row, column], outs[1][row, column] = value, -value


@cute.jit
def blend(x: cute.Pointer, outs, bias, rows, ld):
    """It has no parameter for a stream."""
    matrix = cute.make_tensor(x, cute.make_layout((rows, 32), stride=(ld, 1)))
    blend_row(matrix, bias, outs).launch(grid=(rows, 1, 1), block=(32, 1, 1))
