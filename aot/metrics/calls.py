"""Recorded calls, and the patterns that group them. Neither holds a tensor's contents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from aot.base.digests import digest_json, is_digest
from aot.model import conditions
from aot.model.arch import TARGETS
from aot.model.dtypes import DTYPES
from aot.model.labels import Label, spell
from aot.model.matching import MAX_ALIGN, TensorInfo
from aot.model.spec import OVERLAPS, Absent, Signature

T = TypeVar("T")

# A tensor's `address` is its alignment. An integer is the far end of its range, unless a condition
# names it. Any real number is 0.0, and None stands for itself and for whatever else was passed.
Argument: TypeAlias = TensorInfo | int | float | None
Call: TypeAlias = tuple[Argument, ...]

_NAME = re.compile(r"[^\W\d][\w.\[\]]*")
_INTEGER_BITS = (1, 7, 8, 15, 16, 31, 32, 63, 64)


@dataclass(frozen=True)
class Pattern:
    """Calls that one variant served, or that missed for one reason."""

    release: str
    kernel: str
    chip: int | None  # 0 is the host; None if there was no call, or its tensors had no one device
    asked: dict[str, Label]  # the labels given to `get`
    arch: str | None = None  # of the library that served them; None for misses
    variant: dict[str, Label] | None = None  # the labels of the serving or the nearest variant
    # Accepts every call of the pattern, including those not recorded. It is stored as "envelope".
    superset: Signature | None = None
    fields: list[str] = field(default_factory=list)  # what differed, for misses
    mistake: bool = False  # the caller is at fault, so no manifest change would serve them
    wanted: dict[str, Label] = field(default_factory=dict)  # by field, a value that would fit

    @property
    def is_miss(self) -> bool:
        return self.arch is None

    @property
    def key(self) -> str:
        return digest_json(self.to_json())[:24]

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(self).items() if name != "superset"},
            "asked": list(self.asked.items()),
            "wanted": list(self.wanted.items()),
            "variant": None if self.variant is None else list(self.variant.items()),
            "envelope": self.superset and self.superset.to_json(),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Pattern":
        chip, arch, variant, superset = (data[k] for k in ("chip", "arch", "variant", "envelope"))
        if not is_digest(data["release"]) or arch not in (None, *TARGETS):
            raise ValueError("no release or architecture")
        if arch is not None and None in (chip, variant, superset):
            raise ValueError("a launch has a chip and a variant")
        return cls(
            data["release"],
            text(data["kernel"]),
            None if chip is None else natural(chip),
            _labels(data["asked"]),
            arch,
            None if variant is None else _labels(variant),
            None if superset is None else _signature(superset),
            [text(name) for name in typed(data["fields"], list)],
            typed(data["mistake"], bool),
            _labels(data["wanted"]),
        )


def typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def text(value: object) -> str:
    # JSON can hold half of a surrogate pair, which no page or terminal can show.
    return typed(value, str).encode(errors="replace").decode()


def natural(value: object) -> int:
    if not 0 <= (number := typed(value, int)) < 2**63:
        raise ValueError("out of range")
    return number


def _labels(pairs: Any) -> dict[str, Label]:
    labels = {text(axis): label for axis, label in typed(pairs, list)}
    if not all(label is None or isinstance(label, str | int | float) for label in labels.values()):
        raise TypeError("a label is a scalar")
    return {axis: text(v) if isinstance(v, str) else v for axis, v in labels.items()}


def _signature(data: Any) -> Signature:
    signature = Signature.from_json(data)
    valid = all(_NAME.fullmatch(arg.name) for arg in signature.declared)
    valid &= all(isinstance(arg, Absent) or arg.dtype in DTYPES for arg in signature.declared)
    for tensor in signature.tensors:
        rising = list(range(len(tensor.shape)))
        valid &= bool(rising) and natural(tensor.align) > 0
        valid &= all(
            n.isidentifier() if isinstance(n, str) else natural(n) > 0 for n in tensor.shape
        )
        valid &= tensor.order is None or sorted(map(natural, tensor.order)) == rising
        valid &= tensor.overlap in OVERLAPS and len([*map(int, tensor.loops)]) in (0, len(rising))
        valid &= len(tensor.stride_rules) == (tensor.order is None) * len(rising)
        valid &= all(
            natural(multiple) > 0
            and (rule.isidentifier() if isinstance(rule, str) else natural(rule) >= 0)
            for rule, multiple in tensor.stride_rules
        )
        valid &= tensor.order is None or not (tensor.strides or tensor.multiples)
    names = signature.variables + signature.stride_names
    if not (valid and all(_is_term(term, names) for term in signature.all_conditions)):
        raise ValueError("no manifest gives this signature")
    return signature


def _is_term(term: conditions.Term, names: list[str]) -> bool:
    if not isinstance(term, tuple):
        return isinstance(term, int) or term in names
    known = term[0] in (*conditions.OPERATORS, "and", "or")
    return known and len(term) == 3 and _is_term(term[1], names) and _is_term(term[2], names)


def stand_in(value: object) -> Argument:
    """Reduce an argument to the properties that can decide which variant serves it."""
    if isinstance(value, TensorInfo):
        address = value.address | MAX_ALIGN
        return TensorInfo(value.dtype, value.shape, value.strides, address & -address)
    if isinstance(value, bool):
        return True
    if isinstance(value, int):
        length = (~value if value < 0 else value).bit_length()
        bits = next((bits for bits in _INTEGER_BITS if length <= bits), 65)
        return -(1 << bits) if value < 0 else (1 << bits) - 1
    return 0.0 if isinstance(value, float) else None


def stand_ins(args: Sequence[object], signature: Signature | None) -> Call:
    """Reduce a call as `stand_in` does, but keep the integers that `signature` names."""
    call = signature.call if signature else ()
    tied = {at for at, arg in enumerate(call) if signature and arg.name in signature.tied}
    return tuple(
        value if at in tied and isinstance(value, int) and abs(value) <= 2**63 else stand_in(value)
        for at, value in enumerate(args)
    )


def call_to_json(call: Call) -> list[Any]:
    return [
        [a.dtype, a.shape, a.strides, a.address] if isinstance(a, TensorInfo) else a for a in call
    ]


def call_from_json(data: Any) -> Call:
    def argument(item: Any) -> Argument:
        if item is None or isinstance(item, int | float):
            return item
        dtype, shape, strides, align = typed(item, list)
        if len(typed(shape, list)) != len(typed(strides, list)) or not natural(align):
            raise ValueError("no tensor")
        steps = tuple(typed(stride, int) for stride in strides)
        return TensorInfo(text(dtype), tuple(map(natural, shape)), steps, align)

    return tuple(map(argument, typed(data, list)))


def spell_call(call: Call) -> str:
    def argument(arg: Argument) -> str:
        if not isinstance(arg, TensorInfo):
            return "other" if arg is None else type(arg).__name__
        row = range(len(arg.shape))[::-1]
        strides = f" strides {spell(arg.strides)}" * (not arg.has_order(row))
        return f"{arg.dtype}{spell(arg.shape)}{strides}" + f" align {arg.address}" * (
            arg.address < 16
        )

    return f"({', '.join(map(argument, call))})"
