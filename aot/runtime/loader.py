"""Opening a release, and finding its kernels."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from aot.arch import HOST
from aot.errors import NotFoundError, NoVariantError, suggest
from aot.labels import Label, find_label, spell
from aot.release import Kernel
from aot.runtime import native
from aot.runtime.cache import DiskCache
from aot.runtime.fetch import Fetcher
from aot.runtime.kernel import Route
from aot.runtime.locks import lock
from aot.store import store_url


def open(
    ref: str = "latest",
    *,
    store: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    offline: bool = False,
) -> "Kernels":
    """Open the release that `ref` names: a tag, or a digest.

    `store` defaults to `AOT_STORE`, and `cache_dir` to `AOT_CACHE_DIR`. With `offline`, the
    network is never used. Libraries are fetched and loaded when a call first needs them.
    """
    fetcher = Fetcher(store_url(store), DiskCache(cache_dir), offline)
    return Kernels(fetcher, fetcher.resolve(ref))


class Kernels:
    """An open release, as `aot.open` returns it. It never changes, whatever its tag does."""

    def __init__(self, fetcher: Fetcher, digest: str) -> None:
        self._fetcher, self._digest = fetcher, digest
        self._index = fetcher.index(digest)
        self._routes: dict[tuple[str, ...], Route] = {}
        self._asked: dict[object, Callable[..., None]] = {}
        self._natives: dict[str, native.Native] = {}

    @property
    def digest(self) -> str:
        return self._digest

    def __repr__(self) -> str:
        return f"<aot release {self.digest[:12]}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.kernels)

    def __len__(self) -> int:
        return len(self._index.kernels)

    def __contains__(self, name: object) -> bool:
        return name in self._index.kernels

    def __getitem__(self, name: str) -> Callable[..., None]:
        return self._asked.get(name) or self._asked.setdefault(name, self.get(name))

    def get(self, name: str, /, **labels: Any) -> Callable[..., None]:
        """The kernel `name`, with a value for each of its selectors and for any other axes."""
        question = name, repr(labels)
        if launcher := self._asked.get(question):
            return launcher
        kernel = self._index.kernels.get(name)
        if kernel is None:
            hint = suggest(str(name), self)
            raise NotFoundError(f"release {self.digest[:8]} has no kernel {name!r}. {hint}")
        chosen = self._choose(kernel, labels)
        key = name, *(f"{axis}={spell(label)}" for axis, label in chosen.items())
        route = self._routes.setdefault(key, Route(kernel, self.digest, chosen, self._load))
        self._asked[question] = route.launcher
        return route.launcher

    def stats(self) -> dict[str, Any]:
        """Counts since the release was opened, ready for JSON.

        `cache_hits` and `downloads` count libraries. `kernels` has each kernel's own `launches`
        and `misses`, and the `launches` of each variant that has run.
        """
        kernels: dict[str, dict[str, Any]] = {}
        for route in list(self._routes.values()):
            entry = kernels.setdefault(
                route.kernel.name, {"launches": 0, "misses": 0, "variants": {}}
            )
            entry["misses"] += route.misses
            for arch, library, counts in route.launches():
                for position, count in enumerate(counts):
                    if count:
                        labels = dict(library.description.members[position].labels)
                        fresh = {"arch": arch, "labels": labels, "launches": 0}
                        entry["variants"].setdefault((arch, position), fresh)["launches"] += count
                        entry["launches"] += count
        for entry in kernels.values():
            entry["variants"] = list(entry["variants"].values())
        return {
            "release": self.digest,
            "launches": sum(entry["launches"] for entry in kernels.values()),
            "misses": sum(entry["misses"] for entry in kernels.values()),
            "cache_hits": self._fetcher.cache_hits,
            "downloads": self._fetcher.downloads,
            "kernels": kernels,
        }

    def _choose(self, kernel: Kernel, given: dict[str, Any]) -> dict[str, Label]:
        what = f"{kernel.name!r} in release {self.digest[:8]}"
        for axis in given:
            if axis not in kernel.axes:
                raise NoVariantError(f"{what} has no axis {axis!r}. {suggest(axis, kernel.axes)}")
        chosen = {}
        for axis, labels in kernel.axes.items():
            if axis in given:
                position = find_label(labels, given[axis])
                if position is None:
                    raise NoVariantError(
                        f"no variant of {what} has {axis}={spell(given[axis])}: it has "
                        f"{spell(labels)}. Add it to matrix.{axis} in {kernel.manifest}"
                    )
                chosen[axis] = labels[position]
            elif axis in kernel.selectors:
                example = ", ".join(f"{name}={kernel.axes[name][0]!r}" for name in kernel.selectors)
                raise NoVariantError(
                    f"a call does not reveal the {axis} of {what}, one of {spell(labels)}. "
                    f"Name it, as in kernels.get({kernel.name!r}, {example})"
                )
        return chosen

    def _load(self, kernel: Kernel, arch: str) -> native.Native:
        library, platform = kernel.libraries[arch], self._index.platform
        with lock(library.digest):
            if library.digest not in self._natives:
                native.check_platform(platform, arch, library)
                data, path = self._fetcher.library(self.digest, library)
                flavour = None if arch == HOST else platform.cuda
                self._natives[library.digest] = native.load(library.digest, data, path, flavour)
            return self._natives[library.digest]
