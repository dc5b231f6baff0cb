"""What the cache and the builder know of a compiler: its name, keys and named files."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from aot.compilers import COMPILERS
from aot.errors import CompatibilityError
from aot.formats.artifact import Files

Fields = dict[str, str]


class Pending(Protocol):
    """One intercepted compile, whose front end has run."""

    compiler: str
    kernel: str  # its name in messages
    arch: str
    # With the toolchain's, these decide the code. Their names are fixed identifiers.
    fields: Mapping[str, str]
    # A compile that the compiler makes for itself. It is cached, and is not counted or gated.
    is_internal: bool

    def describe(self) -> Mapping[str, str]:
        """Return what would explain a miss, by phrases such as `argument x`.

        These are stored and logged. So they hold only numbers, booleans, dtypes, shapes and names
        from the source, and never a run-time value or other text.
        """

    def unit(self) -> Files:
        """Return what `Compiler.build` needs. Raises `ValueError` if that cannot travel."""

    def compile(self) -> Files | None:
        """Run the compiler, whose errors pass through. None means that nothing can be stored."""

    def load(self, files: Files) -> None:
        """Use these instead of compiling."""

    def contradicts(self, stored: Files, fresh: Files) -> bool:
        """Return whether the code of a hit differs from what `compile` just made."""


class Cache(Protocol):
    """Both methods raise `MissError` if compiling is forbidden, and return False in a dry run."""

    def serve(self, pending: Pending) -> bool:
        """Call `pending.load` or `pending.compile`."""

    def bypass(self, compiler: str, kernel: str, reason: str) -> bool:
        """Learn of a compile that cannot be cached, before the compiler runs it."""


class Compiler(Protocol):
    """A package in `aot.compilers`. Importing it does not import the compiler itself."""

    NAME: str
    # Raise this when the same fields would give other files, or the files change their meaning.
    KEY_VERSION: int

    def is_installed(self) -> bool: ...

    def build_variables(self) -> dict[str, str]:
        """Return the environment that a process needs to build with this installation."""

    def fingerprint(self, portable: bool) -> Fields:
        """Return the fields of this installation. Raises `AotError` if it is not supported.

        The exact fields key the cache, and a worker must match them. The portable ones key a
        release, include `version` and `platform`, and are the same for every version of Python.
        """

    def intercept(self, cache: Cache) -> None:
        """Hand this process's compiles to `cache`. Raises `AotError` if it is not supported."""

    def preload(self) -> None:
        """Import what `build` needs, in a server that forks for each unit."""

    def build(self, unit: Files) -> Files:
        """Compile a unit, in a process and a working folder that serve no other purpose."""


def compiler_named(name: str) -> Compiler:
    if name not in COMPILERS:
        raise CompatibilityError(f"this cute-aot has no compiler {name!r}. Upgrade cute-aot.")
    return importlib.import_module(f"aot.compilers.{name}")


def wrap(owner: object, name: str, hook: Callable[..., Any]) -> None:
    """Replace a function or a method with `hook`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **more: Any) -> Any:
        return hook(original, *args, **more)

    setattr(owner, name, replacement)
