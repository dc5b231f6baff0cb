"""Find the installed packages that a kernel can import, and digest their content for its key."""

import importlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path
from typing import TYPE_CHECKING

from aot.base.digests import digest_json
from aot.errors import BuildError
from aot.inputs.fingerprint import files_under, fingerprint
from aot.inputs.imports import imports_of
from aot.inputs.probes import METADATA, distribution_name, distribution_of, state_of
from aot.store import cache_home

if TYPE_CHECKING:
    from importlib.metadata import Distribution

OWN_FOLDER = Path(__file__).resolve().parent.parent
# What a kernel may import of this package.
_DEVICE_CODE = ("kernels", "expr")
# A kernel with one of these among its imports may read any distribution's metadata.
_ALL_METADATA = {METADATA, "pkg_resources", "importlib_metadata"}
# The gigabytes of CUDA libraries under `nvidia` are keyed by their distributions' metadata only.
_CUDA_LIBRARY = re.compile(r"lib.*\.(a|so[.\d]*)")


@dataclass(frozen=True)
class Package:
    name: str
    paths: tuple[str, ...]
    digest: str


def own_code() -> list[str]:
    """Return this package's files and folders, other than what a kernel's key covers."""
    return sorted(str(path) for path in OWN_FOLDER.iterdir() if path.name not in _DEVICE_CODE)


def search_path() -> list[str]:
    """Return the path on which both the planner and the compile search for packages."""
    return [
        os.path.abspath(entry) if os.path.exists(entry) else entry for entry in sys.path if entry
    ]


def bytecode_cache() -> str | None:
    """Return the folder in which child processes keep bytecode: see `bytecode.py`."""
    return (home := cache_home()) and os.path.abspath(f"{home}/bytecode")


def path_states(names: Iterable[str]) -> dict[str, str]:
    """Return the state of each probed path, which is absolute or starts with a package's name."""
    places, states = {"": "/"}, {}
    for name in names:
        package, _, rest = name.partition("/")
        if package not in places:
            places[package] = next(iter(locate(package)), os.devnull)
        path = os.path.normpath(os.path.join(places[package], rest))
        states[name] = state_of(path + "/" * name.endswith("/"))
    return states


def locate(name: str) -> tuple[str, ...]:
    """Return the files or folders of a top-level package, if any, without importing it.

    For a package inside a zip file, that is the whole zip file.
    """
    if name == "aot":
        return tuple(str(OWN_FOLDER / part) for part in _DEVICE_CODE)
    for finder in sys.meta_path:
        spec = finder.find_spec(name, search_path() if finder is PathFinder else None)
        if spec is not None:
            paths = spec.submodule_search_locations or [spec.origin or ""]
            return tuple(dict.fromkeys(map(os.path.abspath, filter(None, map(_on_disk, paths)))))
    return ()


def _on_disk(path: str) -> str | Path | None:
    return path if os.path.exists(path) else next(filter(os.path.isfile, Path(path).parents), None)


def installed_version(package: str, file: str = "__init__.py") -> str:
    """Read `__version__` from a file of a package, without importing it."""
    paths = (Path(folder, file) for folder in locate(package))
    text = next((path.read_text("utf-8") for path in paths if path.is_file()), "")
    match = re.search(r"^__version__\b.*?['\"](\d[^'\"]*)", text, re.M)
    return match[1] if match else "unknown"


def parse_version(version: str) -> tuple[int, ...]:
    """Return the first three numbers of a version.

    >>> parse_version("4.8.0.dev1")
    (4, 8, 0)
    """
    return tuple(int(number) for number in re.findall(r"[0-9]+", version)[:3])


def dsl_dependencies() -> tuple[str, ...]:
    """Return the packages that the DSL imports. A compile hides all others from it."""
    older = ("numpy",) if parse_version(installed_version("cutlass")) < (4, 8) else ()
    return "cuda", "typing_extensions", "packaging", "backports", *older


def toolchain_packages() -> tuple[str, ...]:
    """Return the packages that the toolchain's fingerprint covers."""
    return "cutlass", "tvm_ffi", *dsl_dependencies()


def resolve(names: Iterable[str]) -> dict[str, Package]:
    """Return the installed packages and distributions among `names`, with their dependencies."""
    importlib.invalidate_caches()
    installed = _Distributions()
    found: dict[str, Package] = {}
    pending, seen = list(names), {*toolchain_packages(), *sys.stdlib_module_names, "__main__"}
    seen.add("nvidia_cutlass_dsl")  # holds `cutlass`, and libraries for launching
    described = {name.removeprefix(METADATA) for name in pending if name.startswith(METADATA)}
    if _ALL_METADATA.intersection(pending):
        described.update(installed.by_name)
    while pending:
        name = pending.pop()
        if name in seen or name.startswith(METADATA):
            continue
        seen.add(name)
        if name != "aot":
            described.add(distribution_name(name))
        if not (paths := locate(name)):
            continue
        skip = _CUDA_LIBRARY.fullmatch if name == "nvidia" else lambda _: None
        found[name] = Package(name, paths, fingerprint(paths, skip))
        if name == "aot":
            continue
        pending += installed.needs(name)
        for path in paths:
            # Code outside site-packages has no reliable metadata, so parse its imports.
            if not {"site-packages", "dist-packages"} & set(Path(path).parts):
                found_in = (item for text in _sources(path, name) for item in imports_of(text))
                pending += (item.module.partition(".")[0] for item in found_in if not item.level)
    for name in (one for one in described | installed.visited if one in installed.by_name):
        # The other files say where and how it was installed.
        files = ("METADATA", "PKG-INFO", "entry_points.txt")
        texts = [installed.by_name[name].read_text(file) for file in files]
        found[METADATA + name] = Package(METADATA + name, (), digest_json(texts))
    return dict(sorted(found.items()))


def _sources(path: str, package: str) -> Iterator[bytes]:
    """Yield the content of a package's Python files."""
    yield from (Path(file).read_bytes() for file in files_under(path) if file.endswith(".py"))
    if os.path.isfile(path) and not path.endswith(tuple(all_suffixes())):
        import zipfile

        own = re.compile(rf"(.*/)?{re.escape(package)}(/.*)?\.py")
        try:
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, filter(own.fullmatch, archive.namelist()))
        except (OSError, zipfile.BadZipFile) as error:
            raise BuildError(f"cannot read {package} in {path}: {error}. Unpack it.") from None


class _Distributions:
    """What the installed distributions provide and require.

    `importlib.metadata.packages_distributions` would leave inputs out of the key. On Python 3.10
    it misses every wheel with no `top_level.txt`, and on 3.11 those that hold only extensions.
    """

    def __init__(self) -> None:
        self.visited: set[str] = set()

    @cached_property
    def by_name(self) -> dict[str, "Distribution"]:
        from importlib.metadata import distributions

        found: dict[str, Distribution] = {}
        for distribution in distributions(path=search_path()):
            found.setdefault(distribution_of(str(getattr(distribution, "_path", ""))), distribution)
        return found

    @cached_property
    def _provides(self) -> dict[str, set[str]]:
        provides = defaultdict(set)
        for name, distribution in self.by_name.items():
            record = distribution.read_text("RECORD") or ""
            provides[name].update(re.findall(r"^(\w+)(?:[/.][^,\n]*)?\.(?:py|so),", record, re.M))
            provides[name].update((distribution.read_text("top_level.txt") or "").split())
        return provides

    def needs(self, package: str) -> Iterator[str]:
        """Yield the packages of the distributions that provide `package`, and of those required."""
        for name, packages in list(self._provides.items()):
            if package in packages:
                yield from self._closure(name)

    def _closure(self, name: str) -> Iterator[str]:
        from packaging.requirements import InvalidRequirement, Requirement

        if name in self.visited or name not in self.by_name:
            return
        self.visited.add(name)
        # An editable install's own hook differs from machine to machine.
        yield from (p for p in self._provides[name] if p.isidentifier() and not p.startswith("__"))
        for text in self.by_name[name].requires or ():
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                yield from self._closure(distribution_name(requirement.name))
