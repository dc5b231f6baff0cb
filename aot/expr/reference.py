"""Evaluate an `expr` kernel in NumPy. bfloat16 and FP8 also need `ml_dtypes`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aot.errors import UsageError
from aot.expr import fast_erf
from aot.expr.graph import Step
from aot.expr.program import check
from aot.expr.promotion import FLOATS, computed_in, limits
from aot.expr.syntax import parse
from aot.model.spec import Tensor
from aot.model.variant import Variant

Array = NDArray[Any]


def evaluate(variant: Variant, arguments: Mapping[str, Any]) -> dict[str, Array]:
    """Compute an `expr` kernel's outputs in NumPy, and return them by name.

    Args:
        variant: A variant of a manifest that has `expr`.
        arguments: The kernel's arguments by name. Include an output only if the expressions read
            it, or if no input has one of its dimensions.

    Raises:
        UsageError: A needed argument is missing, or a dtype needs `ml_dtypes`, which is absent.

    Example:
        >>> from pathlib import Path
        >>> from aot.manifest import load
        >>> _ = Path("relu.yaml").write_text('''
        ... kernel: relu
        ... arch: host
        ... expr: {y: "maximum(x, 0)"}
        ... args:
        ...   x: {dtype: float32, shape: [n]}
        ...   y: {dtype: float32, shape: [n], out: true}
        ... ''')
        >>> variant = load(["relu.yaml"])[0].points[0].variant
        >>> evaluate(variant, {"x": np.array([-1.0, 2.0])})
        {'y': array([0., 2.], dtype=float32)}
    """
    texts, broadcast = (dict(variant.values[name]["map"]) for name in ("expr", "broadcast"))
    program = check({name: parse(text) for name, text in texts.items()}, variant.signature)
    args = {arg.name: arg for arg in variant.signature.args}
    tensors = {tensor.name: tensor for tensor in variant.signature.tensors}
    first = tensors[next(iter(program.outputs))]
    if missing := [name for name in program.inputs if name not in arguments]:
        raise UsageError(f"the expressions read {missing[0]}. Pass it in `arguments`.")
    sizes: dict[str | int, int] = {}
    for name in tensors.keys() & arguments.keys():
        sizes.update(zip(tensors[name].shape, np.shape(arguments[name]), strict=True))
    if any(isinstance(size, str) and size not in sizes for size in first.shape):
        raise UsageError(f"no input gives every dimension of {first.name}. Pass it too.")

    def shape_of(tensor: Tensor) -> list[int]:
        return [size if isinstance(size, int) else sizes[size] for size in tensor.shape]

    inputs = {}
    with np.errstate(all="ignore"):
        for name in program.inputs:
            dtype = args[name].dtype
            if name not in tensors:
                scalar = np.array([arguments[name]], computed_in(dtype))
                inputs[name] = scalar.astype(numpy_dtype(dtype))
                continue
            array, along = np.asarray(arguments[name], numpy_dtype(dtype)), broadcast[name]
            order = sorted(range(array.ndim), key=lambda own: along[own] or 0)
            spread = [n if axis in along else 1 for axis, n in enumerate(shape_of(first))]
            inputs[name] = array.transpose(order).reshape(spread)

    values, outputs = run(program.steps, inputs), {}
    for name, step in program.outputs.items():
        order = [axis for axis in broadcast[name] if axis is not None]
        order += [axis for axis in range(len(first.shape)) if axis not in order]
        whole = np.broadcast_to(values[step], shape_of(first))
        outputs[name] = whole.transpose(order).reshape(shape_of(tensors[name])).copy()
    return outputs


def run(steps: Mapping[int, Step], inputs: Mapping[str, Array]) -> dict[int, Array]:
    """Evaluate the steps in order, and return the value of each by its index."""
    values: dict[int, Array] = {}
    for index, step in steps.items():
        if step.operation == "input":
            values[index] = inputs[str(step.value)]
        else:
            values[index] = apply(step, *(values[earlier] for earlier in step.operands))
    return values


def apply(step: Step, *operands: Array) -> Array:
    """Evaluate one step, other than an input, on the values of its operands."""
    dtype = numpy_dtype(step.dtype)
    with np.errstate(all="ignore"):
        if step.operation == "constant":
            value = int(step.value) % 2**64 if step.dtype == "int64" else step.value
            return np.array([value], "uint64" if step.dtype == "int64" else dtype).view(dtype)
        if step.operation == "reinterpret":
            return operands[0].view(dtype)
        if step.operation == "to":
            if operands[0].dtype.kind == "f" and step.dtype not in (*FLOATS, "bool"):
                return _truncate(operands[0], dtype)
            return operands[0].astype(dtype)
        if step.operation in _IN_DOUBLE:
            wide = (operand.astype(np.float64) for operand in operands)
            return np.asarray(_IN_DOUBLE[step.operation](*wide)).astype(dtype)
        return np.asarray(_EXACT[step.operation](*operands), dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UsageError(f"NumPy has no {name} by itself. Run: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _truncate(x: Array, dtype: np.dtype[Any]) -> Array:
    wide = dtype if dtype.itemsize >= 4 else np.dtype("int32")
    least, greatest = limits(wide.name)
    x = x.astype(np.float64)
    high, low = x >= float(greatest + 1), x <= float(least)
    whole = np.where(high | low | np.isnan(x), 0, x).astype(wide)
    whole[high], whole[low] = greatest, least
    return whole.astype(dtype)


def _modulo(a: Array, b: Array) -> Array:
    # NumPy gives a zero the divisor's sign, and torch the dividend's.
    result: Array = np.remainder(a, b)
    return np.where(result == 0, np.fmod(a, b), result)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        # NumPy turns a single exponent of 0.5 into a square root, which differs at -0.0 and -inf.
        # Appending an element prevents that.
        a, b = (np.array(x, np.float64) for x in np.broadcast_arrays(a, b))
        return np.asarray(np.power(np.append(a, 1), np.append(b, 1))[:-1].reshape(a.shape))
    power = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, power)


def _extreme(choose: Callable[..., Array], negative: bool) -> Callable[[Array, Array], Array]:
    """Return a `minimum` or `maximum` function for which -0.0 is less than 0.0."""
    return lambda a, b: np.where(
        (a == b) & (np.signbit(a) == negative), a, np.where(a == b, b, choose(a, b))
    )


def _fast_erf(x: Array) -> Array:
    x = np.clip(x, -fast_erf.LIMIT, fast_erf.LIMIT)
    above, below = (np.polyval(c[::-1], x * x) for c in (fast_erf.NUMERATOR, fast_erf.DENOMINATOR))
    return np.asarray(np.clip(x * above / below, -1, 1))


# These run in float64 and are rounded once, so the result does not depend on NumPy's SIMD code.
_IN_DOUBLE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log1p", "logaddexp")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "fast_erf": _fast_erf,
}
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "floor", "ceil", "fmod", "negative")},
    **{name: getattr(np, name) for name in ("where", "isnan", "isinf")},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "~": np.invert,
    "%": _modulo,
    "**": _power,
    "minimum": _extreme(np.minimum, negative=True),
    "maximum": _extreme(np.maximum, negative=False),
    # As in torch, the exponential overflows in the operand's own precision.
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(np.float64)).astype(x.dtype)),
}
