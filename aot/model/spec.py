"""Define a variant's signature: its arguments, and the conditions on them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from aot.model import conditions
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES
from aot.model.labels import Label, parse_label, spell

INT32_MAX = 2**31 - 1
# dispatch.c keeps its scratch space on the stack, sized by these.
MAX_ARGS, MAX_RANK, MAX_NAMES = 64, 8, 64
ANY = "_"  # a dynamic stride with no name
OVERLAPS = ("any", "in_place", "none")


def json_fields(record: Any, *optional: str) -> dict[str, Any]:
    """Return a dataclass's fields, less the `optional` ones that are empty or at their default.

    A field that is added as optional leaves the digests of stored records as they were.
    """
    found = {name: getattr(record, name) for name in record.__dataclass_fields__}
    for name in optional:
        if not found[name] or found[name] == getattr(type(record), name, None):
            del found[name]
    return found


def named_layouts(rank: int) -> dict[str, tuple[int, ...] | None]:
    """The `Tensor.order` of each layout that has a name."""
    rising = tuple(range(rank))
    return {"row": rising[::-1], "column": rising, "strided": None}


def layout_name(order: tuple[int, ...] | None, rank: int) -> str:
    """A layout as a manifest writes it: a name, or a list of stride ranks."""
    names = (name for name, own in named_layouts(rank).items() if own == order)
    return next(names, str(list(order or ())))


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}"

    def to_json(self) -> dict[str, Any]:
        return json_fields(self)


@dataclass(frozen=True)
class Absent:
    """An optional argument that this variant lacks. The caller passes None, as the kernel gets."""

    name: str
    position: int  # in `Signature.declared`
    dimensions: tuple[str, ...] = ()  # the names that it would have

    def __str__(self) -> str:
        return f"{self.name}: None"


@dataclass(frozen=True)
class Derived:
    """An integer that the dispatcher computes, and the caller does not pass."""

    name: str
    position: int  # in `Signature.declared`
    dtype: str
    value: Term

    @property
    def fits(self) -> Term:
        """The condition that its dtype holds its value."""
        least, greatest = DTYPES[self.dtype].bounds
        greatest = min(greatest, conditions.INT64_MAX)
        return "and", (">=", self.value, least), ("<=", self.value, greatest)


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    # Each dimension's stride rank, 0 innermost, if dense. If None, see `stride_rules`.
    order: tuple[int, ...] | None
    align: int
    out: bool
    # How it may share memory with an output: one of OVERLAPS.
    overlap: str = "any"
    # The kernel's loop that runs along each dimension, if that is not the dimension's own number.
    loops: tuple[int, ...] = ()
    # Each stride as a number, a name or ANY. It is empty if dense, and for plain `strided`.
    strides: tuple[int | str, ...] = ()
    # What each stride is a multiple of, with 1 for a fixed one. It is empty if all would be 1.
    multiples: tuple[int, ...] = ()
    pointer: bool = False  # the kernel gets only its address

    @cached_property
    def stride_rules(self) -> list[tuple[int | str, int]]:
        """Each stride's number, name or ANY, with its multiple. A dense tensor has none."""
        if self.order is not None:
            return []
        rules = self.strides or (*[ANY] * (len(self.shape) - 1), 1)
        return list(zip(rules, self.multiples or [1] * len(rules), strict=True))

    @property
    def stride_multiple(self) -> int | list[int]:
        """`multiples` as a manifest writes them."""
        dynamic = {multiple for rule, multiple in self.stride_rules if isinstance(rule, str)}
        return list(self.multiples) if len(dynamic) > 1 else min(dynamic, default=1)

    def with_strides(self, strides: Any, multiple: Any) -> "Tensor":
        """With `strides` and `stride_multiple` as a manifest writes them, in normal form."""
        plain = (*[ANY] * (len(self.shape) - 1), 1)
        rules: tuple[Any, ...] = tuple(strides or plain)
        listed = [multiple] * len(rules) if isinstance(multiple, int) else multiple
        multiples = [1 if isinstance(r, int) else m for r, m in zip(rules, listed, strict=True)]
        return replace(
            self,
            order=None,
            strides=() if rules == plain else rules,
            multiples=tuple(multiples) if max(multiples) > 1 else (),
        )

    @property
    def layout(self) -> str:
        return layout_name(self.order, len(self.shape))

    @property
    def fields(self) -> dict[str, Label]:
        """Its dtype, each size, its layout and its alignment, under the names that misses use."""
        sizes = {f"shape[{axis}]": size for axis, size in enumerate(self.shape)}
        parts = {"dtype": self.dtype, **sizes, "layout": self.layout, "align": self.align}
        if self.multiples:
            multiple = self.stride_multiple
            parts["stride_multiple"] = multiple if isinstance(multiple, int) else spell(multiple)
        return {f"{self.name}.{key}": value for key, value in parts.items()}

    def with_fields(self, changed: Mapping[str, Label]) -> "Tensor":
        values: list[Any] = [changed.get(name, value) for name, value in self.fields.items()]
        multiple = parse_label(values.pop()) if self.multiples else 1
        dtype, *shape, layout, align = values
        order = named_layouts(len(shape)).get(layout, tuple(parse_label(layout)))
        new = replace(self, dtype=dtype, shape=tuple(shape), order=order, align=align)
        if order is None:
            return new.with_strides(self.strides, multiple)
        return replace(new, strides=(), multiples=())

    def __str__(self) -> str:
        notes = [self.layout] * (self.layout != "row")
        if self.strides:
            notes = [f"strides {spell(self.strides)}"]
        if self.multiples:
            notes.append(f"by {spell(self.stride_multiple)}")
        notes += ["pointer"] * self.pointer + ["out"] * self.out
        shape = ", ".join(map(str, self.shape))
        return " ".join((f"{self.name}: {self.dtype}[{shape}]", *notes))

    def to_json(self) -> dict[str, Any]:
        return json_fields(self, "overlap", "loops", "strides", "multiples", "pointer")


@dataclass(frozen=True)
class Signature:
    """The calls that a variant accepts.

    The members of groups are listed flat, with names such as `cache.k`. With no `args` at all, it
    stands for the signature that compiling a capture will find.
    """

    args: tuple[Tensor | Scalar, ...]
    require: tuple[Term, ...] = ()
    # Dynamic dimensions are 64-bit integers in the kernel, instead of 32-bit.
    wide: bool = False
    # Conditions that keep 32-bit offsets from overflowing. Only the compile can tell these.
    limits: tuple[Term, ...] = ()
    absent: tuple[Absent, ...] = ()
    derived: tuple[Derived, ...] = ()

    @classmethod
    def of(cls, declared: "list[Tensor | Scalar | Absent | Derived]") -> "Signature":
        """Return the signature with these arguments, whose own `position` is ignored."""
        args = tuple(arg for arg in declared if isinstance(arg, Tensor | Scalar))
        if len(args) == len(declared):
            return cls(args)
        placed = list(enumerate(declared))
        absent = (replace(arg, position=at) for at, arg in placed if isinstance(arg, Absent))
        derived = (replace(arg, position=at) for at, arg in placed if isinstance(arg, Derived))
        return cls(args, absent=tuple(absent), derived=tuple(derived))

    @cached_property
    def declared(self) -> list[Tensor | Scalar | Absent | Derived]:
        """All that the kernel gets, in the manifest's order."""
        found: list[Tensor | Scalar | Absent | Derived] = list(self.args)
        others: list[Absent | Derived] = [*self.absent, *self.derived]
        for arg in sorted(others, key=lambda arg: arg.position):
            found.insert(arg.position, arg)
        return found

    @cached_property
    def call(self) -> list[Tensor | Scalar | Absent]:
        """What the dispatcher takes. The compiled function takes `args`, and then `derived`."""
        return [arg for arg in self.declared if not isinstance(arg, Derived)]

    @cached_property
    def tied(self) -> list[str]:
        """The integer arguments that a condition or a derived value names."""
        if not (self.require or self.derived):
            return []
        terms = (*self.require, *(arg.value for arg in self.derived))
        used = {name for term in terms for name in conditions.names(term)}
        used.difference_update(self.dimensions, self.stride_names)
        return [arg.name for arg in self.args if isinstance(arg, Scalar) and arg.name in used]

    @property
    def variables(self) -> list[str]:
        """The names that a sample gives values to."""
        return self.dimensions + self.tied

    @property
    def stride_names(self) -> list[str]:
        """The names of strides, other than those of dimensions."""
        rules = dict.fromkeys([rule for tensor in self.tensors for rule in tensor.strides])
        return [r for r in rules if isinstance(r, str) and r != ANY and r not in self.dimensions]

    @property
    def all_conditions(self) -> tuple[Term, ...]:
        """All that the sizes, strides and integers of a call must satisfy."""
        return (*self.require, *self.limits, *(arg.fits for arg in self.derived))

    @property
    def has_groups(self) -> bool:
        return not all(arg.name.isidentifier() for arg in (*self.args, *self.absent))

    @property
    def tensors(self) -> list[Tensor]:
        return [arg for arg in self.args if isinstance(arg, Tensor)]

    @property
    def dimensions(self) -> list[str]:
        """The dynamic dimensions' names, in order of first use."""
        sizes = (size for tensor in self.tensors for size in tensor.shape)
        return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))

    @property
    def fields(self) -> dict[str, Label]:
        return {name: value for tensor in self.tensors for name, value in tensor.fields.items()}

    def with_fields(self, changed: Mapping[str, Label]) -> "Signature":
        args = (arg.with_fields(changed) if isinstance(arg, Tensor) else arg for arg in self.args)
        return replace(self, args=tuple(args))

    @cached_property
    def specificity(self) -> tuple[int, ...]:
        """Of two variants that accept a call, the one with the greater value serves it."""
        tensors = self.tensors
        return (
            sum(isinstance(size, int) for tensor in tensors for size in tensor.shape),
            math.prod(tensor.align for tensor in tensors),
            math.prod(conditions.divisibility(self.require).values()),
            math.prod(multiple for tensor in tensors for multiple in tensor.multiples),
        )

    def __str__(self) -> str:
        where = " and ".join(conditions.render(term, 2) for term in self.require)
        return f"({', '.join(map(str, self.call))})" + (f" where {where}" if where else "")

    def to_json(self) -> dict[str, Any]:
        found = json_fields(self, "limits", "absent", "derived")
        found |= {key: list(map(vars, found[key])) for key in ("absent", "derived") if key in found}
        return found | {"args": [arg.to_json() for arg in self.args]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Signature":
        require = tuple(conditions.from_json(term) for term in data["require"])
        args = ((Tensor if "shape" in arg else Scalar)(**_frozen(arg)) for arg in data["args"])
        absent = tuple(Absent(**_frozen(arg)) for arg in data.get("absent", ()))
        derived = tuple(Derived(**_frozen(arg)) for arg in data.get("derived", ()))
        signature = cls(tuple(args), require, data["wide"], absent=absent, derived=derived)
        return signature.limited(data.get("limits"))

    def limited(self, limits: Any) -> "Signature":
        """With what its compile found, as JSON: `limits`, or a whole signature if it had none."""
        if isinstance(limits, dict):
            return Signature.from_json(limits)
        return replace(self, limits=tuple(map(conditions.from_json, limits))) if limits else self


def _frozen(data: Any) -> Any:
    """Return JSON with its lists as tuples."""
    if isinstance(data, dict):
        return {key: _frozen(value) for key, value in data.items()}
    return tuple(map(_frozen, data)) if isinstance(data, list | tuple) else data
