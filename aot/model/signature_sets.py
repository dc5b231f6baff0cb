"""Treat signatures as sets of calls: widen one to accept a missed call, and compare two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from aot.model import conditions, strides
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES
from aot.model.kernel import Kernel
from aot.model.labels import Label
from aot.model.matching import mismatches
from aot.model.spec import ANY, Absent, Scalar, Signature, Tensor


@dataclass(frozen=True)
class Diagnosis:
    """How a call differs from a variant."""

    fields: list[str]
    wanted: dict[str, Label]  # the value that would fit, for each field that a manifest can set
    failed: list[Term]  # the conditions of `require` that the call fails
    mistake: bool  # the caller is at fault, and no addition to the manifest would serve it
    # A signature that accepts every call that differs in just this way, if there is one.
    superset: Signature | None = None


def diagnose(kernel: Kernel, signature: Signature, call: Sequence[Any]) -> Diagnosis:
    if len(call) != len(signature.call):
        return Diagnosis(["args"], {}, [], mistake=True)
    found = mismatches(signature, call)
    wanted: dict[str, Label] = {m.field: m.wanted for m in found if m.wanted is not None}
    fields = list(dict.fromkeys(item.field for item in found))
    failed = [item.term for item in found if item.field == "require"]
    # Another rank, a wider dimension or a wider scalar is no mistake: a kernel could take those.
    widest = replace(Signature.of([*map(_widest, signature.call, call)]), wide=True)
    unfit = {item.field for item in mismatches(widest, call) if not item.field.endswith(".shape")}
    fitting = signature.with_fields(wanted)
    if unfit - wanted.keys() or _sizes_disagree(kernel, fitting):
        # A mistake's values could be anything, and each would make a pattern of its own.
        return Diagnosis(fields, {}, failed, mistake=True)
    superset = None
    if set(fields) <= {*wanted, "require"} and all(conditions.divisibility([t]) for t in failed):
        superset = replace(fitting, require=tuple(t for t in signature.require if t not in failed))
    return Diagnosis(fields, wanted, failed, False, superset)


def _widest(arg: Tensor | Scalar | Absent, value: object) -> Tensor | Scalar | Absent:
    if isinstance(arg, Absent):
        return arg
    if isinstance(arg, Tensor):
        is_custom = arg.strides or not isinstance(arg.stride_multiple, int)
        return arg.with_strides([ANY] * len(arg.shape), 1) if is_custom else arg
    if isinstance(value, int):
        return Scalar(arg.name, "int64" if value < 0 else "uint64")
    return Scalar(arg.name, "float64")


def _sizes_disagree(kernel: Kernel, signature: Signature) -> bool:
    """Whether tensors differ in a size that one axis gives to all of them."""
    sizes = (item for item in signature.fields.items() if ".shape[" in item[0])
    pairs = {(kernel.origins[name], size) for name, size in sizes if name in kernel.origins}
    return len(pairs) > len(dict(pairs))


def holds(outer: Signature, inner: Signature) -> bool:
    """Whether `outer` accepts every call that `inner` does. False if that cannot be proved."""
    if len(outer.args) != len(inner.args) or (inner.wide and inner.dimensions and not outer.wide):
        return False
    if list(map(type, outer.call)) != list(map(type, inner.call)):
        return False
    sizes: dict[str, int | str] = {}
    pairs = list(zip(outer.args, inner.args, strict=True))
    if not (
        all(_holds_arg(a, b, sizes) for a, b in pairs) and strides.implies(inner, outer, sizes)
    ):
        return False
    if any(a.name in outer.tied and b.name not in inner.tied for a, b in pairs):
        return False
    if not outer.wide and any(isinstance(n, int) and n >= 2**31 for n in sizes.values()):
        return False
    promised = conditions.divisibility(inner.require)
    sizes |= {a.name: b.name for a, b in pairs if a.name in outer.tied}
    # The names of strides mean the same in both only if their tensors have the same rules.
    if [t.strides for t in outer.tensors] != [t.strides for t in inner.tensors]:
        sizes |= {name: f"stride {name}" for name in outer.stride_names}

    def follows(term: Term) -> bool:
        if not conditions.names(term):
            return bool(conditions.evaluate(term, {}))
        needed = conditions.divisibility([term])
        divides = all(promised.get(name, 1) % step == 0 for name, step in needed.items())
        return term in inner.all_conditions or (bool(needed) and divides)

    return all(follows(conditions.substitute(term, sizes)) for term in outer.all_conditions)


def _holds_arg(outer: Tensor | Scalar, inner: Tensor | Scalar, sizes: dict[str, int | str]) -> bool:
    if isinstance(outer, Scalar) and isinstance(inner, Scalar):
        wide, narrow = DTYPES[outer.dtype], DTYPES[inner.dtype]
        if not (wide.is_integer and narrow.is_integer):
            return wide.is_integer == narrow.is_integer
        return wide.bounds[0] <= narrow.bounds[0] and narrow.bounds[1] <= wide.bounds[1]
    if isinstance(outer, Scalar) or isinstance(inner, Scalar):
        return False
    return (
        (outer.dtype, len(outer.shape)) == (inner.dtype, len(inner.shape))
        and outer.align <= inner.align
        and (outer.order in (None, inner.order) or (outer.order == (0,) and _is_contiguous(inner)))
        and all(
            size == (own if isinstance(own, int) else sizes.setdefault(own, size))
            for own, size in zip(outer.shape, inner.shape, strict=True)
        )
    )


def _is_contiguous(vector: Tensor) -> bool:
    return vector.stride_rules == [(1, 1)]
