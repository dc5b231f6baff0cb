"""Describe a Python kernel's inputs, to explain a miss. No key depends on this.

A description is stored and logged. So it has numbers, booleans, dtypes and shapes, and of other
text only the names and words that the kernel's own code has in it.
"""

import enum
import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from aot.base.digests import digest

_LIBRARIES = {"cutlass", "triton", "torch", "numpy", "tvm_ffi", "cuda", *sys.stdlib_module_names}
_ARCHITECTURE = re.compile(r"sm_?[0-9]{2,3}[af]?")
_MOST_FUNCTIONS, _MOST_ITEMS, _DEEPEST, _LONGEST = 300, 32, 3, 120


class Explanation:
    """Starts with the source files, globals and closures that `roots` and their helpers name."""

    def __init__(self, *roots: object) -> None:
        self._values: dict[str, object] = {}
        self._texts: dict[str, str] = {}
        self._words: set[str] = set()
        self._seen: set[int] = set()
        self._pending: list[FunctionType] = []
        for root in roots:
            self._follow(root)

    def add(self, name: str, value: object) -> None:
        self._follow(value)
        self._values[name] = value

    def add_text(self, name: str, text: str) -> None:
        self._texts[name] = text

    def inputs(self) -> dict[str, str]:
        for place, function in enumerate(self._pending):  # The list grows meanwhile.
            if place < _MOST_FUNCTIONS:
                self._read(function)
        texts = self._texts | {name: self._text(value, 0) for name, value in self._values.items()}
        return {
            name: text if len(text) <= _LONGEST else f"#{digest(text.encode())[:16]}"
            for name, text in texts.items()
        }

    def _follow(self, value: Any) -> bool:
        """Queue the code of a function or a class, and return whether `value` is one."""
        # A compiler's decorator keeps the Python function as `fn` or `__wrapped__`.
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        while callable(value) and not isinstance(value, type):
            own = getattr(value, "__dict__", {})
            if not (inner := own.get("fn") or own.get("__wrapped__")):
                break
            value = inner
        if not isinstance(value, type | FunctionType):
            return False
        if id(value) not in self._seen and _is_own(value.__module__):
            self._seen.add(id(value))
            if isinstance(value, FunctionType):
                self._pending.append(value)
            else:
                for member in (*value.__bases__, *vars(value).values()):
                    self._follow(member)
        return True

    def _read(self, function: FunctionType) -> None:
        module, names = function.__module__, set[str]()
        # The CuTe DSL replaces a function's code at its first trace.
        for code in _nested(vars(function).get("_original_code", function.__code__)):
            names.update(code.co_names)
            self._words.update(code.co_names, _identifiers(code.co_consts))
        path = function.__code__.co_filename
        self._texts[f"source file {_short_path(module, path)}"] = _file_digest(path)
        namespaces: list[tuple[str, Mapping[str, object]]] = [(module, function.__globals__)]
        for owner, namespace in namespaces:
            for name in sorted(names & namespace.keys()):
                value = namespace[name]
                if isinstance(value, ModuleType):
                    if _is_own(value.__name__) and value.__name__ not in dict(namespaces):
                        namespaces.append((value.__name__, vars(value)))
                elif not self._follow(value):
                    self._values[f"global {owner}.{name}"] = value
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=False)
        for name, cell in cells:
            with suppress(ValueError):  # The variable is not assigned yet.
                if not self._follow(cell.cell_contents):
                    self._values[f"closure {name}"] = cell.cell_contents

    def _text(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind in (bool, int, float, type(None)):
            return repr(value)
        if isinstance(value, enum.Enum):
            return f"{kind.__name__}.{value.name}"
        if isinstance(value, str):
            is_known = value in self._words or _ARCHITECTURE.fullmatch(value) or not value
            return repr(str(value)) if is_known else "text"
        if isinstance(value, type | FunctionType):
            return value.__name__
        if kind.__name__ == "dtype" and not _is_own(kind.__module__):
            return str(value)
        if kind.__name__ == "constexpr" and not _is_own(kind.__module__):
            return self._text(value.value, depth)
        if depth == _DEEPEST:
            return kind.__name__
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(self._text(one, depth + 1) for one in value))}}}"
        if isinstance(value, tuple | list):
            return f"({', '.join(self._text(one, depth + 1) for one in value[:_MOST_ITEMS])})"
        is_plain = _is_own(kind.__module__) or kind.__name__ in ("SimpleNamespace", "Namespace")
        members = value if isinstance(value, dict) else attributes(value) if is_plain else {}
        named = sorted(self._words.intersection(members))[:_MOST_ITEMS]
        items = (f"{name}={self._text(members[name], depth + 1)}" for name in named)
        return f"{kind.__name__}({', '.join(items)})"


def attributes(value: object) -> dict[str, object]:
    """Return the data that an object and its classes hold, without running any of their code."""
    found: dict[str, object] = {}
    for kind in reversed(type(value).__mro__[:-1]):
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
            elif name[0] != "_" and not hasattr(type(member), "__get__"):
                found[name] = member
    return found | getattr(value, "__dict__", {})


def _is_own(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _identifiers(constants: tuple[Any, ...] | frozenset[Any]) -> Iterator[str]:
    for one in constants:
        if isinstance(one, str) and one.isidentifier():
            yield one
        elif isinstance(one, tuple | frozenset):
            yield from _identifiers(one)


def _short_path(module: str, path: str) -> str:
    name = os.path.basename(path)
    return "/".join([*module.split(".")[: None if name == "__init__.py" else -1], name])


@functools.lru_cache(maxsize=1024)
def _file_digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return f"#{digest(file.read())[:16]}"
    except OSError:
        return "#"
