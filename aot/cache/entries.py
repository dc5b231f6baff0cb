"""Find and save the cache's entries: on the local disk first, and then in the shared store."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from typing import TypeVar

from aot.base.background import WRITES
from aot.base.digests import digest, digest_json
from aot.base.logs import tolerating, warn_once
from aot.cache.settings import Settings
from aot.cache.shared_store import SharedStore
from aot.cache.toolchains import Miss, Toolchains
from aot.compilers.interface import Pending
from aot.errors import AotError, StoreError
from aot.formats import entries, explain
from aot.formats.artifact import Artifact
from aot.formats.entries import Compile
from aot.store.disk_cache import DiskCache

T = TypeVar("T")

# `aot gc` goes by the time of writing, so an entry that is still in use is written again.
_REFRESH_SECONDS = 7 * 86400
# Ranks that wait must still reach their next collective within NCCL's timeout of 600 s.
_COMPILE_WAIT_SECONDS = 300
_HISTORY_LENGTH = 32
_LOST = Miss("it was compiled before, and its entry has been removed or damaged")


class Entries:
    """An entry that cannot be read or trusted is never returned."""

    def __init__(self, settings: Settings, toolchains: Toolchains) -> None:
        self._disk, self._toolchains = DiskCache(settings.cache_dir), toolchains
        # Where only a release may serve, the store's cache has no say in which code that is.
        url = None if settings.release and settings.on_miss == "error" else settings.store
        # Other processes copy a store's unsigned entries to the disk, so these files are apart.
        self._namespace = "compiled here: " if settings.trusted_keys else ""
        if settings.trusted_keys and url and not settings.release:
            warn_once(
                "unsigned",
                f"the cache in {url} is not used, because it is unsigned and AOT_TRUSTED_KEYS is "
                "set. Serve a signed release with --release.",
            )
        self._shared = SharedStore(url, settings) if url and not settings.trusted_keys else None

    def find(self, pending: Pending, *, is_local: bool = False) -> Artifact | Miss:
        key, miss = self._code_key(pending), Miss()
        if pending.kind == "tuning" and self._shared and not is_local:
            # This disk may hold a result that never reached the store, which may have another.
            with suppress(StoreError):
                local = self._read(key)
                if local and not self._is_shared(key) and (first := self._share_first(key, local)):
                    return first
        try:
            if data := self._disk.read_own(self._file(key)):
                if found := _decoded(entries.decode_code, key, data):
                    if pending.kind != "tuning" and not self._is_shared(key):
                        self._share(key, lambda: data)
                    return found
                miss = _LOST
        except StoreError as error:
            warn_once("disk", f"{error}. Check its permissions, or AOT_CACHE_DIR.")
            miss = Miss(str(error), True)
        try:
            if self._shared and not is_local and (shared := self._shared.get_in_sequence(key)):
                if found := _decoded(entries.decode_code, key, shared):
                    WRITES.add(partial(self._keep_download, key, shared))
                return found or _LOST
        except StoreError as error:
            miss = Miss(str(error), True)
        return miss

    def explain(self, pending: Pending, found: Artifact | Miss) -> Miss:
        """Say why `found` did not serve, if need be by the most similar earlier compile."""
        if not isinstance(found, Miss) or found.reason:
            return found if isinstance(found, Miss) else _LOST
        key, this = entries.history_key(digest_json(pending.kernel)), self._compile(pending)
        earlier = [*self._history(key, self._read), *self._history(key, self._download)]
        if any(one.key == this.key for one in earlier):
            return _LOST
        if not earlier:
            return Miss("no earlier compile of this kernel is in the cache")
        return Miss(explain.difference(this.inputs, [one.inputs for one in earlier]))

    def compiling(self, pending: Pending) -> AbstractContextManager[None]:
        """Let one of the threads and processes that share the disk cache compile this."""
        if not self._is_worth_waiting:
            return nullcontext()
        key = self._toolchains.key(pending, portable=False)
        return self._disk.turn(key, f"compiling {pending.kernel}", _COMPILE_WAIT_SECONDS)

    @cached_property
    def _is_worth_waiting(self) -> bool:
        return self._disk.keeps_own()

    def save(self, pending: Pending, made: Artifact) -> Artifact | None:
        """Write to the disk now, for the processes that wait, and to the store later.

        A tuning result goes to the store at once. If one is there already, that is returned.
        """
        first = None
        with tolerating("save a cache entry"):
            key = self._code_key(pending)
            self._write(key, data := entries.encode_code(key, pending.compiler, made))
            if pending.kind == "tuning":
                first = self._share_first(key, data)
            else:
                self._share(key, lambda: data)
            history, this = entries.history_key(digest_json(pending.kernel)), self._compile(pending)

            def extended(read: Callable[[str], bytes | None]) -> bytes:
                rest = [one for one in self._history(history, read) if one.key != this.key]
                return entries.encode_history(history, [this, *rest][:_HISTORY_LENGTH])

            self._write(history, extended(self._read))
            self._share(history, partial(extended, self._download))
        return first

    def _share_first(self, key: str, data: bytes) -> Artifact | None:
        """Offer a result to the store, and keep and return the one that the store then has."""
        with suppress(StoreError):
            stored = self._shared and self._shared.put_first(key, data)
            if stored and (first := _decoded(entries.decode_code, key, stored)):
                self._keep_download(key, stored)
                return first
            if stored:  # It is damaged, so no machine can be using it.
                self._share(key, lambda: data)
        return None

    def _code_key(self, pending: Pending) -> str:
        return entries.code_key(self._toolchains.key(pending, portable=False))

    def _compile(self, pending: Pending) -> Compile:
        toolchains = self._toolchains
        return Compile(
            toolchains.key(pending, portable=False), toolchains.inputs(pending, portable=False)
        )

    def _history(self, key: str, read: Callable[[str], bytes | None]) -> list[Compile]:
        try:
            data = read(key)
        except StoreError:  # A history only explains, so a compile does without.
            return []
        return (data and _decoded(entries.decode_history, key, data)) or []

    def _read(self, key: str) -> bytes | None:
        return self._disk.read_own(self._file(key))

    def _download(self, key: str) -> bytes | None:
        return self._shared.get(key) if self._shared else None

    def _write(self, key: str, data: bytes) -> None:
        if not self._disk.write(self._file(key), data):
            warn_once(
                "disk",
                f"cannot keep kernels in {self._disk.folder}: {self._disk.write_failure}. "
                "Correct that, or set AOT_CACHE_DIR to another folder.",
            )

    def _keep_download(self, key: str, data: bytes) -> None:
        self._write(key, data)
        self._mark_shared(key)

    def _share(self, key: str, content: Callable[[], bytes]) -> None:
        if self._shared:
            self._shared.upload(key, content, partial(self._mark_shared, key))

    # A small file notes when the store was last known to hold an entry. With none, a local hit
    # is uploaded: the store was away, or is another one, or the compiling process was killed.

    def _mark_shared(self, key: str) -> None:
        if self._shared:
            self._disk.write(self._marker(key), str(int(time.time())).encode())

    def _is_shared(self, key: str) -> bool:
        marked = self._disk.read_unverified(self._marker(key)) or b""
        return marked.isdigit() and time.time() - int(marked) < _REFRESH_SECONDS

    def _marker(self, key: str) -> str:
        return self._file(f"{key} in {self._shared and self._shared.url}")

    def _file(self, key: str) -> str:
        return f"{digest(os.fsencode(self._namespace + key))}.jit"


def _decoded(decode: Callable[[str, bytes], T], key: str, data: bytes) -> T | None:
    try:
        return decode(key, data)
    except AotError as error:
        warn_once("damage", f"ignoring a cache entry that cannot be read: {error}")
        return None
