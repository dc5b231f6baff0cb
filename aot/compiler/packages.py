"""The installed packages that a kernel can reach, each counted by its content."""

import importlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from aot.compiler.fingerprint import files_under, fingerprint
from aot.compiler.imports import imports_of

if TYPE_CHECKING:
    from importlib.metadata import Distribution

OWN_FOLDER = Path(__file__).resolve().parent.parent
# What the compile imports of this package, and so part of the toolchain.
DRIVER = ("compiler/driver", "conditions.py", "digests.py", "dtypes.py", "recipe.py", "spec.py")
# What a kernel may import of this package.
_DEVICE_CODE = ("kernels", "expr", "arch.py", "errors.py")

# The toolchain's fingerprint covers these; `nvidia` holds native libraries and no compiler.
TOOLCHAIN = ("cutlass", "nvidia_cutlass_dsl", "tvm_ffi", "nvidia")
# The DSL cannot be imported without these. They enter a key when a kernel imports them.
COMPANIONS = ("cuda", "typing_extensions", "packaging", "backports")


@dataclass(frozen=True)
class Package:
    paths: tuple[str, ...]
    digest: str


def search_path() -> list[str]:
    """Where both the planner and the compile look for packages."""
    return [
        os.path.abspath(entry) if os.path.exists(entry) else entry for entry in sys.path if entry
    ]


def locate(name: str) -> tuple[str, ...]:
    """The files or folders of a top-level package, without importing it. Empty if absent."""
    if name == "aot":
        return tuple(str(OWN_FOLDER / part) for part in _DEVICE_CODE)
    for finder in sys.meta_path:
        spec = finder.find_spec(name, search_path() if finder is PathFinder else None)
        if spec is not None:
            paths = spec.submodule_search_locations or [spec.origin or ""]
            return tuple(dict.fromkeys(os.path.abspath(p) for p in paths if os.path.exists(p)))
    return ()


def resolve(names: Iterable[str]) -> dict[str, Package]:
    """Those of `names` that are installed, with the packages that they need."""
    importlib.invalidate_caches()
    installed = _Distributions()
    found: dict[str, Package] = {}
    pending, seen = list(names), {*TOOLCHAIN, *sys.stdlib_module_names, "__main__"}
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        if not (paths := locate(name)):
            continue
        found[name] = Package(paths, fingerprint(paths))
        if name in (*COMPANIONS, "aot"):
            continue
        pending += installed.needs(name)
        for path in paths:
            # Code that is being worked on has no metadata to trust.
            if not {"site-packages", "dist-packages"} & set(Path(path).parts):
                pending += _imported_under(path)
    return dict(sorted(found.items()))


def _imported_under(path: str) -> Iterator[str]:
    for file in files_under(path):
        if file.endswith(".py"):
            found = imports_of(Path(file).read_bytes())
            yield from (item.module.partition(".")[0] for item in found if not item.level)


class _Distributions:
    """What the installed distributions provide and require."""

    def __init__(self) -> None:
        self._visited: set[str] = set()

    @cached_property
    def _by_name(self) -> dict[str, "Distribution"]:
        from importlib.metadata import distributions

        found: dict[str, Distribution] = {}
        for distribution in distributions(path=search_path()):
            found.setdefault(_normal(distribution.metadata["Name"] or ""), distribution)
        return found

    @cached_property
    def _provides(self) -> dict[str, set[str]]:
        provides = defaultdict(set)
        for name, distribution in self._by_name.items():
            record = distribution.read_text("RECORD") or ""
            provides[name].update(re.findall(r"^(\w+)(?:[/.][^,\n]*)?\.(?:py|so),", record, re.M))
            provides[name].update((distribution.read_text("top_level.txt") or "").split())
        return provides

    def needs(self, package: str) -> Iterator[str]:
        for name, packages in list(self._provides.items()):
            if package in packages:
                yield from self._closure(name)

    def _closure(self, name: str) -> Iterator[str]:
        from packaging.requirements import InvalidRequirement, Requirement

        if name in self._visited or name not in self._by_name:
            return
        self._visited.add(name)
        # An editable install's own hook differs from machine to machine.
        yield from (p for p in self._provides[name] if p.isidentifier() and not p.startswith("__"))
        for text in self._by_name[name].requires or ():
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                yield from self._closure(_normal(requirement.name))


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
