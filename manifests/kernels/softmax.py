"""Softmax over rows, on the CPU. A jit function that launches no kernel compiles to host code."""

import cutlass
import cutlass.cute as cute


@cute.jit
def softmax(x: cute.Tensor, y: cute.Tensor, dtype: cutlass.Constexpr, log: bool) -> None:
    rows, columns = x.shape
    for i in range(rows):
        peak = x[i, 0]
        for j in range(1, columns):
            if x[i, j] > peak:
                peak = x[i, j]
        total = dtype(0)
        for j in range(columns):
            total += cute.math.exp(x[i, j] - peak)
        offset = cute.math.log(total)
        for j in range(columns):
            logit = x[i, j] - peak - offset
            y[i, j] = logit if cutlass.const_expr(log) else cute.math.exp(logit)
