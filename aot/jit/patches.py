"""Notice what other code has changed in the DSL's modules and classes, as QuACK does.

The toolchain's fingerprint covers the DSL's files. This covers what is in memory.
"""

import enum
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from aot.compiler.driver.dsl import hooks
from aot.compiler.driver.dsl.hooks import names as dsl
from aot.jit.changes import Watch
from aot.jit.origins import Origin, of_module
from aot.jit.reflection import MEMOISED, PLAIN, cells
from aot.jit.values import Fingerprinter
from aot.model.digests import digest

_FOREIGN = (Origin.INSTALLED, Origin.USER)
_TABLES = frozenset((tuple, list, dict, set, frozenset))
_DATA = PLAIN | _TABLES
_INNER = {
    staticmethod: "__func__",
    classmethod: "__func__",
    types.MethodType: "__func__",
    property: "fget",
    functools.partial: "func",
    MEMOISED: "__wrapped__",
}


class _Scan:
    """One module of the DSL, with its classes and its public tables."""

    def __init__(self, name: str, module: types.ModuleType) -> None:
        self.module = module
        self._digest: str | None = None
        self.foreign: dict[str, object] = {}  # what other packages put there
        self.watch = Watch()
        self.watch.add_namespace(module)
        self._tables = {
            key: value
            for key, value in list(vars(module).items())
            if type(value) in _TABLES and key[0] != "_"
        }
        for table in self._tables.values():
            if type(table) not in (tuple, frozenset):
                self.watch.add_container(table.values() if type(table) is dict else table)
        self._bindings: list[tuple[str, str, str]] = []
        for owner, holder in _namespaces(name, module):
            if holder is not module:
                self.watch.add_namespace(holder)
            for key, value in vars(holder).copy().items():  # Another thread may be importing.
                if type(value) in _DATA:
                    # Private data is the DSL's working state, which every compile changes.
                    if key[0] != "_" and type(value) in PLAIN and key != dsl.CACHE_FOLDER:
                        self._bindings.append((owner, key, repr(value)))
                elif key in dsl.ENTRY_POINTS and owner == "cutlass.cute":
                    continue
                elif (text := _identify(value)) is None:
                    self.foreign[f"{owner}.{key}"] = value
                elif text and (key[0] != "_" or callable(value)):
                    self._bindings.append((owner, key, text))

    @property
    def digest(self) -> str:
        # Before Python 3.12, `cached_property` takes a lock, which a fork can inherit as held.
        if self._digest is None:
            tables = Fingerprinter().describe("", self._tables) if self._tables else ""
            text = "\n".join([tables, *sorted(map(" ".join, self._bindings))])
            self._digest = digest(text.encode(errors="backslashreplace"))[:32]
        return self._digest


_scans: dict[str, _Scan] = {}
_identified: dict[int, tuple[object, str | None]] = {}


def foreign(prefixes: tuple[str, ...] = ("cutlass",)) -> dict[str, object]:
    """Return the functions, classes and objects that other packages have put into the DSL."""
    found: dict[str, object] = {}
    for name in _loaded_modules(len(sys.modules)):
        if name.startswith(prefixes) and (module := sys.modules.get(name)):
            known = _scans.get(name)
            if known is None or known.module is not module or known.watch.has_changed():
                known = _scans[name] = _Scan(name, module)
            found |= known.foreign
    return dict(sorted(found.items()))


@functools.lru_cache(maxsize=1)
def _loaded_modules(count: int) -> list[str]:
    """The DSL's modules. They are listed again only when the number of all modules changes."""
    return [name for name in list(sys.modules) if name == "cutlass" or name[:8] == "cutlass."]


def prepare() -> None:
    """Scan all that is loaded, so that a compile has to scan only what has changed since."""
    foreign()
    for name in list(_scans):
        module_digest(name)


def module_digest(name: str) -> str:
    """The digest of a module's names and of what they are bound to, as `foreign` last saw it."""
    if name not in _scans:
        _scans[name] = _Scan(name, sys.modules[name])
    return _scans[name].digest


def _namespaces(name: str, module: types.ModuleType) -> Iterator[tuple[str, Any]]:
    yield name, module
    if not name.startswith(dsl.GENERATED_MODULES):
        for key, value in list(vars(module).items()):
            is_class = issubclass(type(value), type)
            if (value if is_class else type(value)).__module__ != name or key in dsl.ENTRY_POINTS:
                continue
            if is_class or (key[0] != "_" and type(value).__dictoffset__):
                yield f"{name}.{key}", value


def _identify(value: object, outer: tuple[int, ...] = ()) -> str | None:
    """Where `value` and the functions that it wraps were defined. None if in another package."""
    if known := _identified.get(id(value)):
        return known[1]
    if id(value) in outer:  # A function can be in its own closure.
        return ""
    text = _definition(value, (*outer, id(value)))
    # Modules import each other's functions and classes, so most are met many times.
    if type(value) is types.FunctionType or issubclass(type(value), type):
        _identified[id(value)] = value, text
    return text


def _definition(value: Any, outer: tuple[int, ...]) -> str | None:
    kind, held = type(value), []
    if kind in _INNER:
        return _identify(getattr(value, _INNER[kind]), outer)
    if issubclass(kind, types.ModuleType):
        # A package gains an attribute whenever a module of it is imported.
        return None if of_module(value.__name__) in _FOREIGN else ""
    if kind is types.FunctionType:
        module, name = value.__globals__.get("__name__"), value.__qualname__
        if of_module(module) in _FOREIGN:
            return None
        if "__wrapped__" in value.__dict__:
            # This package's own hooks are put in at different times, and change no trace.
            if (module or "").startswith(hooks.__name__):
                return _identify(value.__wrapped__, outer)
            held = [value.__wrapped__]
        elif value.__closure__:
            held = [one for one in cells(value).values() if type(one) is types.FunctionType]
    else:
        owner = value if issubclass(kind, type) else kind
        module, name = owner.__module__, owner.__qualname__
        # A compiled type may name a module that does not exist.
        if module in sys.modules and of_module(module) in _FOREIGN:
            return None
        if kind is types.BuiltinFunctionType or issubclass(kind, enum.Enum):
            name += f" {getattr(value, '__name__', None) or value.name}"
        elif owner is kind and callable(value) and of_module(module) is Origin.DSL:
            held = [one for one in getattr(value, "__dict__", {}).values() if callable(one)]
    inner = [_identify(one, outer) for one in held]
    return None if None in inner else f"{module}.{name}{inner or ''}"
