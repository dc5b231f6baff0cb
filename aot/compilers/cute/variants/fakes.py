"""Make the arguments that a variant is compiled with, and hand them to the kernel's code."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass.cute import runtime

from aot.compilers.cute.traced import assumed_strides
from aot.compilers.cute.variants.binding import dsl_type
from aot.model import conditions
from aot.model.spec import Signature, Tensor
from aot.model.variant import Variant

# A dimension's name, or the tensor and axis of a stride.
Place = str | tuple[str, int]
OFFSETS: Place = "<offsets>"  # stands for those that a kernel adds to a pointer


def make_fakes(signature: Signature, arch: str, long: Collection[Place] = ()) -> list[Any]:
    """Return one for each of `args`, and then of `derived`.

    Sizes and strides in `long` are dynamic 64-bit integers.
    """
    divisors = conditions.divisibility(signature.require)
    sizes = {
        name: (cute.sym_int64 if signature.wide or name in long else cute.sym_int32)(
            divisibility=divisors.get(name, 1)
        )
        for name in signature.dimensions
    }
    return [
        _fake_tensor(arg, sizes, arch, long) if isinstance(arg, Tensor) else dsl_type(arg.dtype)(0)
        for arg in (*signature.args, *signature.derived)
    ]


def _fake_tensor(tensor: Tensor, sizes: dict[str, Any], arch: str, long: Collection[Place]) -> Any:
    dtype = dsl_type(tensor.dtype)
    shape = tuple(sizes[size] if isinstance(size, str) else size for size in tensor.shape)
    if tensor.order is None:
        # The dispatcher compares named strides, so each can have a symbol of its own.
        strides = [
            rule if isinstance(rule, int) else cute.sym_int64(divisibility=multiple)
            for rule, multiple in tensor.stride_rules
        ]
    else:
        strides = runtime.make_fake_compact_tensor(dtype, shape, stride_order=tensor.order).stride
    strides = [
        cute.sym_int64(divisibility=stride)
        if (tensor.name, axis) in long and isinstance(stride, int) and stride > 1
        else stride
        for axis, stride in enumerate(strides)
    ]
    space = cutlass.AddressSpace.generic if arch == "host" else cutlass.AddressSpace.gmem
    return runtime.make_fake_tensor(
        dtype, shape, tuple(strides), memspace=space, assumed_align=tensor.align
    )


def long_places(variant: Variant) -> set[Place]:
    """Return what `offsets: int64` widens: every dynamic dimension, and its stride."""
    tensors = variant.signature.tensors if variant.long_offsets else ()
    sizes = ((tensor.name, *size) for tensor in tensors for size in enumerate(tensor.shape))
    dynamic = [(name, axis, size) for name, axis, size in sizes if isinstance(size, str)]
    places: set[Place] = {one for name, axis, size in dynamic for one in (size, (name, axis))}
    return places | {OFFSETS} if variant.long_offsets else places


def traced_values(signature: Signature, traced: Sequence[Any]) -> dict[str, Any]:
    """Return what the kernel gets for each declared argument, given what the fakes became."""
    values = dict.fromkeys(arg.name for arg in signature.declared)
    for arg, value in zip((*signature.args, *signature.derived), traced, strict=True):
        values[arg.name] = value.iterator if isinstance(arg, Tensor) and arg.pointer else value
    return values


def with_assumptions(signature: Signature, traced: Sequence[Any]) -> Signature:
    """Add to the signature what the traced code has assumed of its strided tensors."""
    args = list(signature.args)
    strided = [at for at, arg in enumerate(args) if isinstance(arg, Tensor) and arg.order is None]
    found = assumed_strides([traced[at] for at in strided]) if strided else ()
    for position, axis, divisor in found:
        tensor = args[strided[position]]
        assert isinstance(tensor, Tensor)
        multiples = [multiple for _, multiple in tensor.stride_rules]
        multiples[axis] = math.lcm(multiples[axis], divisor)
        args[strided[position]] = tensor.with_strides(tensor.strides, multiples)
    return replace(signature, args=tuple(args))
