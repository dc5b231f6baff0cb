"""Fetch and verify a release's files, from the disk cache or else from the store."""

import os
import time
import warnings

from aot.errors import NotFoundError, StoreError, UnreachableError
from aot.model.digests import is_digest
from aot.model.release import Index, Kernel, Library, decode_indexes
from aot.runtime.cache import DiskCache
from aot.runtime.locks import lock
from aot.store import WHEEL_FILE, Store, open_store, releases, tags
from aot.store.logs import INFO, log

PARALLEL = 8


class Fetcher:
    def __init__(self, url: str, cache: DiskCache, offline: bool, fall_back: bool = True) -> None:
        self._url, self.cache = url, cache
        # A folder needs no network, so it is read even when offline.
        self._cache_only = offline and "://" in url
        self._offline, self._fall_back = offline, fall_back
        self._opened: Store | None = None
        self.cache_hits = self.downloads = 0

    def _store(self, what: str) -> Store:
        if self._cache_only:
            raise UnreachableError(
                f"offline is set, and {what} is not in the cache at {self.cache.folder}. "
                "Load it once with the network, or open a store that is a folder."
            )
        with lock("stores"):
            self._opened = self._opened or open_store(self._url)
        return self._opened

    def resolve(self, ref: str) -> str:
        if is_digest(ref):
            return ref
        tags.check_tag(ref)
        try:
            release = tags.resolve(self._store(f"the tag {ref!r}"), ref)
        except NotFoundError:
            self.cache.remember(self._url, ref, None)
            raise
        except UnreachableError as error:
            known = self.cache.last_known(self._url, ref)
            if known is None or not self._fall_back:
                raise
            if not self._offline:
                message = f"using release {known[:12]}, which {ref!r} last named, because {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return known
        log(__name__, INFO, "%s in %s is release %s", ref, self._url, release)
        self.cache.remember(self._url, ref, release)
        return release

    def indexes(self, release: str) -> list[Index]:
        name = f"{release}.json"
        data = self.cache.read(name, release)
        if data is None:
            data = releases.read_index_bytes(self._store(f"release {release[:12]}"), release)
            self.cache.write(name, data)
        indexes = decode_indexes(data, release)
        if indexes[1:] and os.path.isfile(f"{self._url}/{WHEEL_FILE}"):
            from aot.store import wheels

            return wheels.held_indexes(self._url, indexes)
        return indexes

    def signatures(self, release: str, kernel: Kernel) -> bytes:
        name = f"{kernel.signatures}.json"
        data = self.cache.read(name, kernel.signatures)
        if data is None:
            store = self._store(f"the signatures of {kernel.name!r}")
            data = releases.read_blob(store, release, "signatures", kernel.signatures)
            self.cache.write(name, data)
        return data

    def recorded(self, release: str, digest: str) -> bytes:
        """Return the verified bytes of a catalog, or of a pack of recorded kernels."""
        name = f"{digest}.jit"
        data, is_download = self.cache.read(name, digest), False
        if data is None:
            store = self._store(f"the recorded kernels of release {release[:12]}")
            with lock(name), self.cache.downloading(name):
                data = self.cache.read(name, digest)
                if data is None:
                    data = releases.read_blob(store, release, "recorded", digest)
                    is_download = True
                    self.cache.write(name, data)
        with lock("counters"):
            self.cache_hits += not is_download
            self.downloads += is_download
        return data

    def is_refuted(self, release: str, catalog: str) -> bool:
        """Return whether the release's direct entries are known to be wrong.

        As for a cached entry, the store is asked only by a machine that has yet to download them.
        """
        name = f"{release}.refuted"
        if not os.path.exists(self.cache.path(f"{catalog}.jit") or ""):
            try:
                found = self._store("its state").get(releases.refuted_key(release))
            except StoreError as error:
                if isinstance(error, UnreachableError):
                    raise
                found = None  # S3 refuses an absent key to a reader who may not list.
            if found is not None:
                self.cache.write(name, found)
                return True
        return os.path.exists(self.cache.path(name) or "")

    def library(self, release: str, library: Library) -> tuple[bytes, str | None, float | None]:
        """Return the library's verified bytes, its path and the seconds that its download took.

        The path is None unless a cached copy is safe to load. The time is None on a cache hit.
        """
        seconds, on_disk = None, True
        name = f"{library.digest}.so"
        data = self.cache.read(name, library.digest)
        if data is None:
            store = self._store(f"the library {library.digest[:12]}")
            with lock(name), self.cache.downloading(name):
                data = self.cache.read(name, library.digest)
                if data is None:
                    start = time.monotonic()
                    data = releases.read_blob(store, release, "libraries", library.digest)
                    seconds = time.monotonic() - start
                    log(__name__, INFO, "fetched %s: %d bytes in %.3f s", name, len(data), seconds)
                    on_disk = self.cache.write(name, data)
        with lock("counters"):
            self.cache_hits += seconds is None
            self.downloads += seconds is not None
        path = self.cache.path(name) if on_disk and self.cache.is_private(name) else None
        return data, path, seconds
