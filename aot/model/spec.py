"""Define a variant: its signature, shared memory, compile-time values and entry."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from aot.model import conditions
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES
from aot.model.labels import Label, parse_label

INT32_MAX = 2**31 - 1
# The value that holds a capture's `pick`. No axis or parameter can have this name.
PICK = "capture.pick"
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
class Tensor:
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    # Each dimension's stride rank, 0 innermost, if dense. None is `strided`.
    order: tuple[int, ...] | None
    align: int
    out: bool
    # How it may share memory with an output: one of OVERLAPS.
    overlap: str = "any"
    # The kernel's loop that runs along each dimension, if that is not the dimension's own number.
    loops: tuple[int, ...] = ()

    @property
    def layout(self) -> str:
        return layout_name(self.order, len(self.shape))

    @property
    def fields(self) -> dict[str, Label]:
        """Its dtype, each size, its layout and its alignment, under the names that misses use."""
        sizes = {f"shape[{axis}]": size for axis, size in enumerate(self.shape)}
        parts = {"dtype": self.dtype, **sizes, "layout": self.layout, "align": self.align}
        return {f"{self.name}.{key}": value for key, value in parts.items()}

    def with_fields(self, changed: Mapping[str, Label]) -> "Tensor":
        values: list[Any] = [changed.get(name, value) for name, value in self.fields.items()]
        dtype, *shape, layout, align = values
        order = named_layouts(len(shape)).get(layout, tuple(parse_label(layout)))
        return replace(self, dtype=dtype, shape=tuple(shape), order=order, align=align)

    def __str__(self) -> str:
        notes = [self.layout] * (self.layout != "row") + ["out"] * self.out
        shape = ", ".join(map(str, self.shape))
        return " ".join((f"{self.name}: {self.dtype}[{shape}]", *notes))

    def to_json(self) -> dict[str, Any]:
        return json_fields(self, "overlap", "loops")


@dataclass(frozen=True)
class Signature:
    """The calls that a variant accepts."""

    args: tuple[Tensor | Scalar, ...]
    require: tuple[Term, ...] = ()
    # Dynamic dimensions are 64-bit integers in the kernel, instead of 32-bit.
    wide: bool = False
    # Conditions that keep 32-bit offsets from overflowing. Only the compile can tell these.
    limits: tuple[Term, ...] = ()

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
    def specificity(self) -> tuple[int, int, int]:
        """Of two variants that accept a call, the one with the greater value serves it."""
        tensors = self.tensors
        return (
            sum(isinstance(size, int) for tensor in tensors for size in tensor.shape),
            math.prod(tensor.align for tensor in tensors),
            math.prod(conditions.divisibility(self.require).values()),
        )

    def __str__(self) -> str:
        where = " and ".join(conditions.render(term, 2) for term in self.require)
        return f"({', '.join(map(str, self.args))})" + (f" where {where}" if where else "")

    def to_json(self) -> dict[str, Any]:
        return json_fields(self, "limits") | {"args": [arg.to_json() for arg in self.args]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Signature":
        require = tuple(conditions.from_json(term) for term in data["require"])
        signature = cls(tuple(_argument(arg) for arg in data["args"]), require, data["wide"])
        return signature.limited(data.get("limits"))

    def limited(self, limits: Sequence[Any] | None) -> "Signature":
        """With these `limits`, given as JSON."""
        return replace(self, limits=tuple(map(conditions.from_json, limits))) if limits else self


def _argument(data: dict[str, Any]) -> Tensor | Scalar:
    fields: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in data.items()}
    return Tensor(**fields) if "shape" in data else Scalar(**fields)


@dataclass(frozen=True)
class StructField:
    """A member of a struct: a scalar, an array of `count` elements, or another struct."""

    name: str
    type: "str | Struct"
    count: int | None
    align: int

    @property
    def size(self) -> int:
        if isinstance(self.type, Struct):
            return self.type.size
        return DTYPES[self.type].size * (1 if self.count is None else self.count)

    def __str__(self) -> str:
        count = "" if self.count is None else f"[{self.count}]"
        return f"{self.name}: {self.type}{count} align {self.align}"


@dataclass(frozen=True)
class Struct:
    """Shared memory, laid out as C would."""

    fields: tuple[StructField, ...]

    @property
    def align(self) -> int:
        return max(field.align for field in self.fields)

    @cached_property
    def offsets(self) -> dict[str, int]:
        offsets, end = {}, 0
        for member in self.fields:
            offsets[member.name] = _round_up(end, member.align)
            end = offsets[member.name] + member.size
        return offsets

    @property
    def size(self) -> int:
        last = self.fields[-1]
        return _round_up(self.offsets[last.name] + last.size, self.align)

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self.fields)) + "}"

    def to_json(self) -> list[dict[str, Any]]:
        return [
            json_fields(field)
            | ({} if isinstance(field.type, str) else {"type": field.type.to_json()})
            for field in self.fields
        ]

    @classmethod
    def from_json(cls, data: list[dict[str, Any]]) -> "Struct":
        fields = (
            item if isinstance(item["type"], str) else item | {"type": cls.from_json(item["type"])}
            for item in data
        )
        return cls(tuple(StructField(**item) for item in fields))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@dataclass(frozen=True)
class Import:
    """A Python object: `file.py:name`, relative to the manifest, or `package.module:name`."""

    source: str
    name: str

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Import":
        source, _, name = text.rpartition(":")
        return cls(source.strip(), name.strip())


@dataclass(frozen=True)
class Variant:
    """One point of a kernel's matrix on one architecture: all that the manifest decides.

    `values` are the compile-time values by name, as JSON. An object there has one key, which
    says what it stands for: `dtype`, `import`, `float` (not finite), `map` (ordered pairs) or
    `function` (an expression and its `args`). An `expr` kernel's expressions are the value `expr`,
    and `broadcast` says which dimension of the first output each tensor's dimensions run along.
    """

    kernel: str
    arch: str
    kind: str  # how `entry` yields the function to compile: entry, factory, capture or expr
    entry: Import
    signature: Signature
    values: dict[str, Any]
    storage: Struct | None
    env: dict[str, str]
    long_offsets: bool = False  # `offsets: int64`
    options: dict[str, str] = field(default_factory=dict)  # `compiler_options`, by flag

    def to_json(self) -> dict[str, Any]:
        parts = {"entry": str(self.entry), "signature": self.signature.to_json()}
        storage = self.storage and self.storage.to_json()
        return json_fields(self, "long_offsets", "options") | parts | {"storage": storage}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Variant":
        entry, signature = Import.parse(data["entry"]), Signature.from_json(data["signature"])
        storage = data["storage"] and Struct.from_json(data["storage"])
        parts = signature, dict(data["values"]), storage, dict(data["env"])
        optional = data.get("long_offsets", False), dict(data.get("options", {}))
        return cls(data["kernel"], data["arch"], data["kind"], entry, *parts, *optional)
