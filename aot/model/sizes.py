"""Find sizes that a variant accepts, for edge cases and to complete a partial sample."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aot.model import conditions
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES
from aot.model.spec import INT32_MAX, Signature

# The elements of a made-up sample's largest tensor. Host kernels are plain loops, and slower.
_ELEMENTS = {True: 2**16, False: 2**20}
_SMALL, _RAGGED = (3, 5, 7, 2), (67, 131, 37, 259)
_LONG = 4099
_REACH = 64
_MAX_TRIES = 20_000

Sizes = dict[str, int]


class Sample(NamedTuple):
    sizes: Sizes
    # Aligned no better than the variant asks, and with padded rows where it allows them.
    awkward: bool


def timed_samples(signature: Signature, given: Sequence[Sizes], *, host: bool) -> list[Sample]:
    """The manifest's samples that the variant accepts, or else one sample of a medium size."""
    typical = dict.fromkeys(signature.variables, 128)
    found = [sizes for fixed in given if (sizes := solve(signature, typical, fixed)) is not None]
    if not found:
        large = _shrink(signature, dict.fromkeys(signature.variables, 2**20), host)
        found = [sizes] if (sizes := solve(signature, large)) is not None else []
    return [Sample(sizes, False) for sizes in _distinct(found)]


def edge_samples(signature: Signature, *, host: bool) -> list[Sample]:
    """Edge cases: the smallest sizes, sizes that fill no tile, and one dimension tiny or long."""
    names = signature.variables
    small, ragged = (dict(zip(names, itertools.cycle(own))) for own in (_SMALL, _RAGGED))
    targets = [dict.fromkeys(names, 1), small, ragged]
    targets += [{**ragged, name: 1} for name in names[:4]]
    # A reference may take the square of one dimension, times all the others.
    targets += [{**small, name: _LONG if len(names) < 3 else 1031} for name in names[:4]]
    solved = (solve(signature, _shrink(signature, target, host)) for target in targets)
    found = _distinct([sizes for sizes in solved if sizes is not None])
    return [Sample(sizes, True) for sizes in found]


def elements(signature: Signature, sizes: Mapping[str, int]) -> int:
    """The number of elements in the largest tensor."""
    return max(math.prod(shape_of(tensor.shape, sizes)) for tensor in signature.tensors)


def shape_of(shape: Sequence[int | str], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else sizes[size] for size in shape)


def _distinct(found: list[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.items()): sizes for sizes in found}.values())


def _shrink(signature: Signature, target: Sizes, host: bool) -> Sizes:
    sizes = dict(target)
    while sizes and elements(signature, sizes) > _ELEMENTS[host] and max(sizes.values()) > 8:
        name = max(sizes, key=sizes.__getitem__)
        sizes[name] = sizes[name] // 2 | sizes[name] % 2
    return sizes


def solve(signature: Signature, target: Sizes, fixed: Sizes | None = None) -> Sizes | None:
    """Sizes near `target` that meet `require` and keep those in `fixed`; None if none is found."""
    fixed = fixed or {}
    order = sorted(signature.variables, key=lambda name: name not in fixed)
    steps = conditions.divisibility(signature.require)
    # Each condition is tested as soon as its last name has a value.
    due: dict[str, list[Term]] = {name: [] for name in order}
    scalars = (arg for arg in signature.args if arg.name in signature.tied)
    ranges = [("<=", arg.name, min(DTYPES[arg.dtype].bounds[1], INT32_MAX)) for arg in scalars]
    for term in (*_size_conditions(signature), *ranges):
        due[max(conditions.names(term), key=order.index)].append(term)
    leaves = (leaf for term in signature.require for leaf in conditions.leaves(term))
    constants = {leaf for leaf in leaves if isinstance(leaf, int) and leaf > 1}
    tries = 0

    def extend(sizes: Sizes) -> Sizes | None:
        nonlocal tries
        if len(sizes) == len(order):
            return {name: sizes[name] for name in signature.variables}
        name = order[len(sizes)]
        values = (
            [fixed[name]]
            if name in fixed
            else _values(name, target[name], abs(steps.get(name, 1)), constants, due[name], sizes)
        )
        for value in values:
            tries += 1
            if tries > _MAX_TRIES:
                return None
            more = {**sizes, name: value}
            holds = all(conditions.evaluate(term, more) for term in due[name])
            if holds and (found := extend(more)) is not None:
                return found
        return None

    return extend({})


def _size_conditions(signature: Signature) -> list[Term]:
    """`strides.choose` sees to the conditions that name a stride."""
    strides = set(signature.stride_names)
    return [term for term in signature.require if strides.isdisjoint(conditions.names(term))]


def _values(
    name: str, target: int, step: int, constants: set[int], terms: list[Term], sizes: Sizes
) -> list[int]:
    """Sizes worth trying for one dimension, the nearest to its target first."""
    for term in terms:
        # Only one value can meet `a * name + b == c`, so trying others would waste the search.
        if isinstance(term, tuple) and term[0] == "==" and _degree(term, name) == 1:
            roots = list(_roots(term, name, sizes))
            if roots:
                return [root for root in roots if 0 < root <= INT32_MAX]
    middle = -(-target // step)
    values = {step * count for count in range(middle - _REACH, middle + _REACH + 1)}
    values.update(2**power for power in range(21))
    for number in (*constants, *(size for size in sizes.values() if size)):
        multiple = math.lcm(number, step)
        values.update((number, multiple * -(-target // multiple)))
    for root in (root for term in terms for root in _roots(term, name, sizes)):
        values.update(step * (root // step + offset) for offset in (-1, 0, 1))
    usable = (value for value in values if 0 < value <= INT32_MAX and value % step == 0)
    return sorted(usable, key=lambda value: (abs(math.log(value / target)), value))


def _degree(term: Term, name: str) -> float:
    if not isinstance(term, tuple):
        return term == name
    left, right = _degree(term[1], name), _degree(term[2], name)
    if term[0] in ("+", "-", "=="):
        return max(left, right)
    return left + right if term[0] == "*" or not left + right else math.inf


def _roots(term: Term, name: str, sizes: Sizes) -> Iterator[int]:
    """Where the two sides of each comparison would meet, if they were linear in `name`."""
    if not isinstance(term, tuple):
        return
    op, left, right = term
    if op in ("and", "or"):
        yield from (*_roots(left, name, sizes), *_roots(right, name, sizes))
        return
    gap = ("-", left, right)
    at_0, at_1 = (conditions.evaluate(gap, {**sizes, name: value}) for value in (0, 1))
    if at_0 is not None and at_1 is not None and at_0 != at_1:
        yield at_0 // (at_0 - at_1)
