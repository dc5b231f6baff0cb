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


@cute.jit
def swap_pairs(x, y):
    bytes_in, bytes_out = (cute.recast_ptr(one.iterator, dtype=cutlass.Uint8) for one in (x, y))
    source, target = (cute.make_tensor(one, 3) for one in (bytes_in, bytes_out))
    for i in range(3):
        target[i] = (source[i] >> 4 & 15 | source[i] << 4).to(target.element_type)
