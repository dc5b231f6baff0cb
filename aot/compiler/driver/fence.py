"""Keeping a compile to the inputs that its key covers.

Modules outside the key cannot be imported, so a library's optional imports do not make its
output depend on what else is installed. What gets past that, the audit finds afterwards. This
guards against mistakes, not against hostile code.
"""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib/os-release", "/usr/share/zoneinfo")
_METADATA = (".dist-info/", ".egg-info/")
_THIRD_PARTY = ("/site-packages/", "/dist-packages/")


def _prefixes(paths: Iterable[str]) -> tuple[str, ...]:
    spellings = (f(path) for path in paths for f in (os.path.abspath, os.path.realpath))
    return tuple({path.rstrip("/") + "/" for path in spellings})


class Fence:
    def __init__(self, installed: Sequence[str], scratch: str, checked_at: int) -> None:
        self._installed, self._scratch = _prefixes(installed), _prefixes([scratch])
        self._stdlib = _prefixes([sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)])
        self._system = _prefixes(_SYSTEM)
        self._checked_at = checked_at
        self._audited = set(sys.modules)
        self._opened: set[str] = set()
        self.roots: list[str] = []  # of the staged sources
        self.hidden: dict[str, str] = {}  # module name to where it was found

    def raise_up(self) -> None:
        sys.meta_path[:] = [_Filter(finder, self) for finder in sys.meta_path]
        sys.addaudithook(self._notice)

    def covers(self, path: str) -> bool:
        path = os.path.abspath(path) + "/"
        if path.startswith(self._installed + self._scratch):
            return True
        return path.startswith(self._stdlib) and not any(part in path for part in _THIRD_PARTY)

    def _notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and not args[2] & os.O_WRONLY:
            self._opened.add(os.path.abspath(os.fsdecode(args[0])))

    def audit(self) -> list[str]:
        """The faults among the files that were read or imported since the last audit."""
        paths, self._opened = self._opened, set()
        for name in set(sys.modules) - self._audited:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str):
                paths.add(os.path.abspath(file))
        self._audited = set(sys.modules)

        faults = []
        for path in sorted(paths):
            if "/__pycache__/" in path or not os.path.isfile(path):
                continue
            if (path + "/").startswith(self._installed):
                if os.stat(path).st_ctime_ns > self._checked_at:
                    faults.append(f"{path} changed while the build ran. Build again.")
            elif not (
                self.covers(path)
                or (path + "/").startswith(self._system)
                or any(part in path for part in _METADATA)
            ):
                faults.append(
                    f"the compile read {path}, which its cache key does not cover. "
                    f"Add `sources: [<relative:{path}>]` to the manifest, "
                    "and find the file relative to `__file__`."
                )
        return faults


class _Filter:
    """An import finder that does not find what lies outside the fence."""

    def __init__(self, finder: Any, fence: Fence) -> None:
        self._finder, self._fence = finder, fence

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        if not self._fence.covers(spec.origin):
            self._fence.hidden[name] = spec.origin
            # A staged folder with no __init__.py would otherwise lose to the hidden package.
            staged = self._finder is PathFinder and path is None
            return PathFinder.find_spec(name, self._fence.roots) if staged else None
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _FreshLoader(name, spec.origin)
        return spec


class _FreshLoader(SourceFileLoader):
    """Python trusts bytecode by whole seconds and size, which a quick edit can defeat."""

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            cached = os.stat(importlib.util.cache_from_source(self.path))
            if cached.st_mtime_ns >= os.stat(self.path).st_mtime_ns:
                return super().get_code(fullname)
        except OSError:
            pass
        return self.source_to_code(self.get_data(self.path), self.path)
