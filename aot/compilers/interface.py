"""What the cache and the builder know of a compiler: its name, keys and named files."""

import functools
import importlib
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any, Literal, Protocol

from aot.compilers import COMPILERS
from aot.errors import CompatibilityError
from aot.formats.artifact import Files

Fields = dict[str, str]
# A `direct` compile was keyed without its front end, which was provably not needed.
# An `internal` compile is one that a compiler makes for itself. It is cached, and is not gated.
# A `tuning` is measured, so machines could differ in it. There the first writer wins.
Kind = Literal["compile", "direct", "internal", "tuning"]
_RESULT = "result-"
# The members of each module and class, when `foreign_patches` last found no patch among them.
_unpatched: dict[object, tuple[object, ...]] = {}


class Pending(Protocol):
    """One intercepted compile, whose front end has run."""

    compiler: str
    kernel: str  # its name in messages
    arch: str
    # With the toolchain's, these decide the code. Their names are fixed identifiers.
    fields: Mapping[str, str]
    kind: Kind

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


class Result:
    """Most of a `Pending` that no worker could make again. Its unit is its artifact."""

    kernel: str
    fields: Mapping[str, str]

    def __init__(self, make: Callable[[], Files]) -> None:
        self._make, self.was_made = make, False

    def describe(self) -> Mapping[str, str]:
        return {}

    def unit(self) -> Files:
        return as_result(self.files)

    def compile(self) -> Files:
        self.files, self.was_made = self._make(), True
        return self.files

    def load(self, files: Files) -> None:
        self.files = files

    def contradicts(self, stored: Files, fresh: Files) -> bool:
        return False


def as_result(files: Files) -> Files:
    return {_RESULT + name: data for name, data in files.items()}


def is_result(unit: Iterable[str]) -> bool:
    return all(name.startswith(_RESULT) for name in unit)


def result_of(unit: Files) -> Files:
    return {name.removeprefix(_RESULT): data for name, data in unit.items()}


class Cache(Protocol):
    """`serve` and `bypass` raise `MissError` if compiling is forbidden."""

    def may_compile(self, compiler: str) -> bool:
        """Return whether a miss would be compiled."""

    def serve(self, pending: Pending) -> bool:
        """Call `pending.load` or `pending.compile`, or return False if a dry run leaves it out."""

    def bypass(self, compiler: str, kernel: str, reason: str) -> bool:
        """Learn of a compile that cannot be cached, before it runs. False means a dry run."""

    def failed(self, kernel: str, error: BaseException) -> None:
        """Learn of a compile that raised `error`, which the program may go on to catch."""


class Compiler(Protocol):
    """A package in `aot.compilers`. Importing it does not import the compiler itself.

    A compiler that is a program also has `wrap` and `run`, as nvcc does.
    """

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


def run_front_end(function: Callable[..., Any], /, *args: Any, **more: Any) -> Any:
    """Call a function that recurses deeply.

    Python maps and unmaps 16 KiB of its stack each time that a call crosses the end of the last
    block. This frame is so large that its block has 512 KiB to spare.
    """
    return function(*args, **more)


run_front_end.__code__ = run_front_end.__code__.replace(co_stacksize=1 << 16)


def without_folders(mlir: bytes) -> bytes:
    """Move each source file of MLIR's locations to a folder that no machine has."""
    return re.sub(rb'loc\("[^"]*/(?=[^"/]*":)', b'loc("/source/', mlir)


def foreign_patches(modules: Iterable[str], *packages: str) -> Iterator[str]:
    """Yield the functions and methods in `modules` that code outside `packages` has replaced."""

    def is_foreign(function: object) -> bool:
        if type(function) is not FunctionType:
            return False
        package = function.__globals__.get("__name__", "").partition(".")[0]
        is_known = package in (*packages, "aot") or package in sys.stdlib_module_names
        is_known |= package.startswith("namedtuple_")
        return not is_known or is_foreign(vars(function).get("__wrapped__"))

    for module in filter(None, map(sys.modules.get, modules)):
        classes: list[Any] = [one for one in list(vars(module).values()) if isinstance(one, type)]
        for owner in (module, *(one for one in classes if one.__module__ == module.__name__)):
            members, known = vars(owner).copy(), _unpatched.get(owner, ())
            if len(members) != len(known) or any(map(operator.is_not, members.values(), known)):
                for name, value in members.items():
                    if is_foreign(getattr(value, "__func__", value)):
                        yield f"{owner.__name__}.{name}"
                        members = {}
                _unpatched[owner] = tuple(members.values())
