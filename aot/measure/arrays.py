"""Generate seeded values for a variant's arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aot.errors import AotError
from aot.expr.reference import Array, numpy_dtype
from aot.model import conditions
from aot.model.dtypes import DTYPES
from aot.model.sizes import Sizes, shape_of
from aot.model.spec import Scalar, Tensor
from aot.model.variant import Variant

PACKED = "float4_e2m1fnx2"  # as bytes of two values, the low half first
_SCALE = "float8_e8m0fnu"


class CheckError(AotError):
    """The manifest's reference or `inputs` is at fault, and not the kernel."""


def storage_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(np.uint8) if name == PACKED else numpy_dtype(name)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def convert(values: Any, dtype: str, shape: tuple[int, ...], what: str) -> Array:
    """Convert what the user's code returned to the dtype and shape of an argument."""
    array = np.asarray(values)
    if array.size == 1 and np.prod(shape) == 1:
        array = array.reshape(shape)
    if array.dtype.kind in "OUSc":
        raise CheckError(f"{what} is a {type(values).__name__}. Return an array of real numbers.")
    if array.shape != shape:
        raise CheckError(f"{what} has the shape {list(array.shape)}, and args has {list(shape)}.")
    target = storage_dtype(dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(target, "C")
        if target.kind in "iub" and array.dtype.kind not in "iub" and (converted != array).any():
            raise CheckError(f"{what} has values that {dtype} cannot hold. Convert it yourself.")
    return converted


def draw(
    arg: Tensor | Scalar,
    variant: Variant,
    sizes: Sizes,
    rule: Mapping[str, Any],
    rng: np.random.Generator,
) -> Array:
    """Values by the manifest's `rule`, or else ones that suit most kernels."""
    shape = shape_of(arg.shape, sizes) if isinstance(arg, Tensor) else ()
    dtype, whole = storage_dtype(arg.dtype), DTYPES[arg.dtype].is_integer or arg.dtype == PACKED
    given = {key: _evaluate(term, sizes, arg.name) for key, term in rule.items()}
    if arg.name in variant.signature.tied:
        given = {"value": sizes[arg.name]}
    if "value" in given:
        low = high = given["value"]
    elif given:
        low, high = given["min"], given["max"]
    elif whole:
        low, high = _integer_range(arg, variant, sizes)
    elif arg.dtype == _SCALE:
        return np.asarray(2.0 ** rng.integers(-3, 4, shape)).astype(dtype)
    elif isinstance(arg, Scalar):
        low, high = 0.5, 1.5
    else:
        wide = np.float64 if arg.dtype == "float64" else np.float32
        return rng.standard_normal(shape, wide).astype(dtype, copy=False)

    try:
        if whole:
            return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
        return np.asarray(rng.uniform(low, high, shape)).astype(dtype)
    except (ValueError, OverflowError):
        raise CheckError(f"inputs.{arg.name} leaves no {arg.dtype} from {low} to {high}.") from None


def _evaluate(term: Any, sizes: Sizes, name: str) -> Any:
    if isinstance(term, float):
        return term
    value = conditions.evaluate(conditions.from_json(term), sizes)
    if value is None:
        raise CheckError(f"inputs.{name} divides by zero or overflows. Correct it.")
    return value


def _integer_range(arg: Tensor | Scalar, variant: Variant, sizes: Sizes) -> tuple[int, int]:
    least, greatest = (0, 255) if arg.dtype == PACKED else DTYPES[arg.dtype].bounds
    if arg.dtype == "bool" or (isinstance(arg, Tensor) and DTYPES[arg.dtype].size < 4):
        return least, greatest
    if isinstance(arg, Scalar) and arg.name in sizes:
        return sizes[arg.name], sizes[arg.name]
    if variant.kind == "expr":
        return (max(least, -1000), 1000) if isinstance(arg, Tensor) else (1, 7)
    # It may be an index or a count, so it stays inside the shortest dimension.
    shapes = ([size for size in tensor.shape if size != 1] for tensor in variant.signature.tensors)
    shortest = min((size for shape in shapes for size in shape_of(shape, sizes)), default=1)
    if isinstance(arg, Scalar):
        return 1, max(1, min(shortest - 1, 7))
    return 0, max(0, min(shortest - 1, greatest))
