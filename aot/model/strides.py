"""Check, compare and choose the strides of tensors that are not dense. See also `strides.h`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from aot.model import conditions
from aot.model.spec import ANY, Signature, Tensor

_MAX_PADDING = 256


class Use(NamedTuple):
    """One dimension of a call whose stride has a name."""

    tensor: str
    axis: int
    size: int
    stride: int


def broken_rules(tensor: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Iterator[int]:
    """Yield each axis whose stride is not the fixed one, or not the multiple, that it must be."""
    for axis, (rule, multiple) in enumerate(tensor.stride_rules):
        fits = strides[axis] == rule if isinstance(rule, int) else strides[axis] % multiple == 0
        if shape[axis] != 1 and not fits:
            yield axis


def named_uses(
    tensors: Iterable[tuple[Tensor, Sequence[int], Sequence[int]]],
) -> dict[str, list[Use]]:
    """Group by name the strides of tensors that are given with their shapes and strides."""
    uses = defaultdict(list)
    for tensor, shape, strides in tensors:
        for axis, rule in enumerate(tensor.strides if 0 not in shape else ()):
            if isinstance(rule, str) and rule != ANY:
                uses[rule].append(Use(tensor.name, axis, shape[axis], strides[axis]))
    return uses


def promise(signature: Signature, tensor: Tensor, axis: int) -> tuple[object, int]:
    """Return what holds of a stride in every call that `signature` accepts: a key and a divisor.

    The key is the stride itself if that is fixed. Strides with equal keys are always equal.
    """
    if tensor.order is not None:
        ranked = zip(tensor.shape, tensor.order, strict=True)
        return product(signature, [size for size, rank in ranked if rank < tensor.order[axis]])
    rule, multiple = tensor.stride_rules[axis]
    if rule == ANY:
        return (tensor.name, axis), multiple
    key, divisor = product(signature, [rule])
    return key, math.lcm(divisor, multiple)


def product(signature: Signature, factors: Sequence[int | str]) -> tuple[object, int]:
    """Return the key and the divisor, as `promise` does, of a product of numbers and names."""
    number = math.prod(factor for factor in factors if isinstance(factor, int))
    names = sorted(factor for factor in factors if isinstance(factor, str))
    divisors = conditions.divisibility(signature.require)
    divisor = number * math.prod(divisors.get(name, 1) for name in names)
    return (number, *names) if names else number, divisor


def implies(inner: Signature, outer: Signature, sizes: Mapping[str, int | str]) -> bool:
    """Whether every call of `inner` has strides that `outer` takes for its strided tensors.

    `sizes` gives what each dimension of `outer` is in `inner`. The ranks must match.
    """
    shared = {name: product(inner, [size])[0] for name, size in sizes.items()}
    for needs, has in zip(outer.tensors, inner.tensors, strict=True):
        for axis, (rule, multiple) in enumerate(needs.stride_rules):
            key, divisor = promise(inner, has, axis)
            wanted = rule if isinstance(rule, int) else shared.setdefault(rule, key)
            if divisor % multiple or (rule != ANY and key != wanted):
                return False
    return True


def choose(signature: Signature, sizes: Mapping[str, int], padding: int) -> dict[str, list[int]]:
    """Return strides for each tensor, with `padding` wherever the signature allows it.

    If a condition names a stride, other paddings are tried until one meets it.
    """
    for tried in (padding, *range(_MAX_PADDING)):
        found, named = _lay_out(signature, sizes, tried)
        if all(conditions.evaluate(term, {**sizes, **named}) for term in signature.require):
            break
    return found


def _lay_out(
    signature: Signature, sizes: Mapping[str, int], padding: int
) -> tuple[dict[str, list[int]], dict[str, int]]:
    steps: dict[str, int] = defaultdict(lambda: 1)
    for tensor in signature.tensors:
        for rule, multiple in tensor.stride_rules:
            if isinstance(rule, str) and rule != ANY:
                steps[rule] = math.lcm(steps[rule], multiple)
    named = {name: sizes[name] for name in signature.dimensions}

    def lay_out(tensor: Tensor) -> list[int]:
        shape = [max(1, size if isinstance(size, int) else sizes[size]) for size in tensor.shape]
        if tensor.order is not None:
            ranked = list(zip(tensor.order, shape, strict=True))
            return [math.prod(n for inner, n in ranked if inner < rank) for rank in tensor.order]
        rules = tensor.stride_rules
        strides = {axis: rule for axis, (rule, _) in enumerate(rules) if isinstance(rule, int)}
        for axis, (rule, multiple) in reversed(list(enumerate(rules))):
            if isinstance(rule, str):
                least = max((step * shape[at] for at, step in strides.items()), default=1)
                step = steps.get(rule, multiple)
                strides[axis] = -(-max(1, least + padding) // step) * step
                if rule in signature.dimensions:
                    strides[axis] = named[rule]
                elif rule != ANY:
                    strides[axis] = named[rule] = max(strides[axis], named.get(rule, 0))
        return [strides[axis] for axis in range(len(shape))]

    # A name takes the greatest stride that any of its tensors needs, which may move other strides.
    for _ in range(len(steps) + 1):
        found = {tensor.name: lay_out(tensor) for tensor in signature.tensors}
    return found, named
