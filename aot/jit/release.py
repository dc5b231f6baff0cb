"""Serve compiles from a release's recorded kernels."""

import functools
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass

from aot.errors import AotError, IntegrityError, NotFoundError, StoreError, UsageError
from aot.jit import nearest
from aot.jit.background import WRITES, Retries, Task
from aot.jit.entries import Trace, Traces
from aot.jit.log import warn_once
from aot.jit.settings import Settings
from aot.metrics.reporter import observe
from aot.model.catalog import Catalog, CatalogEntry
from aot.model.lowered import Lowered
from aot.runtime.cache import DiskCache
from aot.runtime.fetch import Fetcher
from aot.runtime.recorded import fetch_recorded
from aot.store import open_store, store_url
from aot.store.releases import refuted_key

_PACKS_IN_MEMORY = 4


def pin(settings: Settings) -> str:
    """Fetch the release into the disk cache, and return its digest.

    A store's failure is raised only if misses are errors. Otherwise the program can still compile.
    Under `AOT_TRUSTED_KEYS`, a release that is unsigned or altered is always an error.
    """
    fetcher, ref, machine = _fetcher(settings), settings.release or "", f"{platform.machine()}-"
    try:
        ref = fetcher.resolve(ref)
        fetch_recorded(fetcher, ref, lambda name: name.startswith(machine))
    except AotError as error:
        is_refused = fetcher.keys_file and isinstance(error, IntegrityError)
        if (
            settings.on_miss == "error"
            or is_refused
            or isinstance(error, NotFoundError | UsageError)
        ):
            raise
    return ref


def _fetcher(settings: Settings) -> Fetcher:
    return Fetcher(store_url(settings.store), DiskCache(settings.cache_dir), offline=False)


@dataclass(frozen=True)
class _Opened:
    digest: str
    catalog: Catalog
    entries: dict[str, CatalogEntry]


class ServedRelease:
    """The release that `settings` name. It is fetched beside the program, from the start.

    A release that cannot be had serves nothing, and `failure` gives the cause. If that is the
    store's, it is fetched again in the background.
    """

    def __init__(self, settings: Settings, built_for: str) -> None:
        self._ref, self._platform, self._failure = settings.release or "", built_for, ""
        self._is_absent = False  # The store answered that it has no such kernels.
        self._settings, self._fetcher = settings, _fetcher(settings)
        self._pack = functools.lru_cache(_PACKS_IN_MEMORY)(self._fetcher.recorded)
        self._opening, self._retries = Task(self._open), Retries()

    @property
    def digest(self) -> str:
        """The release's digest, or nothing if it cannot be had."""
        return opened.digest if (opened := self._opened()) else ""

    def traces(self, direct_key: str) -> Iterator[Traces]:
        opened = self._opened()
        if opened and (found := opened.catalog.traces.get(direct_key)):
            yield Traces(list(map(Trace.from_json, found)))

    def refute(self, direct_key: str) -> None:
        """Keep other machines from its direct entries, if this wrong one is among them."""
        opened, url = self._opened(), store_url(self._settings.store)
        if opened and direct_key in opened.catalog.traces and not self._settings.read_only:
            WRITES.add(lambda: open_store(url).put(refuted_key(opened.digest), direct_key.encode()))

    def code(self, key: str) -> Lowered | None:
        """The code of a release key, from a pack that was checked against its digest."""
        opened = self._opened()
        if not opened or not (entry := opened.entries.get(key)):
            return None
        try:
            pack = self._pack(opened.digest, entry.pack)
            return Lowered.decode(pack[entry.offset : entry.offset + entry.size])
        except AotError as error:
            self._fail(error)
            return None

    def failure(self, key: str) -> str:
        """Why `code` gave nothing, unless it is that the release lacks the key."""
        opened = self._opened()
        is_lacking = key not in opened.entries if opened else self._is_absent
        return "" if is_lacking else self._failure

    def why_absent(self, key: str, kernel: str, inputs: dict[str, str]) -> str:
        """What tells a compile that `code` lacks from the nearest one that was recorded."""
        opened = self._opened()
        if not opened or key in opened.entries:
            return self._failure or "its code did not load"
        same = [dict(one.inputs) for one in opened.catalog.entries if one.kernel == kernel]
        return nearest.difference(inputs, same) if same else "this kernel was never recorded"

    def _open(self) -> _Opened:
        digest = self._fetcher.resolve(self._ref)
        (catalog,) = fetch_recorded(self._fetcher, digest, lambda name: name == self._platform)
        if url := os.environ.get("AOT_METRICS_URL"):
            observe(url, digest, store_url(self._settings.store), self._settings.ref)
        return _Opened(digest, catalog, {entry.key: entry for entry in catalog.entries})

    def _reopen(self) -> None:
        opening = Task(self._open)
        opening.result()
        self._opening = opening

    def _opened(self) -> _Opened | None:
        try:
            return self._opening.result()
        except AotError as error:
            self._fail(error)
            self._is_absent = isinstance(error, NotFoundError)
            if isinstance(error, StoreError):
                self._retries.start(self._reopen)
            return None

    def _fail(self, error: AotError) -> None:
        self._failure = f"the release cannot be used: {str(error).rstrip('.')}"
        # The store's cache is away with it, and one warning is enough for both.
        warn_once("store" if isinstance(error, StoreError) else "release", f"{self._failure}.")
