"""Serve compiles from a release's recorded kernels."""

import functools
import math
import os
import platform
from collections import defaultdict

from aot.base.background import Task
from aot.base.breaker import Breaker
from aot.base.codec import decoding
from aot.base.logs import warn_once
from aot.cache.settings import Settings
from aot.cache.toolchains import Miss, Toolchains
from aot.compilers.interface import Pending
from aot.errors import AotError, IntegrityError, NotFoundError, StoreError, UsageError
from aot.formats import artifact, explain
from aot.formats.artifact import Artifact
from aot.formats.catalog import Catalog, CatalogEntry
from aot.store import store_url
from aot.store.disk_cache import DiskCache
from aot.store.fetch import Fetcher

_PACKS_IN_MEMORY = 4


def pin(settings: Settings) -> tuple[str, list[Catalog]]:
    """Fetch the release into the disk cache, and return its digest and this machine's catalogs.

    A store's failure is raised only if misses are errors. Otherwise the program can still compile.
    Under `AOT_TRUSTED_KEYS`, a release that is unsigned or altered is always an error.
    """
    fetcher, ref = _fetcher(settings), settings.release or ""
    try:
        ref = fetcher.resolve(ref)
        fetcher.times(ref)
        return ref, fetcher.catalogs(ref, platform.machine(), with_packs=True)
    except AotError as error:
        is_refused = fetcher.keys_file and isinstance(error, IntegrityError)
        is_mistaken = isinstance(error, NotFoundError | UsageError)
        if settings.on_miss == "error" or is_refused or is_mistaken:
            raise
    return ref, []


def _fetcher(settings: Settings) -> Fetcher:
    return Fetcher(store_url(settings.store), DiskCache(settings.cache_dir), offline=False)


class _Opened:
    def __init__(self, digest: str, catalogs: list[Catalog], seconds: dict[str, float]) -> None:
        self.digest, self.seconds = digest, seconds
        self.compilers = {name for catalog in catalogs for name in catalog.compilers}
        self.entries = {one.key: one for catalog in catalogs for one in catalog.entries}
        self.by_kernel: dict[str, list[CatalogEntry]] = defaultdict(list)
        for one in self.entries.values():
            self.by_kernel[one.kernel].append(one)


class ServedRelease:
    """The release that `settings` name. It is opened beside the program, from the start.

    A release that cannot be had serves nothing. If the store is the cause, it is opened again in
    the background.
    """

    def __init__(self, settings: Settings, toolchains: Toolchains) -> None:
        self._settings, self._toolchains, self._fetcher = settings, toolchains, _fetcher(settings)
        self._pack = functools.lru_cache(_PACKS_IN_MEMORY)(self._fetcher.recorded)
        self._opening, self._outage = Task(self._open), Breaker()

    @property
    def digest(self) -> str:
        """The release's digest, or nothing if it cannot be had."""
        return opened.digest if isinstance(opened := self._opened(), _Opened) else ""

    def covers(self, compiler: str) -> bool:
        """Return whether it was recorded with this compiler, or may have been."""
        return isinstance(opened := self._opened(), Miss) or compiler in opened.compilers

    def find(self, pending: Pending) -> Artifact | Miss:
        """Return the compile's files, from a pack that was checked against its digest."""
        if isinstance(opened := self._opened(), Miss):
            return opened
        if entry := opened.entries.get(self._toolchains.key(pending, portable=True)):
            try:
                return Artifact(self.files(entry), opened.seconds.get(entry.key, 0))
            except AotError as error:
                return _failure(error)
        if same := [one.inputs for one in self.named(pending.kernel)]:
            return Miss(explain.difference(self._toolchains.inputs(pending, portable=True), same))
        return Miss("this kernel was never recorded")

    def named(self, kernel: str) -> list[CatalogEntry]:
        return (
            opened.by_kernel.get(kernel, [])
            if isinstance(opened := self._opened(), _Opened)
            else []
        )

    def files(self, entry: CatalogEntry) -> artifact.Files:
        with decoding(f"the code of {entry.kernel}"):
            return artifact.split(entry.cut(self._pack(self.digest, entry.pack)))

    def _open(self) -> _Opened:
        digest = self._fetcher.resolve(self._settings.release or "")
        catalogs = self._fetcher.catalogs(digest, platform.machine())
        if url := os.environ.get("AOT_METRICS_URL"):
            from aot.metrics.reporter import observe

            observe(url, digest, store_url(self._settings.store), self._settings.ref)
        return _Opened(digest, catalogs, self._fetcher.times(digest))

    def _reopen(self) -> None:
        opening = Task(self._open)
        opening.result()
        self._opening = opening

    def _opened(self) -> _Opened | Miss:
        try:
            return self._opening.result()
        except AotError as error:
            if isinstance(error, StoreError):
                self._outage.trip(str(error), math.inf, self._reopen)
            return _failure(error)


def _failure(error: AotError) -> Miss:
    cause = f"the release cannot be used: {str(error).rstrip('.')}"
    # The store's cache is away with it, and one warning is enough for both.
    warn_once("store" if isinstance(error, StoreError) else "release", f"{cause}.")
    return Miss(cause, not isinstance(error, NotFoundError))
