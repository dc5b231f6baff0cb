"""The Python model of variant matching, which follows the rules of `dispatch.c`.

It says why a variant refuses a call, which variant is nearest, and how to build one that fits.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from aot.model import conditions, overlap, strides
from aot.model.conditions import Term
from aot.model.description import LibraryVariant
from aot.model.dtypes import DTYPES
from aot.model.kernel import Kernel
from aot.model.labels import Label, find_label, spell, spell_point
from aot.model.spec import INT32_MAX, Absent, Scalar, Signature, Tensor, layout_name, named_layouts

MAX_ALIGN = 256
INT64_OFFSETS = "add `offsets: int64`{}, and use Int64 for offsets that the kernel computes itself"


@dataclass(frozen=True)
class TensorInfo:
    """A tensor of a call, without its data."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int  # in a recorded call, only its alignment, which is at most MAX_ALIGN

    def has_order(self, order: Sequence[int] | None) -> bool:
        if order is None:
            return self.shape[-1] == 1 or self.strides[-1] == 1
        return all(
            size == 1 or stride == dense
            for size, stride, dense in zip(self.shape, self.strides, self.dense(order), strict=True)
        )

    def has_strides(self, tensor: Tensor) -> bool:
        """Whether it has the layout or the strides of `tensor`, leaving named strides aside."""
        if tensor.order is not None:
            return self.has_order(tensor.order)
        return not list(strides.broken_rules(tensor, self.shape, self.strides))

    def find_layout(self) -> str | None:
        """The strictest layout that accepts these strides, if any does."""
        rank = len(self.shape)
        inside_out = sorted(range(rank), key=self.strides.__getitem__)
        row, column, strided = named_layouts(rank).values()
        orders = row, column, tuple(map(inside_out.index, range(rank))), strided
        return next((layout_name(order, rank) for order in orders if self.has_order(order)), None)

    def dense(self, order: Sequence[int]) -> tuple[int, ...]:
        ranked = list(zip(order, self.shape, strict=True))
        return tuple(math.prod(size for inner, size in ranked if inner < rank) for rank in order)


class Mismatch(NamedTuple):
    field: str
    text: str
    wanted: Label = None  # the value for `field` in a variant that would accept it
    term: Term = 1  # the condition that failed, if `field` is "require" or "offsets"


def mismatches(signature: Signature, args: Sequence[Any]) -> list[Mismatch]:
    """Every reason why a variant refuses `args`, whose tensors are `TensorInfo`."""
    if len(args) != len(signature.call):
        names = ", ".join(arg.name for arg in signature.call)
        text = f"the call has {len(args)} arguments, and this variant takes {len(signature.call)}"
        return [Mismatch("", f"{text}: {names}")]
    sizes: dict[str, tuple[int, str]] = {}
    found: list[Mismatch] = []
    known: dict[str, int] = {}
    for arg, value in zip(signature.call, args, strict=True):
        if isinstance(arg, Absent):
            found += [] if value is None else [_differs(arg.name, _kind(value), None)]
        elif isinstance(arg, Scalar):
            faults = list(_scalar(arg, value, arg.name in signature.tied))
            known |= {arg.name: int(value)} if arg.name in signature.tied and not faults else {}
            found += faults
        elif isinstance(value, TensorInfo):
            found += _tensor(arg, value, sizes, signature.wide)
        else:
            found.append(_differs(arg.name, _kind(value), "a tensor"))
    known |= {name: size for name, (size, _) in sizes.items()}
    if any(tensor.strides for tensor in signature.tensors):
        found += _named_strides(signature, args, known)
    for one in signature.derived:
        if known.keys() >= {*conditions.names(one.value)} and not conditions.evaluate(
            one.fits, known
        ):
            value = conditions.evaluate(one.value, known)
            result = "undefined" if value is None else value
            given = f"{conditions.render(one.value)}, which is {result}"
            found.append(_differs(one.name, given, f"it to fit {one.dtype}"))
    for field, terms, claim in (
        ("require", signature.require, "requires"),
        ("offsets", signature.limits, "computes offsets in 32 bits, so it needs"),
    ):
        for term in terms:
            used = conditions.names(term)
            if all(name in known for name in used) and not conditions.evaluate(term, known):
                values = ", ".join(f"{name} is {known[name]}" for name in used)
                text = f"this variant {claim} {conditions.render(term)}, and {values}"
                found.append(Mismatch(field, text, term=term))
    return found or list(_overlaps(signature, args))


def bind_sizes(args: Sequence[Tensor | Scalar | Absent], call: Sequence[Any]) -> dict[str, Any]:
    """The size of each named dimension, from its first use, and the value of each other integer.

    The ranks must match.
    """
    sizes: dict[str, Any] = {}
    pairs = list(zip(args, call, strict=True))
    for arg, given in pairs:
        for name, size in (
            zip(arg.shape, given.shape, strict=True) if isinstance(arg, Tensor) else ()
        ):
            if isinstance(name, str):
                sizes.setdefault(name, size)
    return {arg.name: given for arg, given in pairs if isinstance(given, int)} | sizes


def _named_strides(
    signature: Signature, args: Sequence[Any], known: dict[str, int]
) -> Iterator[Mismatch]:
    """Check that strides with one name are equal, and add their values to `known`."""
    pairs = zip(signature.call, args, strict=True)
    given = [(arg, one) for arg, one in pairs if isinstance(arg, Tensor)]
    if not all(isinstance(one, TensorInfo) and len(one.shape) == len(t.shape) for t, one in given):
        return
    tensors = ((arg, one.shape, one.strides) for arg, one in given)
    for name, uses in strides.named_uses(tensors).items():
        value = known.setdefault(name, uses[0].stride)
        other = next((use for use in uses if use.stride != value), None)
        if other and any(use.size != 1 for use in uses):
            field = f"{other.tensor}.strides[{other.axis}]"
            yield _differs(field, other.stride, f"{name}, which is {value} elsewhere")
    known |= {name: 0 for name in signature.stride_names if name not in known}


def type_matches(tensors: Sequence[Tensor], call: Sequence[TensorInfo]) -> Iterator[bool]:
    """Whether each dtype, and then each fixed size, matches. The ranks must match.

    It is lazy, because comparing a tracer's symbolic size adds a guard to the traced program.
    """
    pairs = list(zip(tensors, call, strict=True))
    yield from (tensor.dtype == given.dtype for tensor, given in pairs)
    for tensor, given in pairs:
        sizes = zip(tensor.shape, given.shape, strict=True)
        yield from (bool(size == seen) for size, seen in sizes if isinstance(size, int))


def _overlaps(signature: Signature, args: Sequence[Any]) -> Iterator[Mismatch]:
    guarded = [
        (arg, given)
        for arg, given in zip(signature.call, args, strict=True)
        if isinstance(arg, Tensor) and arg.overlap != "any" and 0 not in given.shape
    ]
    for out, written in (pair for pair in guarded if pair[0].out):
        if overlap.overlaps_itself(written):
            text = f"the output {out.name} has strides {spell(written.strides)}"
            yield Mismatch("overlap", f"{text}, so it may overlap itself. Pass a dense tensor")
        for arg, given in guarded if written.address > MAX_ALIGN else ():
            may_share = out.overlap == "in_place" and not arg.out
            if arg is out or (
                may_share and _access_pattern(out, written) == _access_pattern(arg, given)
            ):
                continue
            if overlap.share_a_byte(written, given):
                how = ", and not element for element" * may_share
                text = f"the output {out.name} shares memory with {arg.name}{how}"
                yield Mismatch("overlap", f"{text}. Pass a copy of {arg.name}")


def _access_pattern(arg: Tensor, given: TensorInfo) -> object:
    """Equal for two tensors whose elements the kernel visits at the same addresses."""
    moves = zip(arg.loops or range(len(arg.shape)), given.shape, given.strides, strict=True)
    return given.address, DTYPES[arg.dtype].size, {move for move in moves if move[1] != 1}


def _differs(field: str, given: object, needed: object, wanted: Label = None) -> Mismatch:
    return Mismatch(field, f"{field} is {given}, and this variant needs {needed}", wanted)


def _kind(value: Any) -> str:
    if isinstance(value, int | float) or value is None:
        return repr(value)
    return "a tensor" if isinstance(value, TensorInfo) else f"a {type(value).__name__}"


def _scalar(arg: Scalar, value: Any, is_tied: bool) -> Iterator[Mismatch]:
    dtype = DTYPES[arg.dtype]
    if dtype.is_integer:
        least, greatest = dtype.bounds
        greatest = min(greatest, conditions.INT64_MAX) if is_tied else greatest
        if not isinstance(value, int) or not least <= value <= greatest:
            yield _differs(arg.name, _kind(value), f"{arg.dtype}, from {least} to {greatest}")
    elif not (isinstance(value, float) or (type(value) is int and -(2**63) <= value < 2**64)):
        yield _differs(arg.name, _kind(value), f"a number, for {arg.dtype}")


def _tensor(
    arg: Tensor, given: TensorInfo, sizes: dict[str, tuple[int, str]], wide: bool
) -> Iterator[Mismatch]:
    if given.dtype != arg.dtype:
        buildable = given.dtype if given.dtype in DTYPES else None
        yield _differs(f"{arg.name}.dtype", given.dtype, arg.dtype, buildable)
    if len(given.shape) != len(arg.shape):
        needed = f"rank {len(arg.shape)}: {spell(arg.shape)}"
        yield _differs(f"{arg.name}.shape", spell(given.shape), needed)
        return
    for axis, (size, actual) in enumerate(zip(arg.shape, given.shape, strict=True)):
        field = f"{arg.name}.shape[{axis}]"
        if isinstance(size, int):
            if actual != size:
                yield _differs(field, actual, size, actual or None)
        elif sizes.setdefault(size, (actual, field))[0] != actual:
            yield _differs(field, actual, f"{sizes[size][0]}, as {sizes[size][1]} is {size} too")
        elif actual > INT32_MAX and not wide:
            yield _differs(field, actual, f"at most {INT32_MAX}")
    if 0 in given.shape:
        return
    if not given.has_strides(arg):
        yield from _wrong_strides(arg, given)
    if given.address % arg.align:
        align = given.address & -given.address
        text = f"{arg.name} is aligned to {align} bytes, and this variant needs align {arg.align}"
        yield Mismatch(f"{arg.name}.align", text, align)


def _wrong_strides(arg: Tensor, given: TensorInfo) -> Iterator[Mismatch]:
    text = f"{arg.name}.strides is {spell(given.strides)}, and this variant needs"
    broken = list(strides.broken_rules(arg, given.shape, given.strides))
    if arg.strides and any(isinstance(arg.strides[axis], int) for axis in broken):
        yield Mismatch(f"{arg.name}.strides", f"{text} {spell(arg.strides)}")
    elif not arg.strides and not given.has_order(arg.order):
        needed = "a last stride of 1" if arg.order is None else spell(given.dense(arg.order))
        text = f"{text} {needed} (layout {arg.layout})"
        yield Mismatch(f"{arg.name}.layout", text, given.find_layout())
    else:
        multiple, moving = arg.stride_multiple, [given.strides[axis] for axis in broken]
        wanted = math.gcd(multiple, *moving) if isinstance(multiple, int) else None
        text = f"{text} stride {broken[0]} to be a multiple of {arg.multiples[broken[0]]}"
        yield Mismatch(f"{arg.name}.stride_multiple", text, wanted)


def find_nearest(
    kernel: Kernel, members: Sequence[LibraryVariant], args: Sequence[Any]
) -> LibraryVariant:
    def distance(member: LibraryVariant) -> tuple[float, ...]:
        found = mismatches(member.signature, args)
        # One axis that is wrong for three tensors is one difference.
        causes = {kernel.origins.get(item.field, item.field) for item in found}
        gap = 0.0
        for item in found:
            label = member.labels.get(kernel.origins.get(item.field, ""))
            if isinstance(item.wanted, int) and isinstance(label, int):
                gap += abs(item.wanted - label)
        # The caller chose which optional tensors to pass, so that is the last thing to question.
        pairs = zip(member.signature.call, args, strict=False)
        presence = sum(isinstance(arg, Absent) != (value is None) for arg, value in pairs)
        # A variant that takes the tensors is nearer than one that takes the rest of the call.
        return presence, len(causes), len(found), gap, sum("." in item.field for item in found)

    return min(members, key=distance)


def describe_miss(kernel: Kernel, nearest: LibraryVariant, args: Sequence[Any]) -> list[str]:
    """Lines that name the nearest variant, what differs, and how to build a fitting one."""
    found = mismatches(nearest.signature, args)
    lines = [f"  nearest: {spell_point(nearest.labels) or 'the only variant'}"]
    lines += [f"    {item.text}" for item in found]
    if not found:
        lines.append(
            "    its library is from an older cute-aot, which refused this. Build it again"
        )
    elif all(item.field == "offsets" for item in found):
        lines.append(f"  to build it, {INT64_OFFSETS.format(f' to {kernel.manifest}')}")
    elif fix := suggest_fix(kernel, nearest.labels, found):
        lines.append(f"  to build it, {fix} in {kernel.manifest}")
    return lines


def suggest_fix(kernel: Kernel, labels: Mapping[str, Label], found: list[Mismatch]) -> str | None:
    """A change to the manifest that removes the mismatches, if the release's index shows one."""
    if all(item.field == "offsets" for item in found):
        return INT64_OFFSETS.format("")
    wanted: dict[str, Label] = {}
    for item in found:
        axis = kernel.origins.get(item.field)
        if (
            axis is None
            or item.wanted is None
            or wanted.setdefault(axis, item.wanted) != item.wanted
        ):
            return None
    # A field of the same axis that matched shows that the tensors disagree with each other.
    differing = {item.field for item in found}
    for field, axis in kernel.origins.items():
        is_bound = field.endswith((".align", ".layout", ".stride_multiple"))
        if axis in wanted and field not in differing and not is_bound:
            return None
    steps = [
        f"add {spell(value)} to matrix.{axis}"
        for axis, value in wanted.items()
        if find_label(kernel.axes[axis], value) is None
    ]
    return " and ".join(steps) or f"stop excluding {spell_point({**labels, **wanted})}"
