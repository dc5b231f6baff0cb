"""Restrict a compile to the inputs in its cache key, and record what else it looks for.

Modules and distributions outside the key are hidden, so a library's optional imports cannot make
the output depend on what else is installed. Afterwards, `audit` reports any other file that was
read. This guards against mistakes, not against hostile code.
"""

import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

from aot.inputs import probes
from aot.inputs.probes import ABSENT, INSTALLED, METADATA, NEARBY, OUTSIDE, distribution_of

_SYSTEM = ("/proc/", "/sys/", "/dev/", *probes.SETTINGS)
# These paths mean something else in every process, or the same on every machine.
_NO_INPUT = re.compile(r"/proc/($|\d+/|(thread-)?self/)|/dev/(fd|pts|tty|null|urandom|std\w+)/")
# This package's code that runs a compile.
_DRIVER = tuple(
    f"{Path(__file__).parents[1]}/{folder}/" for folder in ("compilers/cute", "inputs", "jobs")
)
# A package's digest leaves these folders out.
_UNKEYED = re.compile(r"/(__pycache__|\.git)/")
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
        # Python's own files: its messages' translations, and the bytecode that it has checked.
        own = (f"{sys.base_prefix}/share/locale", settings["bytecode"])
        self._ignored = _prefixes(filter(None, own))
        self.checked_at = settings["checked_at"]
        self._audited: set[str] = set()
        self._opened: set[str] = set()
        self._probes: dict[tuple[str, str], str] = {}
        self._outside: dict[str, str] = {}  # each probed absolute path, and its first state
        self._settled: set[str] = set()  # those, and the others that need no second look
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
        if path.startswith(self._scratch) or self._is_standard(path):
            return True
        parts = _UNKEYED.finditer(path)
        unkeyed = any(path[: part.start() + 1].startswith(self._installed) for part in parts)
        return path.startswith(self._installed) and not unkeyed

    def _is_standard(self, path: str) -> bool:
        return path.startswith(self._stdlib) and not any(part in path for part in _THIRD_PARTY)

    def caller_kind(self) -> str:
        """Whose code is calling: the "driver", the "toolchain", a "library" or the user's "own"."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, file, frame = frame.f_code, frame.f_code.co_filename, frame.f_back
            if file in (__file__, probes.__file__) and code.co_name.startswith(_RELAYS):
                continue
            if file.startswith(_DRIVER):
                return "driver"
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
        base = f"/proc/self/fd/{args[1]}" if event == "aot.stat" and args[1] is not None else ""
        path = os.path.abspath(os.path.join(base and os.path.realpath(base), os.fsdecode(path)))
        if event == "open":
            if path in self._archives and not self.covers(path) and _is_searching():
                return
            self._opened.add(path)
            if path in self._placeholders:
                self._probes[NEARBY, os.path.relpath(path, self._staged)] = ""
                raise FileNotFoundError(2, "its content is not in the cache key", path)
        # Python lists folders to find modules and distributions, and `_Finder` says which it seeks.
        caller = sys._getframe(1).f_globals.get("__name__", "") if listing else ""
        is_root = path in self.roots or path in self.search_path
        if caller in _IMPORTERS or (caller in _METADATA_READERS and is_root):
            return
        self.look(path, "/" * listing)

    def _on_import_path(self, path: str) -> NoReturn:
        # Python drops a folder of an import path that is absent, and never lists it.
        if not f"{path}/".startswith(self._installed):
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
        elif not (path + slash in self._settled or self._is_known(folder, slash)):
            caller, distribution = self.caller_kind(), distribution_of(path)
            # The toolchain looks for its own files, and its key says which it loads.
            is_dsl = caller == "toolchain" and (distribution or "/nvidia_cutlass_dsl/" in folder)
            if caller == "driver" or is_dsl:
                return
            if distribution:
                self.want(METADATA + distribution)
                return
            self._settled.add(path + slash)
            if not self._is_in_digest(path, slash):
                self._probe(path, slash)

    def _is_known(self, folder: str, slash: str) -> bool:
        """Return whether a lookup of this path says nothing about the machine's files."""
        own = self._toolchain + self._scratch + self._ignored
        if folder.startswith(own) or self._is_standard(folder) or _NO_INPUT.match(folder):
            return True
        # Resolving a path asks about every folder above it.
        below = self._installed + self._stdlib + own
        return not slash and (
            folder[:-1] in self.search_path or any(path.startswith(folder) for path in below)
        )

    def _is_in_digest(self, path: str, slash: str) -> bool:
        """Return whether a package's digest shows that `path` exists. It omits empty folders."""
        files = () if slash else (path, f"{path}/__init__.py")
        return self.covers(path) and any(map(os.path.isfile, files))

    def _probe(self, path: str, slash: str) -> None:
        """Record a path's state, under each name that it could have on another machine.

        Code may have spelt the path in full, or made it from a package's `__file__`.
        """
        state = self._outside[path + slash] = probes.state_of(path + slash)
        places = ((name, paths[0]) for name, paths in sorted(self.packages.items()) if paths)
        shared, name, place = max((os.path.commonpath([p, path]), n, p) for n, p in places)
        if shared != "/":
            self._probes[OUTSIDE, f"{name}/{os.path.relpath(path, place)}{slash}"] = state
        is_beside = path.startswith((sys.prefix + "/", os.path.dirname(place) + "/"))
        if shared == "/" or not is_beside or (state == ABSENT and not self.covers(path)):
            self._probes[OUTSIDE, path + slash] = state

    def is_stale(self) -> bool:
        """Return whether a lookup that this process made would now get another answer."""
        return any(probes.state_of(path) != state for path, state in self._outside.items())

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

        faults, allowed = [], self._ignored + _SYSTEM
        for path in sorted(paths):
            if not os.path.isfile(path):
                continue
            if (path + "/").startswith(self._installed) and self.covers(path):
                if os.stat(path).st_ctime_ns > self.checked_at:
                    faults.append(f"{path} changed while the build ran. Build again.")
            elif path in self._placeholders or not (
                self.covers(path) or (path + "/").startswith(allowed) or distribution_of(path)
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
        if caller in ("own", "library"):
            lacking = caller == "own" and not spec
            guard.look_for_module(name.rpartition(".")[2], path or sys.path, any_folder=lacking)
            if lacking and not path:
                guard.want(name)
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
