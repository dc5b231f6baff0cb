"""Fetch and verify a release's files, from the disk cache or else from the store."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from aot.base.digests import digest, is_digest
from aot.base.locks import lock
from aot.base.logs import INFO, log
from aot.errors import NotFoundError, StoreError, UnreachableError
from aot.formats.index import Index, decode_indexes
from aot.model.kernel import Kernel, Library
from aot.store import WHEEL_FILE, WHEEL_FOLDER, Store, open_store, releases, store_url, tags
from aot.store.disk_cache import DiskCache, tag_file

if TYPE_CHECKING:
    from aot.formats.catalog import Catalog
    from aot.store.trust import Trust

T = TypeVar("T")

PARALLEL = 8


def release_store_url(location: str | os.PathLike[str] | None, ref: str) -> str:
    """Return where to load `ref` from. If no store is named, an installed wheel may have it."""
    url = store_url(location)
    if location or os.environ.get("AOT_STORE"):
        return url
    roots = (f"{entry or '.'}/{WHEEL_FOLDER}" for entry in sys.path)
    if found := list(filter(os.path.isdir, roots)):
        from aot.store import wheels

        return wheels.find(found, ref, url)
    return url


class Fetcher:
    def __init__(self, url: str, cache: DiskCache, offline: bool, fall_back: bool = True) -> None:
        self._url, self.cache = url, cache
        # A folder needs no network, so it is read even when offline.
        self._cache_only = offline and "://" in url
        self._offline, self._fall_back = offline, fall_back
        self._opened: Store | None = None
        self.cache_hits = self.downloads = 0
        self.keys_file = os.environ.get("AOT_TRUSTED_KEYS")
        self._checks: Trust | None = None

    @property
    def _trust(self) -> "Trust | None":
        if self.keys_file and not self._checks:
            from aot.store.trust import Trust

            self._checks = Trust(self.keys_file, self._url, self.cache)
        return self._checks

    def _ask(self, what: str, request: Callable[[Store], T], digest: str = "") -> T:
        """Ask the store for something that the cache did not give."""
        try:
            if self._cache_only:
                raise UnreachableError(
                    f"offline is set, and {what} is not in the cache at {self.cache.folder}. "
                    "Load it once with the network, or open a store that is a folder."
                )
            with lock("stores"):
                self._opened = self._opened or open_store(self._url)
            return request(self._opened)
        except UnreachableError as error:
            if digest in self.cache.damaged:
                cause = "offline is set." if self._cache_only else error
                raise UnreachableError(
                    f"{what} in the cache at {self.cache.folder} is damaged: it does not match "
                    f"its digest. It cannot be fetched again, because {cause}"
                ) from None
            raise self._blame_cache(error) from None

    def _blame_cache(self, error: UnreachableError) -> UnreachableError:
        """A cache that cannot be read must not pass for one that lacks the file."""
        cause = f"the cache at {self.cache.folder} is unreadable: {self.cache.read_failure}."
        if not self.cache.read_failure or cause in str(error):
            return error
        advice = "Check its permissions. A user who fills it for others needs a umask of 022."
        start = "offline is set, and" if self._cache_only else f"{error} Also,"
        return UnreachableError(f"{start} {cause} {advice}")

    def resolve(self, ref: str) -> str:
        if is_digest(ref):
            return ref
        tags.check_tag(ref)
        try:
            release, move = self._ask(f"the tag {ref!r}", lambda store: self._read_tag(store, ref))
        except NotFoundError:
            for kind in ("tag", "warm"):
                self.cache.remove(tag_file(self._url, ref, kind))
            raise
        except UnreachableError as error:
            if not self._fall_back:
                raise
            return self._recall(ref, error)
        log(__name__, INFO, "%s in %s is release %s", ref, self._url, release)
        name = tag_file(self._url, ref)
        if (before := self.cache.read_unverified(name)) != release.encode():
            if before and self.cache.is_private(name):
                from aot.store.fallback import keep_warmest

                keep_warmest(self.cache, self._url, ref, move)
            self.cache.write(name, release.encode())
        return release

    def _read_tag(self, store: Store, ref: str) -> tuple[str, tags.Move | None]:
        trust, key = self._trust, tags.current_key(ref)
        move = trust.read_tag(store, ref) if trust else tags.read_move(store, key)
        return move.release if move else tags.resolve_prefix(store, ref), move

    def _recall(self, ref: str, error: UnreachableError) -> str:
        """Return the release to use for a tag when the store cannot be asked."""
        known = self.cache.last_known(self._url, ref)
        if known is None:
            raise self._blame_cache(error) from None
        if self._trust:
            self._trust.check_last_known(ref, known)
        earlier = self.cache.last_known(self._url, ref, "warm")
        if earlier and (not self._trust or self._trust.has_named(ref, earlier)):
            from aot.store.fallback import is_warmer

            if is_warmer(self.cache, earlier, known):
                message = (
                    f"using release {earlier[:12]}, which {ref!r} named before {known[:12]}, "
                    "because the cache lacks some of the newer one. `aot fetch` completes it."
                )
                cause = "" if self._offline else f" The store was not used: {error}"
                warnings.warn(message + cause, RuntimeWarning, stacklevel=4)
                return earlier
        if not self._offline:
            message = f"using release {known[:12]}, which {ref!r} last named, because {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return known

    def indexes(self, release: str) -> list[Index]:
        def read(store: Store) -> bytes:
            return releases.read_index_bytes(store, release)

        download = partial(self._ask, f"release {release[:12]}", read, release)
        data, _ = self.cache.read_through(f"{release}.json", release, download)
        if self._trust:
            what, key = f"the signature of release {release[:12]}", releases.signature_key(release)
            self._trust.check_release(release, data, lambda: self._ask(what, lambda s: s.get(key)))
        indexes = decode_indexes(data, release)
        if indexes[1:] and os.path.isfile(f"{self._url}/{WHEEL_FILE}"):
            from aot.store import wheels

            return wheels.held_indexes(self._url, indexes)
        return indexes

    def signatures(self, release: str, kernel: Kernel) -> bytes:
        what = f"the signatures of {kernel.name!r}"
        return self._blob(what, release, "signatures", kernel.signatures, "json")[0]

    def recorded(self, release: str, digest: str) -> bytes:
        """Return the verified bytes of a catalog, or of a pack of recorded kernels."""
        what = f"the recorded kernels of release {release[:12]}"
        return self._blob(what, release, "recorded", digest, "jit")[0]

    def catalogs(
        self, release: str, machine: str = "", with_packs: bool = False
    ) -> list["Catalog"]:
        """Return the catalogs for a kind of host, or for all. With none, raise `NotFoundError`."""
        from aot.formats.catalog import Catalog

        held = [one for one in self.indexes(release) if one.recorded]
        wanted = [one.recorded for one in held if machine in ("", one.platform.machine)]
        if not wanted:
            only = f" for this machine, only for {', '.join(one.platform.name for one in held)}"
            raise NotFoundError(
                f"release {release[:12]} has no recorded kernels{only * bool(held)}. "
                "Make a record with `aot run --record`, and give it to `aot build`."
            )
        found = [Catalog.decode(self.recorded(release, str(name)), release) for name in wanted]
        if with_packs:
            from concurrent.futures import ThreadPoolExecutor

            packs = [pack for catalog in found for pack in catalog.packs]
            with ThreadPoolExecutor(PARALLEL) as pool:
                list(pool.map(lambda pack: len(self.recorded(release, pack)), packs))
        return found

    def times(self, release: str) -> dict[str, float]:
        """Return the seconds that each recorded compile took, where they are known."""
        name = f"{digest(releases.times_key(release).encode())}.json"
        if (data := self.cache.read_unverified(name)) is None:
            with suppress(StoreError):
                data = self._ask("its times", lambda store: store.get(releases.times_key(release)))
                self.cache.write(name, data or b"")
        return releases.read_times(release, data)

    def library(self, release: str, library: Library) -> tuple[bytes, str | None, float | None]:
        """Return the library's verified bytes, its path and the seconds that its download took.

        The path is None unless a cached copy is safe to load. The time is None on a cache hit.
        """
        what, name = f"the library {library.digest[:12]}", f"{library.digest}.so"
        data, seconds = self._blob(what, release, "libraries", library.digest, "so")
        is_kept = seconds is None or self.cache.read(name, library.digest) is not None
        path = self.cache.path(name) if is_kept and self.cache.is_private(name) else None
        return data, path, seconds

    def _blob(
        self, what: str, release: str, kind: str, digest: str, suffix: str
    ) -> tuple[bytes, float | None]:
        def read(store: Store) -> bytes:
            return releases.read_blob(store, release, kind, digest)

        download = partial(self._ask, what, read, digest)
        data, seconds = self.cache.read_through(f"{digest}.{suffix}", digest, download)
        if kind != "signatures":
            with lock("counters"):
                self.cache_hits += seconds is None
                self.downloads += seconds is not None
        return data, seconds
