"""Import a variant's Python objects, and bind their parameters by name."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any

import cutlass
import cutlass.cute as cute

from aot.compilers.cute import dsl
from aot.formats.recipe import SourceFiles
from aot.model.dtypes import DTYPES, Table
from aot.model.groups import Group, as_tuples, nest
from aot.model.structs import Struct
from aot.model.variant import Import, Variant

dsl.treat_as_dict(Table)


class Refusal(Exception):
    """The manifest and the kernel's code disagree."""


def dsl_type(dtype: str) -> Any:
    return getattr(cutlass, DTYPES[dtype].dsl)


class Binder:
    """A variant's compile-time values, as the kernel's code receives them."""

    def __init__(self, variant: Variant, sources: SourceFiles) -> None:
        self._sources = sources
        self.used: set[str] = set()
        self.values = {name: self._decode(value) for name, value in variant.values.items()}
        self.values["arch"] = variant.arch
        if variant.storage:
            self.values["storage"] = _struct(variant.storage, "Storage")

    def load(self, target: Import) -> Any:
        module = (
            self._file(target.source) if target.is_file else importlib.import_module(target.source)
        )
        try:
            return functools.reduce(getattr, target.name.split("."), module)
        except AttributeError:
            raise Refusal(f"{target.source} defines no {target.name!r}. Check the name.") from None

    def _file(self, source: str) -> ModuleType:
        name, path = self._sources.modules[source], os.path.abspath(source)
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError) as error:
            if not name.startswith(getattr(error, "name", None) or ""):
                raise
            spec = None
        if spec and spec.origin == path:
            return importlib.import_module(name)
        # Its name is taken, as that of `copy.py` is, or cannot be imported.
        name = "aot_" + "".join(c if c.isalnum() else "_" for c in source)
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None and spec.loader is not None
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    def _decode(self, value: Any) -> Any:
        match value:
            case list(items):
                return tuple(self._decode(item) for item in items)
            case {"dtype": dtype}:
                return dsl_type(dtype)
            case {"import": text}:
                return self.load(Import.parse(text))
            case {"function": {"args": names, "expr": text}}:
                # Not at the top: only a key that covers the module lets it be imported.
                from aot.kernels.pointwise_function import Function

                return Function(names, text)
            case {"float": text}:
                return float(text)
            case {"map": pairs}:
                return Table.of({key: self._decode(item) for key, item in pairs})
        return value

    def call(self, function: Callable[..., Any], what: str, given: Mapping[str, Any]) -> Any:
        """Call `function` with each parameter from `given`, the values, or its default."""
        known = {**self.values, **given}
        positional, named = [], {}
        taken = parameters(function, what)
        # The DSL passes keywords on to a method of its own, so `self` must go by position.
        leading = [*taken][: [*taken].index("self") + 1] if "self" in taken else []
        for name, parameter in taken.items():
            if name in known:
                self.used.add(name)
            elif parameter.default is parameter.empty:
                raise Refusal(
                    f"nothing in the manifest gives {what} its parameter {name!r}. Add it to "
                    f"{'args, ' if given else ''}matrix or params. Known: {', '.join(known)}."
                )
            if parameter.kind is parameter.POSITIONAL_ONLY or (
                name in leading and parameter.kind is not parameter.KEYWORD_ONLY
            ):
                positional.append(known.get(name, parameter.default))
            elif name in known:
                named[name] = known[name]
        return function(*positional, **named)


def parameters(function: Any, what: str) -> dict[str, inspect.Parameter]:
    if not callable(function):
        raise Refusal(f"{what} cannot be called. Name a @cute.jit function, or a class with one.")
    found = inspect.signature(function).parameters.items()
    return {name: p for name, p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def takes_stream(name: str, annotation: Any) -> bool:
    return name == "stream" or "CUstream" in str(annotation)


def entry_arguments(
    function: Any, what: str, values: Mapping[str, Any], stream: Any
) -> dict[str, Any]:
    """Return the run-time arguments of an entry by parameter, given `values` by flat name."""
    taken, given = parameters(function, what), nest(values.items())
    if extra := [name for name in given if name not in taken]:
        raise Refusal(
            f"args has {extra[0]!r}, and {what} has no such parameter. "
            f"Rename it to one of: {', '.join(taken)}."
        )
    annotations = {name: parameter.annotation for name, parameter in taken.items()}
    if any(isinstance(value, Group) for value in given.values()):
        with suppress(NameError):  # an annotation that only a type checker can resolve
            resolved = inspect.signature(function, eval_str=True).parameters
            annotations = {name: resolved[name].annotation for name in taken}
    streams = {name: stream for name in taken if takes_stream(name, annotations[name])}
    return streams | {name: _grouped(name, one, annotations[name]) for name, one in given.items()}


def _grouped(name: str, value: Any, annotation: Any) -> Any:
    """Turn a named group into the class that it is annotated with, if that has fields."""
    has_fields = hasattr(annotation, "_fields") or is_dataclass(annotation)
    if not (isinstance(value, Group) and value.is_named and has_fields):
        return as_tuples(value)
    hints = inspect.get_annotations(annotation)
    with suppress(NameError):
        hints = typing.get_type_hints(annotation)
    members = {str(key): _grouped(name, one, hints.get(str(key))) for key, one in value.items()}
    try:
        return annotation(**members)
    except TypeError as error:
        raise Refusal(f"args.{name} does not fit its annotation: {error}. Change one.") from None


def _struct(struct: Struct, name: str) -> Any:
    members = {}
    for field in struct.fields:
        if isinstance(field.type, Struct):
            member = _struct(field.type, f"{name}_{field.name}")
        elif field.count is None:
            member = dsl_type(field.type)
        else:
            member = cute.struct.MemRange[dsl_type(field.type), field.count]
        members[field.name] = cute.struct.Align[member, field.align]
    built = cute.struct(type(name, (), {"__annotations__": members}))
    if built.size_in_bytes() != struct.size:
        raise Refusal(
            f"the DSL lays {name} out in {built.size_in_bytes()} bytes, and cute-aot in "
            f"{struct.size}. Use a version of the DSL that cute-aot supports."
        )
    return built
