"""Take apart the values that a library gave `cute.compile`, and put new ones in their place."""

import copy
import inspect
import re
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream
from cutlass.cute import runtime

from aot.compilers.cute import dsl
from aot.compilers.cute.variants.binding import dsl_type, takes_stream
from aot.model.dtypes import DTYPES
from aot.model.groups import Key, member_name

_PYTHON_SCALARS = {bool: cutlass.Boolean, int: cutlass.Int32, float: cutlass.Float32}


@dataclass(frozen=True)
class Leaf:
    """A captured value that is no group."""

    value: Any
    is_constant: bool = False  # it is annotated as a `Constexpr`
    is_stream: bool = False
    scalar_type: Any = None  # the DSL's type, for a number that is passed at run time

    @property
    def is_pointer(self) -> bool:
        return isinstance(self.value, cute.Pointer)

    @property
    def is_memory(self) -> bool:
        return is_tensor(self.value) or self.is_pointer


@dataclass(frozen=True)
class CompiledTensor:
    """A tensor or a pointer as it was compiled. A size or stride is a number or a `SymInt`."""

    dtype: Any
    shape: tuple[Any, ...]  # empty for a pointer
    stride: tuple[Any, ...]
    align: int
    is_pointer: bool = False

    @classmethod
    def of(cls, value: Any) -> "CompiledTensor":
        if isinstance(value, cute.Pointer):
            return cls(value.dtype, (), (), dsl.assumed_alignment(value), True)
        if not isinstance(value, cute.Tensor):
            value = runtime.from_dlpack(value).mark_layout_dynamic()  # as the DSL does
        dtype, shape, stride = value.element_type, value.shape, value.stride
        if not dsl.is_fake_tensor(value):
            # Only its text, such as `(?{div=8},4):(4,1)`, says what is dynamic and how divisible.
            shape, stride = map(_sizes, str(value).rpartition(" o ")[2].split(":"))
        return cls(dtype, tuple(shape), tuple(stride), dsl.assumed_alignment(value))


def _sizes(text: str) -> Iterator[Any]:
    for item in filter(None, text.strip("()>").split(",")):
        if item.startswith("?"):
            step = re.search(r"div=(\d+)", item)
            make = cute.sym_int64 if "i64" in item else cute.sym_int32
            yield make(divisibility=int(step[1]) if step else 1)
        else:
            yield int(item)


def is_tensor(value: Any) -> bool:
    return isinstance(value, cute.Tensor) or hasattr(value, "__dlpack__")


def dtype_name(dtype: Any) -> str:
    """Return the manifest's name for a type of the DSL, or else the DSL's own."""
    return next((name for name in DTYPES if DTYPES[name].dsl == dtype.__name__), dtype.__name__)


def leaves(name: str, value: Any, annotation: Any = None) -> Iterator[tuple[str, Leaf]]:
    """Yield the flat name of each value that a parameter holds, with what is known of it."""
    is_constant = cutlass.Constexpr in (annotation, typing.get_origin(annotation)) or (
        isinstance(annotation, str | typing.ForwardRef) and "Constexpr" in str(annotation)
    )
    if not is_constant and (members := _members(value)):
        annotations = inspect.get_annotations(type(value))
        for key, member in members.items():
            yield from leaves(member_name(name, key), member, annotations.get(str(key)))
    elif isinstance(value, dsl.FakeStream | CUstream) or (
        value is None and takes_stream(name, annotation)
    ):
        yield name, Leaf(value, is_stream=True)
    else:
        yield (
            name,
            Leaf(value, is_constant, False, None if is_constant else _type(value, annotation)),
        )


def _type(value: Any, annotation: Any) -> Any:
    if isinstance(value, cute.SymInt):
        own = cutlass.Int64 if value.width == 64 else cutlass.Int32
    elif isinstance(value, cutlass.Numeric):
        own = type(value)
    elif (own := _PYTHON_SCALARS.get(type(value))) is None:
        return None
    known = [dsl_type(name) for name, dtype in DTYPES.items() if dtype.is_scalar]
    return annotation if annotation in known else own


def _members(value: Any) -> dict[Key, Any]:
    """A dataclass or a dict of plain Python values is a setting, and no group."""
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    if not isinstance(value, dict):
        return {}
    held = (leaf for member in value.values() for _, leaf in leaves("", member))
    dynamic = (
        one.is_memory or isinstance(one.value, cutlass.Numeric | cute.SymInt) for one in held
    )
    return value if any(dynamic) else {}


def with_leaves(name: str, value: Any, new: Mapping[str, Any]) -> Any:
    """Return a parameter's value, with the leaves that `new` names replaced. Types are kept."""
    if name in new:
        return new[name]
    old = _members(value)
    members = {key: with_leaves(member_name(name, key), one, new) for key, one in old.items()}
    if all(members[key] is old[key] for key in old):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(members.values())
    if isinstance(value, dict):
        return members
    changed = copy.copy(value)
    for key, member in members.items():
        object.__setattr__(changed, str(key), member)  # it may be frozen
    return changed
