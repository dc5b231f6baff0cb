"""Ask the store for cache entries. Its failures cost one warning, and end when it recovers.

A remote store answers in tens of milliseconds. So a process that asked for several entries one by
one uploads their keys as a bundle, under the first. A later process that asks for that key finds
the bundle, and fetches the next entries while it traces.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aot.base.background import WRITES, Task
from aot.base.breaker import Breaker
from aot.base.logs import INFO, JIT, log, warn_once
from aot.cache.settings import Settings
from aot.errors import AotError, StoreError, UnreachableError
from aot.formats import entries
from aot.store import Store, open_store

# After a failure, compiles leave the store alone for this long, unless it is seen to work again.
_RETRY_SECONDS = 300
_SMALLEST_BUNDLE, _LARGEST_BUNDLE = 2, 1000
_FETCHED_AHEAD = 8


class SharedStore:
    """No compile waits for a store that has failed. A background thread watches for its return."""

    def __init__(self, url: str, settings: Settings) -> None:
        self.url, self._timeout, self._is_remote = url, settings.timeout, "://" in url
        self.is_read_only = settings.read_only or url.startswith(("http://", "https://"))
        self._store: Store | None = None
        self._outage, self._refusal = Breaker(), Breaker()
        self._postponed: dict[str, Callable[[], None]] = {}
        self._forget_bundles()
        os.register_at_fork(after_in_child=self._forget_bundles)

    def _forget_bundles(self) -> None:
        self._following: dict[str, list[str]] = {}  # the keys that a bundle has after each key
        self._ahead: dict[str, Task[bytes | None]] = {}
        self._unbundled: dict[str, None] = {}  # the keys that no bundle foresaw, in order

    def get(self, key: str) -> bytes | None:
        """Raises `StoreError` if the store cannot say whether it has `key`."""
        reading = self._ahead.pop(key, None) or self._start(key)
        try:
            return reading.result(self._timeout)
        except (AotError, OSError) as error:
            raise self._fail(key, error) from None

    def get_in_sequence(self, key: str) -> bytes | None:
        """Do as `get`, and begin to fetch what earlier processes asked for next."""
        if not self._is_remote:
            return self.get(key)
        name = entries.bundle_key(key)
        bundle = None if key in self._following else self._start(name)
        data = self.get(key)
        # A bundle only saves time, so the store has not failed if this does.
        with suppress(AotError, OSError):
            if data and bundle and (listed := bundle.result(self._timeout)):
                keys = entries.decode_bundle(name, listed)
                for place, one in enumerate(keys, 1):
                    self._following[one] = keys[place : place + _FETCHED_AHEAD]
            for one in self._following.get(key, ()):
                self._ahead[one] = self._ahead.get(one) or self._start(one)
        if key not in self._following:
            self._unbundled[key] = None
            WRITES.defer(self._upload_bundles)
        return data

    def upload(
        self, key: str, content: Callable[[], bytes], done: Callable[[], None] = lambda: None
    ) -> None:
        """Write in the background. If the store is away, do so on its return."""

        def write() -> None:
            try:
                if not self._refusal.failure and self._put(key, content()):
                    done()
            except StoreError:
                self._postponed[key] = write

        if not self.is_read_only:
            with suppress(StoreError):
                self._connect(key)
            WRITES.add(write)

    def put_first(self, key: str, data: bytes) -> bytes | None:
        """Write now unless `key` is taken, and return what the store holds. Raises `StoreError`."""
        if not self.is_read_only and not self._refusal.failure:
            self._connect(key)
            with suppress(TimeoutError):
                Task(partial(self._put, key, data, if_absent=True)).result(self._timeout)
        return self.get(key)

    def _upload_bundles(self) -> None:
        keys, self._unbundled = list(self._unbundled), {}
        for start in range(0, len(keys) - _SMALLEST_BUNDLE + 1, _LARGEST_BUNDLE):
            name, part = entries.bundle_key(keys[start]), keys[start : start + _LARGEST_BUNDLE]
            self.upload(name, partial(entries.encode_bundle, name, part))

    def _start(self, key: str) -> Task[bytes | None]:
        self._connect(key)
        return Task(lambda: self._open().get(key))

    def _connect(self, key: str) -> None:
        """Make the client in the caller's thread. No deadline or exit may cut its imports short."""
        self._check()
        try:
            if self._is_remote:
                self._open()
        except AotError as error:
            raise self._fail(key, error) from None

    def _put(self, key: str, data: bytes, if_absent: bool = False) -> bool:
        self._check()
        try:
            self._open().put(key, data, if_absent=if_absent)
            return True
        except UnreachableError as error:
            raise self._fail(key, error) from None
        except AotError as error:
            self._refusal.trip(str(error), _RETRY_SECONDS)
            advice = "Set AOT_JIT_READ_ONLY=1 if that is intended."
            warn_once("upload", f"new kernels are not shared: {error} {advice}")
            return False

    def _open(self) -> Store:
        if self._store is None:
            self._store = open_store(self.url, create=not self.is_read_only and not self._is_remote)
        return self._store

    def _check(self) -> None:
        if cause := self._outage.failure:
            raise StoreError(cause)

    def _fail(self, key: str, error: Exception) -> StoreError:
        cause = f"the store {self.url} cannot be used: {str(error).rstrip('.')}"
        warn_once("store", f"{cause}. Until it answers, only this disk's cache is used.")
        self._ahead.clear()
        self._outage.trip(cause, _RETRY_SECONDS, partial(self._recover, key))
        return StoreError(cause)

    def _recover(self, key: str) -> None:
        Task(lambda: self._open().get(key)).result(self._timeout)
        self._outage.reset()
        while self._postponed:
            WRITES.add(self._postponed.popitem()[1])
        log(JIT, INFO, "the store %s answers again", self.url)
