"""Restrict a compile to the inputs in its cache key, and record what else it looks for.

Modules and distributions outside the key are hidden, so a library's optional imports cannot make
the output depend on what else is installed. Afterwards, `audit` reports any other file that was
read. This guards against mistakes, not against hostile code.
"""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader, all_suffixes
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NoReturn

from aot.compiler.driver import probes
from aot.compiler.driver.probes import INSTALLED, METADATA, NEARBY, OUTSIDE, distribution_of

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib/os-release", "/usr/share/zoneinfo")
_THIRD_PARTY = ("/site-packages/", "/dist-packages/")
_LISTINGS = ("os.listdir", "os.scandir")
_IMPORTERS = ("importlib._bootstrap_external", "_frozen_importlib_external")
_METADATA_READERS = ("importlib.metadata", "importlib_metadata")
_EVENTS = frozenset(("open", "aot.stat", "os.chdir", "ctypes.dlopen", *_LISTINGS))
# Prefixes of this guard's own functions, which `caller_kind` skips on the stack.
_RELAYS = ("_on_event", "_on_import_path", "_report_stat", "look", "find_")


def _prefixes(paths: Iterable[str]) -> tuple[str, ...]:
    spellings = (f(path) for path in paths for f in (os.path.abspath, os.path.realpath))
    return tuple({path.rstrip("/") + "/" for path in spellings})


def _is_searching() -> bool:
    """Return whether the file that is being opened is searched for modules or distributions."""
    frame: FrameType | None = sys._getframe(2)
    while frame and (name := frame.f_globals.get("__name__", "")).startswith(("zipfile", "zipp")):
        frame = frame.f_back
    return bool(name.startswith(("zipimport", *_METADATA_READERS)))


class InputGuard:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.packages: dict[str, list[str]] = settings["packages"]
        self.search_path = set(sys.path)
        # Python opens each zip file on the path to see what it holds. `_Finder` hides that.
        places = (place for entry in map(Path, sys.path) for place in (entry, *entry.parents))
        self._archives = set(map(str, filter(os.path.isfile, places)))
        self._toolchain = _prefixes(settings["toolchain"])
        self._installed = self._toolchain + _prefixes(p for v in self.packages.values() for p in v)
        self._scratch = _prefixes([settings["scratch"]])
        self._stdlib = _prefixes([sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)])
        self._system = _prefixes(_SYSTEM)
        self.checked_at = settings["checked_at"]
        self._audited: set[str] = set()
        self._opened: set[str] = set()
        self._probes: dict[tuple[str, str], str] = {}
        self._staged, self._known = "", set[str]()
        self._placeholders: set[str] = set()
        self.roots: list[str] = []  # of the staged sources
        self.hidden: dict[str, str] = {}  # module name to where it was found

    def install(self) -> None:
        """Hook imports and file access, for the rest of the process's life."""
        sys.meta_path[sys.meta_path.index(PathFinder)] = _Finder(self)
        sys.path_hooks.insert(0, self._on_import_path)
        sys.addaudithook(self._on_event)

    def enter(self, staged: str, files: Iterable[str], listed: dict[str, int]) -> None:
        """Start guarding one job. The `listed` files are placeholders with only a size."""
        self._staged, self._known = staged, {*files, *listed}
        self._placeholders = {f"{staged}/{name}" for name, size in listed.items() if size > 0}

    def covers(self, path: str) -> bool:
        path = os.path.abspath(path) + "/"
        return path.startswith(self._installed + self._scratch) or self._is_standard(path)

    def _is_standard(self, path: str) -> bool:
        return path.startswith(self._stdlib) and not any(part in path for part in _THIRD_PARTY)

    def caller_kind(self) -> str:
        """Whose code is calling: "toolchain", an installed "library", or the user's "own"."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, file, frame = frame.f_code, frame.f_code.co_filename, frame.f_back
            if file in (__file__, probes.__file__) and code.co_name.startswith(_RELAYS):
                continue
            if (file + "/").startswith(self._toolchain):
                break
            if not (file.startswith("<") or self._is_standard(file)):
                return "library" if any(part in file for part in _THIRD_PARTY) else "own"
        return "toolchain"

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and args[2] & os.O_WRONLY):
            return
        path, listing = args[0], event in _LISTINGS
        if event == "ctypes.dlopen" and "/" not in str(path):
            return
        if listing and isinstance(path, int):
            path = os.readlink(f"/proc/self/fd/{path}")
        if not isinstance(path := path or ".", str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))
        if event == "open":
            if path in self._archives and not self.covers(path) and _is_searching():
                return
            self._opened.add(path)
            if path in self._placeholders:
                self._probes[NEARBY, os.path.relpath(path, self._staged)] = ""
                raise FileNotFoundError(2, "its content is not in the cache key", path)
        # Python lists folders to find modules and distributions, and `_Finder` says which it seeks.
        caller = sys._getframe(1).f_globals.get("__name__", "") if listing else ""
        if caller in _IMPORTERS or (caller in _METADATA_READERS and path in self.roots):
            return
        self.look(path, "/" * listing)

    def _on_import_path(self, path: str) -> NoReturn:
        # Python drops a folder of an import path that is absent, and never lists it.
        self.look(os.path.abspath(path))
        raise ImportError

    def look(self, path: str, slash: str = "") -> None:
        """Record that the compile checked an absolute path, or with `slash` that it listed it."""
        folder = path.rstrip("/") + "/"
        if "/__pycache__/" in folder or "\0" in path:
            return
        if self._staged and folder.startswith(
            self._staged.removesuffix(probes.STAGED) + "sources/"
        ):
            name = os.path.relpath(path, self._staged)
            if slash or not (name in self._known or f"{self._staged}/".startswith(folder)):
                self._probes[NEARBY, name + slash] = ""
        elif self.covers(path) or folder.startswith(self._system) or self.caller_kind() != "own":
            return
        elif distribution := distribution_of(path):
            self.want(METADATA + distribution)
        # Resolving a path asks about every folder above it, and `importlib.metadata` scans some.
        elif path not in self.search_path and (
            slash or not any(p.startswith(folder) for p in self._installed + self._scratch)
        ):
            self._probes[OUTSIDE, path + slash] = probes.state_of(path + slash)

    def look_for_module(self, name: str, folders: Iterable[str], *, any_folder: bool) -> None:
        """Record where an import could find `name`. `any_folder` includes namespace packages."""
        for folder in folders:
            if folder not in self.search_path and not f"{folder}/".startswith(self._installed):
                for end in (*all_suffixes(), "/__init__.py", *[""] * any_folder):
                    self.look(os.path.abspath(os.path.join(folder, name + end)))

    def want(self, name: str) -> None:
        """Record that the user's code asked for an installed package or distribution."""
        if name.isidentifier():
            self._probes[INSTALLED, name] = ""

    def refuse(self, path: str) -> None:
        """Make the next audit report `path`, as if it had been read."""
        self._opened.add(path)

    def forget_reads(self) -> None:
        """Leave the reads so far out of the next audit."""
        self._opened.clear()

    def report(self) -> list[probes.Probe]:
        return [(*probe, state) for probe, state in self._probes.items()]

    def audit(self) -> list[str]:
        """An error for each file read since the last audit that is unkeyed or has changed."""
        paths, self._opened = self._opened, set()
        for name in set(sys.modules) - self._audited:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str):
                paths.add(os.path.abspath(file))
        self._audited = set(sys.modules)
        # Placeholders start with an access time of 0, so a read by native code shows too.
        paths.update(p for p in self._placeholders if os.path.isfile(p) and os.stat(p).st_atime)

        faults = []
        for path in sorted(paths):
            if "/__pycache__/" in path or not os.path.isfile(path):
                continue
            if (path + "/").startswith(self._installed):
                if os.stat(path).st_ctime_ns > self.checked_at:
                    faults.append(f"{path} changed while the build ran. Build again.")
            elif path in self._placeholders or not (
                self.covers(path) or (path + "/").startswith(self._system) or distribution_of(path)
            ):
                faults.append(
                    f"the compile read {path}, which its cache key does not cover. "
                    f"Add `sources: [<relative:{path}>]` to the manifest, "
                    "and find the file relative to `__file__`."
                )
        return faults


class _Finder:
    """Replaces `PathFinder`, and hides the modules and distributions outside the key."""

    def __init__(self, guard: InputGuard) -> None:
        self._guard = guard

    def invalidate_caches(self) -> None:
        PathFinder.invalidate_caches()

    def find_distributions(self, context: Any) -> Iterator[Any]:
        guard, caller = self._guard, self._guard.caller_kind()
        if caller == "own":
            guard.want(METADATA + probes.distribution_name(context.name or ""))
        for found in PathFinder.find_distributions(context):
            path = str(getattr(found, "_path", ""))
            keyed = METADATA + distribution_of(path) in guard.packages or guard.covers(path)
            # The toolchain reads metadata only to find its own files.
            if keyed or caller != "library":
                yield found

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        guard, top = self._guard, name.partition(".")[0]
        spec = PathFinder.find_spec(name, path, target)
        caller = "toolchain" if top in sys.stdlib_module_names else guard.caller_kind()
        if spec and not any(map(guard.covers, _places(spec))):
            guard.hidden[name] = next(iter(_places(spec)))
            if caller == "own" and not path and _folder_of(spec) not in guard.search_path:
                guard.refuse(guard.hidden[name])
            # A staged folder with no __init__.py would otherwise lose to the hidden package.
            spec = None if path else PathFinder.find_spec(name, guard.roots)
        spec = spec or _editable(name, guard.packages.get(name, []))
        if caller != "toolchain":
            lacking = caller == "own" and not spec
            guard.look_for_module(name.rpartition(".")[2], path or sys.path, any_folder=lacking)
            if lacking and not path:
                guard.want(name)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _FreshLoader(name, spec.origin)
        return spec


def _places(spec: ModuleSpec) -> Iterable[str]:
    return [spec.origin] if spec.origin else spec.submodule_search_locations or ()


def _folder_of(spec: ModuleSpec) -> str:
    return os.path.dirname(next(iter(spec.submodule_search_locations or _places(spec))))


def _editable(name: str, paths: list[str]) -> ModuleSpec | None:
    """A package that the build found through an import hook, which the compile does not run."""
    folders = [path for path in paths if os.path.isdir(path)]
    origins = (os.path.join(path, "__init__.py") if path in folders else path for path in paths)
    if origin := next(filter(os.path.isfile, origins), None):
        return importlib.util.spec_from_file_location(
            name, origin, submodule_search_locations=folders or None
        )
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = folders
    return spec if folders else None


class _FreshLoader(SourceFileLoader):
    """Ignores stale bytecode: Python compares whole seconds and size, so it misses quick edits."""

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            cached = os.stat(importlib.util.cache_from_source(self.path))
            if cached.st_mtime_ns >= os.stat(self.path).st_mtime_ns:
                return super().get_code(fullname)
        except OSError:
            pass
        return self.source_to_code(self.get_data(self.path), self.path)
