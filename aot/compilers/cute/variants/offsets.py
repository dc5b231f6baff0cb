"""Find the 32-bit offsets in a traced kernel, and the size limits that prevent their overflow.

The DSL multiplies a coordinate by a stride in 64 bits only if one of the two is an Int64, and a
stride that is known at compile time is not. Many kernels widen their coordinates themselves, so the
limits come from what the trace really does.
"""

import functools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from aot.compilers.cute import dsl
from aot.compilers.cute.variants.products import LEAF, Products, split_modes
from aot.model import conditions
from aot.model.conditions import Term
from aot.model.spec import INT32_MAX, Signature, Tensor

# One line of MLIR's generic form: `%3 = "name"(%1, %2) <{attributes}> : (types) -> types`.
_OPERATION = re.compile(r'^ *(?:(%\w+)\S* = )?"([\w.]+)"\(([^)]*)\)(.*?) : \((.*)\) -> (.*)$', re.M)
_VALUE = re.compile(r"%\w+")
_CONSTANT = re.compile(r'(?: <\{value = |!cute\.int_tuple<")(\d+)[ "]')
_COORD = re.compile(r'!cute\.coord<"([^"]*)"')
# A shape and its strides, as a type spells them: `(?,4096):(4096,1)`.
_LAYOUT = re.compile(r'!cute\.(?:layout<|memref<[^"]*\b(?:gmem|generic)\b[^"]*)"([^":]*):([^"]*)"')
_GLOBAL_POINTER = re.compile(r"!cute\.ptr<[^<>]*\b(?:gmem|generic)\b")
_PRODUCTS = ("arith.muli", "cute.tuple_mul")
_CONVERSIONS = ("cute.get_scalars", "cute.get_leaves", "cute.to_int_tuple", "cute.make_int_tuple")


class _Operation(NamedTuple):
    result: str
    name: str
    operands: str
    attributes: str
    operand_types: str
    result_types: str


def find_limits(
    signature: Signature, fakes: Sequence[Any], is_long: bool = False, narrow: Collection[str] = ()
) -> list[Term]:
    """Conditions on a call's sizes, for the module that has just been traced with `fakes`.

    `is_long` is `offsets: int64`, which vouches for the offsets that a kernel adds to a pointer.
    `narrow` names the tensors whose strides the code cuts to 32 bits.
    """
    pairs = [
        (a, fake) for a, fake in zip(signature.args, fakes, strict=False) if isinstance(a, Tensor)
    ]
    limits = [
        one
        for arg, _ in pairs
        if (arg.pointer and not is_long) or arg.name in narrow
        for one in _pointer_limits(arg)
    ]
    tensors = [(t, fake) for t, fake in pairs if (t.shape[1:] or t.strides) and not t.pointer]
    text = dsl.traced_ir()
    trace, products = _Trace(text), Products(text, signature, fakes)
    for tensor, fake in tensors:
        if trace.counts_elements:
            limits.append(_at_most(tensor.shape, INT32_MAX))
        if tensor.order is None:
            # A dynamic stride has 64 bits, so only the fixed ones can overflow.
            fixed = [
                axis
                for axis, (rule, _) in enumerate(tensor.stride_rules)
                if isinstance(rule, int)
                and (
                    (isinstance(fake.stride[axis], int) and trace.indexes_layout)
                    or any(rule > 1 and factor % rule == 0 for factor in trace.factors)
                )
            ]
            if any(tensor.stride_rules[axis][0] not in (0, 1) for axis in fixed):
                limits.append(_spans_at_most(tensor, fixed))
            continue
        inside_out = sorted(range(len(tensor.shape)), key=tensor.order.__getitem__)
        sizes = [tensor.shape[axis] for axis in inside_out]
        # Only the innermost dynamic dimension has a stride that is known at compile time.
        at = next((at for at, size in enumerate(sizes) if isinstance(size, str)), len(sizes) - 1)
        stride = math.prod(size for size in sizes[:at] if isinstance(size, int))
        is_static = isinstance(fake.stride[inside_out[at]], int) and isinstance(sizes[at], str)
        by_hand = any(factor % stride == 0 for factor in trace.factors)
        if stride > 1 and (by_hand or (is_static and trace.indexes_layout)):
            limits.append(_at_most(sizes[at::-1], INT32_MAX + 1))
    limits += [*products.limits, *(products.spans if trace.indexes_layout else ())]
    return [limit for limit in dict.fromkeys(limits) if limit is not None]


def _pointer_limits(tensor: Tensor) -> "list[Term | None]":
    """The kernel makes its own layout for a pointer, so the trace cannot be tied to its tensor."""
    if tensor.order is not None:
        is_vector = len(tensor.shape) == 1 and isinstance(tensor.shape[0], str)
        return [] if is_vector else [_at_most(tensor.shape, INT32_MAX)]
    signs: list[Term | None] = [(">=", rule, 0) for rule in tensor.strides if isinstance(rule, str)]
    return [*signs, _spans_at_most(tensor, range(len(tensor.shape)))]


def _spans_at_most(tensor: Tensor, axes: Iterable[int]) -> "Term | None":
    """Return the condition that the last element along `axes` has an offset that fits 32 bits."""
    steps: list[Term] = [
        ("*", ("-", tensor.shape[axis], 1), tensor.stride_rules[axis][0]) for axis in axes
    ]
    offset = functools.reduce(lambda left, right: ("+", left, right), steps)
    limit = conditions.substitute(("<=", offset, INT32_MAX), {})
    return None if limit == 1 else limit


def _at_most(sizes: Sequence[int | str], most: int) -> "Term | None":
    """Return the condition that the product of `sizes` is at most `most`; None if it always is."""
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    factors: list[Term] = [size for size in sizes if isinstance(size, str)]
    if not factors and fixed <= most:
        return None
    factors += [fixed] * (fixed > 1)
    return "<=", functools.reduce(lambda left, right: ("*", left, right), factors), most


class _Trace:
    """What the module that is being traced computes in 32 bits.

    It reads the module's text, because the DSL emits operations whenever Python touches a value.
    """

    def __init__(self, text: str) -> None:
        self.indexes_layout = False  # an offset along a dynamic dimension with a narrow stride
        self.counts_elements = False  # a whole tensor's size, or a multiple of a dynamic size
        self.factors: set[int] = set()  # constants that it multiplies into a pointer's offset
        operations = [_Operation(*parts) for parts in _OPERATION.findall(text)]
        if not operations:
            raise RuntimeError("cute-aot cannot read this DSL's IR. Use a supported version.")
        self._by_result = {op.result: op for op in operations}
        self._seen: set[str] = set()
        for op in operations:
            self._note(op)

    def _note(self, op: _Operation) -> None:
        if op.name == "cute.add_offset":
            if _GLOBAL_POINTER.match(op.operand_types):
                self._note_products(_VALUE.findall(op.operands)[1])
        elif op.name == "cute.size":
            whole = "array<i32:" not in op.attributes and op.operand_types.startswith("!cute.mem")
            layout = _LAYOUT.match(op.operand_types) if whole else None
            if layout and "," in layout[1] and _is_narrow(op.result_types):
                self.counts_elements = True
        else:
            # A copy loops over its tensors by itself.
            coordinates = ["?"] if op.name == "cute.copy" else _COORD.findall(op.operand_types)
            layouts = _LAYOUT.findall(op.operand_types) if coordinates else ()
            self.indexes_layout |= any(_overflows(c, *one) for c in coordinates for one in layouts)

    def _note_products(self, offset: str) -> None:
        """Look at each 32-bit product that goes into a pointer's offset."""
        pending = [offset]
        while pending:
            op = self._by_result.get(pending.pop())
            if op is None or op.result in self._seen or "load" in op.name:
                continue
            self._seen.add(op.result)
            operands = _VALUE.findall(op.operands)
            pending += operands
            if op.name in _PRODUCTS and (op.result_types == "i32" or _is_narrow(op.result_types)):
                sources = [self._source(operand) for operand in operands]
                texts = (one.attributes + one.result_types for one in sources if one)
                constants = [int(match[1]) for text in texts if (match := _CONSTANT.match(text))]
                self.factors.update(filter(None, constants))
                is_size = any(one and one.name == "cute.get_shape" for one in sources)
                self.counts_elements |= is_size and not constants

    def _source(self, value: str) -> _Operation | None:
        """The operation that made a value, before any changes of type."""
        op = self._by_result.get(value)
        while op and op.name in _CONVERSIONS and (operands := _VALUE.findall(op.operands)):
            op = self._by_result.get(operands[0])
        return op


def _is_narrow(text: str) -> bool:
    return "?" in text and "i64" not in text


def _overflows(coordinate: str, shape: str, stride: str) -> bool:
    """Whether a 32-bit coordinate runs along a dynamic dimension whose stride has 32 bits too."""
    parts = [split_modes(text) for text in (coordinate, shape, stride)]
    if parts[0] and len(parts[0]) == len(parts[1]):
        return any(map(_overflows, *parts))
    # A stride such as `1@0` gives a coordinate, and not an offset.
    return any(map(_is_narrow, LEAF.findall(coordinate))) and any(
        "?" in size and step not in ("0", "1") and "i64" not in step and "@" not in step
        for size, step in zip(LEAF.findall(shape), LEAF.findall(stride), strict=False)
    )
