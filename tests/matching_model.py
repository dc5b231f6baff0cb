"""Which variant serves a call, as the manual states it. This shares no code with the product."""

import itertools
import math
from dataclasses import dataclass

from stand_ins import CPU, FakeTensor

SIZES = {"float16": 2, "bfloat16": 2, "int16": 2, "float32": 4}
RANGES = {"int8": (-128, 127), "uint16": (0, 65535), "uint64": (0, 2**64 - 1), "bool": (0, 1)}
# Each condition, with the divisor that it promises.
CONDITIONS = {
    "A % 2 == 0": 2,
    "A % 4 == 0": 4,
    "A == 2 * B": 1,
    "1 < A <= 6": 1,
    "A in (1, 3, 8)": 1,
    "(A - 7) // 3 == -1 or not B": 1,
    "(1 - A) % 3 != B": 1,
    "B == 0 or A % B == 0": 1,
    "A // (B - 2) >= 0": 1,
    "A * 4611686018427387904 > B": 1,
}


def dense(shape, order):
    return [math.prod(s for s, o in zip(shape, order, strict=True) if o < rank) for rank in order]


def addresses(tensor):
    """Of each element, in the order of its indexes."""
    start, size = tensor.address + tensor.offset, SIZES[tensor.dtype]
    indexes = itertools.product(*map(range, tensor.shape))
    return [start + size * sum(map(int.__mul__, at, tensor.strides)) for at in indexes]


def bytes_of(tensor):
    return {at + byte for at in addresses(tensor) for byte in range(SIZES[tensor.dtype])}


def is_nested(tensor):
    """Whether each stride passes over all that the smaller ones reach, as in any slice."""
    moves = [(abs(s), n) for s, n in zip(tensor.strides, tensor.shape, strict=True) if n > 1]
    moves.sort()
    return all(s > sum(t * (n - 1) for t, n in moves[:i]) for i, (s, _) in enumerate(moves))


def is_same_view(a, b):
    """Whether equal indexes give the same bytes. Missing last dimensions count as 1."""
    shapes = itertools.zip_longest(a.shape, b.shape, fillvalue=1)
    alike = all(m == n for m, n in shapes) and SIZES[a.dtype] == SIZES[b.dtype]
    return alike and addresses(a) == addresses(b)


@dataclass
class Rules:
    """One variant. A tensor of `args` has a `shape`, `order`, `align` and `out`.

    It may have `strides` and `multiples`. An argument with no `dtype` is absent.
    """

    args: list
    conditions: list  # pairs of a text and its divisor
    group: object
    wide: bool = False
    overlap: str = "any"
    derived: list = ()  # the texts of values that must fit int8

    def accepts(self, call):
        sizes = {}
        if len(call) != len(self.args):
            return False
        if not all(self.fits(*pair, sizes) for pair in zip(self.args, call, strict=True)):
            return False
        if not self.bind_strides(call, sizes):
            return False
        for arg, value in zip(self.args, call, strict=True):
            if any(arg.name in text for text, _ in self.conditions):
                sizes[arg.name] = value
        try:
            if not all(-128 <= eval(text, {}, sizes) <= 127 for text in self.derived):
                return False
            overflows = any("461168" in text and sizes[text[0]] > 1 for text, _ in self.conditions)
            holds = not overflows and all(eval(text, {}, sizes) for text, _ in self.conditions)
        except ZeroDivisionError:
            return False
        return holds and not self.overlaps(call)

    def bind_strides(self, call, sizes):
        """Whether strides agree with others of their name. If so, `sizes` gets their values."""
        named = {}
        for arg, value in self.tensors(call):
            for name, size, stride in zip(
                getattr(arg, "strides", ()), value.shape, value.strides, strict=False
            ):
                if isinstance(name, str) and name != "_":
                    named.setdefault(name, []).extend([] if 0 in value.shape else [(size, stride)])
        for name, uses in named.items():
            sizes.setdefault(name, uses[0][1] if uses else 0)
        return all(
            all(stride == sizes[name] for _, stride in uses) or all(size == 1 for size, _ in uses)
            for name, uses in named.items()
        )

    def fits(self, arg, value, sizes):
        if not hasattr(arg, "dtype"):
            return value is None
        if not hasattr(arg, "shape"):
            if arg.dtype == "float32":
                return type(value) is float or (type(value) is int and -(2**63) <= value < 2**64)
            low, high = RANGES[arg.dtype]
            return isinstance(value, int) and low <= value <= high
        if not isinstance(value, FakeTensor) or value.device != (CPU, 0):
            return False
        if value.dtype != arg.dtype or len(value.shape) != len(arg.shape):
            return False
        for wanted, size in zip(arg.shape, value.shape, strict=True):
            if size != (wanted if isinstance(wanted, int) else sizes.setdefault(wanted, size)):
                return False
            if size >= 2**31 and not self.wide:
                return False
        if 0 in value.shape:
            return True
        needed = dense(value.shape, arg.order) if arg.order else [*value.strides[:-1], 1]
        for axis, rule in enumerate(getattr(arg, "strides", ())):
            needed[axis] = rule if isinstance(rule, int) else value.strides[axis]
        for axis, multiple in enumerate(getattr(arg, "multiples", ())):
            needed[axis] -= needed[axis] % multiple
        strides = zip(value.shape, value.strides, needed, strict=True)
        aligned = (value.address + value.offset) % arg.align == 0
        return aligned and all(size == 1 or have == need for size, have, need in strides)

    def tensors(self, call):
        return [pair for pair in zip(self.args, call, strict=True) if hasattr(pair[0], "shape")]

    def overlaps(self, call):
        tensors = [] if self.overlap == "any" else self.tensors(call)
        tensors = [(arg, value) for arg, value in tensors if 0 not in value.shape]
        for (out, a), (other, b) in itertools.permutations(tensors, 2):
            in_place = self.overlap == "in_place" and not other.out and is_same_view(a, b)
            if out.out and not in_place and bytes_of(a) & bytes_of(b):
                return True
        return any(arg.out and not is_nested(value) for arg, value in tensors)

    def specificity(self):
        tensors = [arg for arg in self.args if hasattr(arg, "shape")]
        divisors = {}
        for text, divisor in self.conditions:
            divisors[text[0]] = max(divisors.get(text[0], 1), divisor)
        fixed = sum(isinstance(size, int) for tensor in tensors for size in tensor.shape)
        multiples = math.prod(math.prod(getattr(tensor, "multiples", ())) for tensor in tensors)
        return fixed, math.prod(t.align for t in tensors), math.prod(divisors.values()), multiples

    def skips(self, call):
        """Whether there is nothing that it could write."""
        tensors = self.tensors(call)
        written = [value for arg, value in tensors if arg.out] or [value for _, value in tensors]
        return all(0 in value.shape for value in written)


def choose(variants, group, call):
    """The position of the variant that serves `call`, or None."""
    fitting = [i for i, v in enumerate(variants) if v.group == group and v.accepts(call)]
    # `max` keeps the first of equals, which is manifest order.
    return max(fitting, key=lambda i: variants[i].specificity(), default=None)
