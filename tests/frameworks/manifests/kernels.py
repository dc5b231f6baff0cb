import cutlass
import cutlass.cute as cute


@cute.jit
def pairs(sums, x, offset, picked, ids, odd):
    for i in range(sums.shape[0]):
        sums[i] = x[2 * i] + x[2 * i + 1]
        picked[i] = ids[2 * i + cutlass.Int32(odd)] + offset


@cute.jit
def add_head(x, y):
    for i in range(y.shape[0]):
        y[i] = y[i] + x[i]
