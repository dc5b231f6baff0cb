"""Opening a release, and finding its kernels."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from aot.base.locks import lock
from aot.errors import NotFoundError, NoVariantError, StoreError, suggest
from aot.loader import compatibility, native
from aot.loader.kernel import Route
from aot.model.kernel import Kernel, choose_labels
from aot.model.labels import spell
from aot.store.disk_cache import DiskCache
from aot.store.fetch import PARALLEL, Fetcher, release_store_url

if TYPE_CHECKING:
    from aot.metrics.observer import ReleaseObserver


def open(
    ref: str = "latest",
    *,
    store: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    offline: bool = False,
) -> "Kernels":
    """Open a release, to launch its kernels.

    Each library is fetched, checked against its digest and loaded when a call first needs it.

    Args:
        ref: A tag, or a release's digest.
        store: A folder, an `http(s)://` URL or `s3://bucket/prefix`. The default is
            `$AOT_STORE`, or else `./.aot/store`, or else the installed wheel that has `ref`.
        cache_dir: The disk cache. The default is `$AOT_CACHE_DIR`, or else
            `$XDG_CACHE_HOME/cute-aot`.
        offline: Make no network request. Read only the disk cache, or a store that is a folder.

    Raises:
        NotFoundError: The store has no such tag or release.
        StoreError: The store is unreachable or denies access, and the disk cache cannot be used.
        IntegrityError: The tag or the release's index is corrupt. Or `$AOT_TRUSTED_KEYS` is
            set, and one of them lacks a trusted signature or the tag was set back.
        CompatibilityError: The release needs a newer version of cute-aot.
        UsageError: `ref`, `store` or a setting is malformed, or two wheels have `ref`.

    Example:
        >>> kernels = aot.open("latest", store=".aot/store")
        >>> x, y = np.ones(2, np.float32), np.empty(2, np.float32)
        >>> kernels["scale"](x, y, 3.0)
        >>> y.tolist()
        [3.0, 3.0]
    """
    url = release_store_url(store, ref)
    fetcher = Fetcher(url, DiskCache(cache_dir), offline)
    kernels = Kernels(fetcher, fetcher.resolve(ref))
    kernels._origin = url, cache_dir, offline
    if metrics := os.environ.get("AOT_METRICS_URL"):
        from aot.metrics.reporter import observe

        kernels._observer = observe(metrics, kernels.digest, url, ref)
    return kernels


def _reopen(digest: str, store: str | None, cache_dir: Any, offline: bool) -> "Kernels":
    """Open a pickled release. Its digest pins the bytes, so this machine's store will do too."""
    try:
        return open(digest, store=store, cache_dir=cache_dir, offline=offline)
    except (NotFoundError, StoreError) as error:
        try:
            return open(digest, offline=offline)
        except (NotFoundError, StoreError):
            raise error from None


def _get_again(kernels: "Kernels", name: str, labels: dict[str, Any]) -> Callable[..., None]:
    return kernels.get(name, **labels)


class Kernels:
    """An open release. Create one with `aot.open`. It stays the same when its tag moves.

    `kernels[name]` is short for `kernels.get(name)`. Iteration, `len` and `in` work on the
    kernels' names. A copy of it or of a kernel is the same object, and a pickle holds only the
    release's digest and where it was found.

    Example:
        >>> kernels = aot.open("latest")
        >>> list(kernels), "softmax" in kernels
        (['scale'], False)
    """

    def __init__(self, fetcher: Fetcher, digest: str) -> None:
        self._fetcher, self._digest = fetcher, digest
        self._index = compatibility.choose(fetcher.indexes(digest))
        self._routes: dict[tuple[str, ...], Route] = {}
        self._asked: dict[object, Callable[..., None]] = {}
        self._natives: dict[str, native.Native] = {}
        self._observer: ReleaseObserver | None = None
        self._origin: tuple[str, Any, bool] = "", None, False  # The arguments of `open`.

    def __reduce__(self) -> tuple[Any, ...]:
        from aot.base.redaction import redact

        store, *others = self._origin
        # People share pickles, so an address with a secret stays out.
        return _reopen, (self.digest, store if redact(store) == store else None, *others)

    def __copy__(self) -> "Kernels":
        return self

    def __deepcopy__(self, memo: object) -> "Kernels":
        return self

    @property
    def digest(self) -> str:
        """The release's SHA-256 digest. Pass it to `aot.open` to pin this exact release.

        Example:
            >>> pinned = aot.open(aot.open("latest").digest)
            >>> len(pinned.digest)
            64
        """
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
        """Return a function that launches a kernel.

        The function takes the manifest's `args` by position or name, and runs the best variant that
        accepts them. If there is none, it raises `NoVariantError` and launches nothing.

        Args:
            name: The kernel's name.
            **labels: A value for each selector. A value for any other axis restricts the
                function to the variants that have it.

        Raises:
            NotFoundError: The release has no such kernel.
            NoVariantError: A selector is missing, or an axis or a value is unknown.

        Example:
            >>> scale = aot.open("latest").get("scale", dtype="float32")
            >>> x, y = np.ones(2, np.float32), np.empty(2, np.float32)
            >>> scale(x, y, 2.0)
            >>> y.tolist()
            [2.0, 2.0]
        """
        question = name, repr(labels)
        if launcher := self._asked.get(question):
            return launcher
        try:
            kernel = self._kernel(name)
            chosen = choose_labels(kernel, self.digest, labels)
        except (NotFoundError, NoVariantError):
            if self._observer:
                self._observer.refused(name, self._index.kernels.get(name), labels)
            raise
        key = name, *(f"{axis}={spell(label)}" for axis, label in chosen.items())
        signatures = functools.partial(self._fetcher.signatures, self.digest, kernel)
        fresh = Route(kernel, self.digest, chosen, self._load, signatures, self._observer)
        fresh.launcher.origin = _get_again, (self, name, chosen)
        route = self._routes.setdefault(key, fresh)
        self._asked[question] = route.launcher
        return route.launcher

    def preload(self, *names: str) -> None:
        """Fetch and load libraries now, so that later calls need neither the store nor the cache.

        It loads, in parallel, the libraries that this machine can run. It starts the CUDA driver
        if the release has GPU libraries, so call it after any `fork`.

        Args:
            *names: The kernels to load. The default is all of them.

        Raises:
            NotFoundError: The release has no such kernel.
            StoreError: A library could not be downloaded.
            IntegrityError: A library does not match its digest.
            CompatibilityError: This machine lacks something that a library needs.

        Example:
            >>> kernels = aot.open("latest")
            >>> kernels.preload("scale")
        """
        from concurrent.futures import ThreadPoolExecutor

        kernels = [self._kernel(name) for name in names or self]
        chips = compatibility.chips_here(self._index)
        wanted = [(k, arch) for k in kernels for arch in compatibility.archs_for(k, chips)]
        with ThreadPoolExecutor(PARALLEL) as pool:
            list(pool.map(lambda library: self._load(*library), wanted))

    def stats(self) -> dict[str, Any]:
        """Return the counters since the release was opened, as a JSON-serialisable dict.

        Returns:
            The digest as `release`, the totals `launches` and `misses`, and the numbers of
            libraries that were `cache_hits` or `downloads`. `kernels` maps each kernel's name to
            its own `launches` and `misses`, and to the `variants` that have run.

        Example:
            >>> kernels = aot.open("latest")
            >>> kernels["scale"](np.ones(2, np.float32), np.empty(2, np.float32), 2.0)
            >>> kernels.stats()["kernels"]["scale"]["variants"]
            [{'arch': 'host', 'labels': {'dtype': 'float32'}, 'launches': 1}]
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

    def _kernel(self, name: str) -> Kernel:
        if name not in self._index.kernels:
            hint = suggest(str(name), self)
            raise NotFoundError(f"release {self.digest[:8]} has no kernel {name!r}. {hint}")
        return self._index.kernels[name]

    def _load(self, kernel: Kernel, arch: str) -> native.Native:
        library, platform = kernel.libraries[arch], self._index.platform
        with lock(library.digest):
            if library.digest not in self._natives:
                compatibility.check(platform, arch, library)
                data, path, seconds = self._fetcher.library(self.digest, library)
                if self._observer:
                    self._observer.fetched(kernel, seconds)
                self._natives[library.digest] = native.load(library.digest, data, path)
            return self._natives[library.digest]
