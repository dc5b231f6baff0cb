"""Applies one function to each row of scores twice: element by element, and as a TensorSSA."""

import cutlass
import cutlass.cute as cute


@cute.jit
def one_row(scores, keys, by_scalar, by_vector, mod, q):
    for k in range(8):
        by_scalar[q, k] = mod(scores[q, k], q, keys[k]).to(scores.element_type)
    row = mod(scores[q, None].load(), k=keys.load(), q=q)
    by_vector[q, None].store(row.to(scores.element_type))


@cute.kernel
def kernel(scores, keys, by_scalar, by_vector, mod: cutlass.Constexpr):
    one_row(scores, keys, by_scalar, by_vector, mod, cute.arch.block_idx()[0])


@cute.jit
def score_mod(scores, keys, by_scalar, by_vector, mod, arch, stream):
    if cutlass.const_expr(arch == "host"):
        for q in range(scores.shape[0]):
            one_row(scores, keys, by_scalar, by_vector, mod, q)
    else:
        kernel(scores, keys, by_scalar, by_vector, mod).launch(
            grid=(scores.shape[0], 1, 1), block=(1, 1, 1), stream=stream
        )
