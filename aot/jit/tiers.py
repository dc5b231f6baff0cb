"""Find and save entries: on the local disk first, and then in the shared store."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from aot.errors import AotError, StoreError
from aot.jit.background import WRITES
from aot.jit.bundles import Bundles
from aot.jit.entries import REFUTED, Code, History, Traces
from aot.jit.log import warn_once
from aot.jit.settings import Settings
from aot.jit.shared_store import SharedStore
from aot.model.digests import digest
from aot.runtime.cache import DiskCache
from aot.runtime.locks import lock

if TYPE_CHECKING:
    from aot.jit.release import ServedRelease

E = TypeVar("E", Code, Traces, History)

# `aot gc` goes by the time of writing, so an entry that is still in use is written again.
_REFRESH_SECONDS = 7 * 86400
_COMPILE_WAIT_SECONDS = 600


@dataclass
class Failures:
    """Why a search may have found nothing, though the entry was saved."""

    unanswered: str = ""  # the cause, if the store or the disk could not be read
    damaged: bool = False


class Tiers:
    """Entries by kind and digest. One that cannot be read or trusted is never returned."""

    def __init__(self, settings: Settings, release: "ServedRelease | None" = None) -> None:
        self._disk, self.release = DiskCache(settings.cache_dir), release
        # Where only a release may serve, the store's cache has no say in which code that is.
        url = None if release and settings.on_miss == "error" else settings.store
        # Other processes copy a store's unsigned entries to the disk, so these files are apart.
        self._namespace = "compiled here: " if settings.trusted_keys else ""
        if settings.trusted_keys and url and not release:
            warn_once(
                "unsigned",
                f"the cache in {url} is not used, because it is unsigned and AOT_TRUSTED_KEYS is "
                "set. Serve a signed release with --release.",
            )
        self._shared = SharedStore(url, settings) if url and not settings.trusted_keys else None
        self._bundles = Bundles(self._shared) if self._shared and self._shared.is_remote else None

    def find(self, kind: type[E], name: str, failures: Failures | None = None) -> Iterator[E]:
        """The local entry, and then the store's. The store is not asked until it is needed."""
        key, failures = kind.key(name), failures or Failures()
        local = _decode(kind, key, self._read(key, failures), failures)
        if local:
            if self._shared and self._shared.writable and not self._is_shared(key):
                self._share(key, local)
            yield local
        if self.release and kind is Traces:
            yield from self.release.traces(name)  # type: ignore[misc]
        try:
            for data in self._copies(kind, key):
                shared = _decode(kind, key, data, failures)
                if shared and shared != local:
                    WRITES.add(partial(self._keep_download, key, shared, data))
                    if self._bundles:
                        self._bundles.add(key, data)
                    yield shared
        except StoreError as error:
            failures.unanswered = str(error)

    def save(self, name: str, entry: E) -> None:
        """Write to the disk now, for the processes that wait, and to the store later."""
        key = entry.key(name)
        data = entry.encode(key)
        self._write(key, entry, data)
        self._share(key, entry)
        if self._bundles:
            self._bundles.add(key, data)

    @contextlib.contextmanager
    def compiling(self, name: str) -> Iterator[None]:
        """Let one of the threads and processes that share the disk cache compile `name`."""
        with lock(name), self._disk.downloading(name, _COMPILE_WAIT_SECONDS):
            yield

    def _copies(self, kind: type[E], key: str) -> Iterator[bytes]:
        if self._bundles and kind is not History:
            yield from self._bundles.copies(key)
        elif self._shared and (data := self._shared.get(key)) is not None:
            yield data

    def _read(self, key: str, failures: Failures) -> bytes | None:
        self._disk.read_failure = ""
        data = self._disk.read_own(self._file(key))
        if data is None and (cause := self._disk.read_failure):
            failures.unanswered = f"the cache at {self._disk.folder} cannot be read: {cause}"
            warn_once("disk", f"{failures.unanswered}. Check its permissions, or AOT_CACHE_DIR.")
        return data

    def _write(self, key: str, entry: E, data: bytes) -> None:
        if older := _decode(type(entry), key, self._disk.read_own(self._file(key)), Failures()):
            data = entry.merged(older).encode(key)
        if not self._disk.write(self._file(key), data):
            warn_once(
                "disk",
                f"cannot keep kernels in {self._disk.folder}: {self._disk.write_failure}. "
                "Correct that, or set AOT_CACHE_DIR to another folder.",
            )

    def _keep_download(self, key: str, entry: E, data: bytes) -> None:
        self._write(key, entry, data)
        self._mark_shared(key)

    def _share(self, key: str, entry: E) -> None:
        if self._shared and self._shared.writable:
            WRITES.add(partial(self._shared.upload, key, partial(self._upload, key, entry)))

    def _upload(self, key: str, entry: E) -> None:
        assert self._shared is not None
        if not self._shared.writable:
            return
        older = None if isinstance(entry, Code) else self._shared.get(key)
        if known := _decode(type(entry), key, older, Failures()):
            entry = entry.merged(known)
        if isinstance(entry, Traces) and any(trace.refuted for trace in entry.traces):
            # Bundles still hold the entry as it was.
            self._shared.put(REFUTED + key.rpartition("/")[2], b"refuted\n")
        if self._shared.put(key, entry.encode(key)):
            self._mark_shared(key)

    # A small file notes when the store was last known to hold an entry. With none, a local hit
    # is uploaded: the store was away, or is another one, or the compiling process was killed.

    def _mark_shared(self, key: str) -> None:
        if self._shared and not self._shared.is_read_only:
            self._disk.write(self._marker(key), str(int(time.time())).encode())

    def _is_shared(self, key: str) -> bool:
        marked = self._disk.read_own(self._marker(key)) or b""
        return marked.isdigit() and time.time() - int(marked) < _REFRESH_SECONDS

    def _marker(self, key: str) -> str:
        return self._file(f"{key} in {self._shared and self._shared.url}")

    def _file(self, key: str) -> str:
        return f"{digest(os.fsencode(self._namespace + key))}.jit"


def _decode(kind: type[E], key: str, data: bytes | None, failures: Failures) -> E | None:
    try:
        return None if data is None else kind.decode(key, data)
    except (AotError, ValueError, TypeError, LookupError) as error:
        failures.damaged = True
        warn_once("damage", f"ignoring a cache entry that cannot be read: {error}")
        return None
