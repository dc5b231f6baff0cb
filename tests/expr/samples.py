"""Awkward values of each dtype, and a comparison that is strict about NaN and signed zero."""

import numpy as np

from aot.expr.promotion import FLOATS, limits
from aot.expr.reference import numpy_dtype

# Off by more than rounding, in units in the last place. Every other function is exact.
INEXACT = {
    **dict.fromkeys(("exp", "exp2", "log", "log1p", "rsqrt", "sin", "cos", "tanh", "erf"), 3),
    **dict.fromkeys(("**", "sigmoid"), 5),
    "fast_erf": 8,
}


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        least, greatest = limits(dtype)
        near = (0, 1, 2, 3, 5, 7, 8, 15, 16, 31, 32, 63, 64, 100, greatest - 1, greatest)
        values = {sign * n for n in near for sign in (1, -1)} | {least}
        return np.array(sorted(n for n in values if least <= n <= greatest), dtype)
    import ml_dtypes

    info = ml_dtypes.finfo(numpy_dtype(dtype))
    sizes = [float(n) for n in (info.smallest_subnormal, info.smallest_normal, info.max)]
    sizes += [sizes[1] - sizes[0], 0, 0.1, 0.5, 1, 1.5, 2, 3, 4, 7.25, 20, 88, 100, 300, np.inf]
    with np.errstate(all="ignore"):
        return np.array([*sizes, *(-float(n) for n in sizes), np.nan]).astype(numpy_dtype(dtype))


def noise(dtype, shape, rng):
    """Values of ordinary size, and any bits at all, half and half."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    type = numpy_dtype(dtype)
    bits = np.frombuffer(rng.bytes(int(np.prod(shape)) * type.itemsize), type).reshape(shape)
    ordinary = rng.normal(0, 3, shape) if dtype in FLOATS else rng.integers(-20, 20, shape)
    values = np.where(rng.random(shape) < 0.5, bits, ordinary.astype(type))
    if dtype in FLOATS:
        # Libraries disagree on what pow makes of a signalling NaN.
        with np.errstate(all="ignore"):
            values[np.isnan(values)] = np.nan
    return values


def triples(dtype, rng, extra=2000):
    """Every pair of edges, then noise. The length is odd."""
    first, second = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    count = extra + (len(first) + extra + 1) % 2
    return [
        np.concatenate([start, noise(dtype, count, rng)])
        for start in (first, second, rng.permutation(first))
    ]


def every(dtype, rng):
    """Each value of a narrow dtype. For a wide one, the values where narrower ones round."""
    type = numpy_dtype(dtype)
    if dtype != "bool" and type.itemsize <= 2:
        return np.arange(256**type.itemsize + 1).astype(f"u{type.itemsize}").view(type)
    parts = [edges(dtype), noise(dtype, 4000, rng)]
    if dtype in FLOATS:
        # The low 12 bits clear, so every value and every tie of each narrow float is here.
        grid = np.arange(2**20, dtype=np.uint32) << 12
        with np.errstate(all="ignore"):
            parts += [(grid + step).view(np.float32).astype(type) for step in (0, 1, 2**32 - 1)]
    return np.concatenate(parts)


def wrong(actual, expected, ulps=0, atol=0.0):
    """Which elements differ. A NaN matches any NaN, and 0.0 does not match -0.0."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.name not in FLOATS:
        return actual != expected
    first, second = (np.ascontiguousarray(x).view(f"u{x.itemsize}") for x in (actual, expected))
    close = np.maximum(first, second) - np.minimum(first, second) <= ulps
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        close |= (np.abs(got - wanted) < atol) & (got != wanted)
    return np.where(np.isnan(got) | np.isnan(wanted), np.isnan(got) != np.isnan(wanted), ~close)


def faults(name, actual, expected, inputs, ulps=0, atol=0.0):
    """A line about the first differences, in a list that is empty if there are none."""
    bad = np.argwhere(wrong(actual, expected, ulps, atol))
    shown = [
        f"{[x[at].item() for x in inputs]} gave {actual[at]}, not {expected[at]}"
        for at in map(tuple, bad[:3])
    ]
    return [f"{name}, {len(bad)} of {actual.size}: {'; '.join(shown)}"] if shown else []


def allowance(text, dtype):
    """The `ulps` and `atol` for an expression of one operation, stored as `dtype`."""
    if dtype not in FLOATS:
        return 0, 0.0
    is_wide = dtype in ("float32", "float64")
    if "logaddexp" in text:
        # The sum of its two terms can cancel.
        return (4 if is_wide else 1), 1e-15 if dtype == "float64" else 3e-7
    ulps = max((n for name, n in INEXACT.items() if name in text), default=0)
    return (ulps if is_wide else min(ulps, 1)), 0.0


def laid_out(values, layout, offset=0):
    """A copy with that layout, `offset` elements past an aligned address, and its whole buffer."""
    order = {"row": [2, 1, 0], "strided": [2, 1, 0], "column": [0, 1, 2]}.get(str(layout), layout)
    strides, size = [0] * 3, 1
    for axis in np.argsort(order):
        strides[axis] = size
        size = size * values.shape[axis] + (3 if layout == "strided" else 0)
    buffer = np.full(offset + size + 64, 77, values.dtype)
    steps = [stride * values.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(buffer[offset:], values.shape, steps)
    view[...] = values
    return view, buffer
