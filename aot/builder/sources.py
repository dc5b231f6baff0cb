"""Find a kernel's source files by parsing its imports."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from aot.base.digests import digest
from aot.builder.import_path import added_folders
from aot.errors import BuildError
from aot.formats.recipe import SourceFiles
from aot.inputs.imports import Imported, imports_of
from aot.manifest import SourceSpec

MAX_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Snapshot:
    """The source files as they were when the key was computed. These bytes get compiled."""

    sources: SourceFiles
    root: Path
    contents: dict[str, bytes]  # by digest


def take_snapshot(folder: Path, program: SourceSpec, seen: Iterable[Path] = ()) -> Snapshot:
    """Read the sources of the manifest in `folder`. Their root also contains `seen`."""
    files = {t.source: _inside(folder, t.source) for t in program.imports if t.is_file}
    roots = [_import_root(path) for path in files.values()]
    roots += [folder, *(path.parent for path in files.values())]
    roots = list(dict.fromkeys([*roots, *(_inside(folder, name) for name in program.roots)]))
    search = _Search(roots, set(files.values()))
    for path in files.values():
        search.add_module(path, always=True)
    for target in program.imports:
        if not target.is_file:
            search.add_import(Imported(target.source, (), 0, True), folder)
    for name in program.files:
        search.add(_inside(folder, name), always=False)

    root = Path(os.path.commonpath([*roots, *seen, *(path.parent for path in search.files)]))
    digests = {path: digest(data) for path, data in search.files.items()}
    # The kernel may put its own copy of an installed package on sys.path, and that must win.
    copies = {
        path.parent.name if path.stem == "__init__" else path.stem
        for path in digests
        if path.suffix == ".py"
    }
    sources = SourceFiles(
        files={os.path.relpath(path, root): digests[path] for path in sorted(digests)},
        base=os.path.relpath(folder, root),
        roots=[os.path.relpath(path, root) for path in roots],
        modules={source: _module_name(path, folder) for source, path in files.items()},
        imports=sorted({*search.external, *program.packages}),
        preload=[name for name in search.preload if name.partition(".")[0] not in copies],
    )
    return Snapshot(sources, root, {digests[path]: data for path, data in search.files.items()})


def _inside(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))


def _import_root(path: Path) -> Path:
    """Return the folder above the outermost package that contains `path`."""
    folder = path.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _module_name(path: Path, folder: Path) -> str:
    root = _import_root(path)
    if root == path.parent and path.is_relative_to(folder):
        # A folder with no __init__.py is a package too, as far as relative imports go.
        root = folder
    parts = path.relative_to(root).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" and len(parts) > 1 else parts)


class _Search:
    """Adds to `roots` each folder that one of `entries` imports from when it runs as a script."""

    def __init__(self, roots: list[Path], entries: set[Path]) -> None:
        self.roots, self._entries = roots, entries
        self._script_roots: list[Path] = []
        self._added: list[Path] = []  # the folders that the sources put on sys.path themselves
        self.files: dict[Path, bytes] = {}
        self.external: set[str] = set()
        self.preload: dict[str, None] = {}
        self._size = 0

    def add(self, path: Path, *, always: bool) -> None:
        """Add a file and what it imports. `always` means that importing the entry runs it."""
        self._add_all(iter([(path, always)]))

    def add_import(self, item: Imported, folder: Path) -> None:
        """Add the files that an import in `folder` could run, and what they import."""
        self._add_all(self._follow(item, folder))

    def _add_all(self, files: Iterator[tuple[Path, bool]]) -> None:
        # Depth first, as Python imports. A chain of imports may be too long for recursion.
        stack = [files]
        while stack:
            if (found := next(stack[-1], None)) is None:
                stack.pop()
            elif found[0] not in self.files:
                stack.append(self._read(*found))

    def _read(self, path: Path, always: bool) -> Iterator[tuple[Path, bool]]:
        """Read a file, and yield those that it imports."""
        try:
            self._size += path.stat().st_size
            if self._size > MAX_BYTES:
                raise BuildError(
                    f"with {path}, a kernel's sources are over the limit of {MAX_BYTES} bytes. "
                    "List less in `sources`, and pass large data as an argument."
                )
            self.files[path] = path.read_bytes()
        except OSError as error:
            raise BuildError(f"cannot read {path}: {error.strerror}. Check the file.") from None
        if path.suffix == ".py":
            for added in added_folders(path, self.files[path]):
                if not added.as_script:
                    self._added.append(added.path)
                elif path in self._entries:
                    self._script_roots.append(added.path)
            for item in imports_of(self.files[path]):
                yield from self._follow(item._replace(always=always and item.always), path.parent)

    def add_module(self, path: Path, *, always: bool) -> None:
        """Add a file, and the `__init__.py` of each package that it is in."""
        root = _import_root(path)
        for parent in reversed(path.relative_to(root).parents[:-1]):
            self.add(root / parent / "__init__.py", always=always)
        self.add(path, always=always)

    def _follow(self, item: Imported, folder: Path) -> Iterator[tuple[Path, bool]]:
        parts = item.module.split(".") if item.module else []
        if item.level:
            bases = list([folder, *folder.parents][item.level - 1 : item.level])
        else:
            for root in self._script_roots if parts[0] not in sys.stdlib_module_names else ():
                if any(_candidates(root, parts, item.names)) and not self._is_local(parts, item):
                    self.roots.append(root)
            # Also search the importer's folder, because some files add it to sys.path.
            bases = list(dict.fromkeys([*self.roots, folder, *self._added]))
        for base in bases:
            yield from ((path, item.always) for path in _candidates(base, parts, item.names))
        if item.level or parts[0] in sys.stdlib_module_names:
            return
        if not self._is_local(parts, item):
            self.external.add(parts[0])
            if item.always:
                self.preload[item.module] = None

    def _is_local(self, parts: list[str], item: Imported) -> bool:
        return any(path for root in self.roots for path in _candidates(root, parts, item.names))


def _candidates(base: Path, parts: list[str], names: Sequence[str]) -> Iterator[Path]:
    """Yield the files under `base` that an import could run."""
    package = base.joinpath(*parts)
    modules = [base.joinpath(*parts[: count + 1]) for count in range(len(parts))]
    modules += [package / name for name in names if name != "*"]
    paths = [p for module in modules for p in (module / "__init__.py", Path(f"{module}.py"))]
    if not parts:
        paths.append(base / "__init__.py")
    if "*" in names and package.is_dir():
        paths += sorted(package.glob("*.py"))
    return (path for path in paths if os.path.isfile(path))
