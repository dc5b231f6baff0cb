"""Ask the store for cache entries. Its failures cost one warning, and end when it recovers."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from aot.errors import AotError, StoreError, UnreachableError
from aot.jit.background import WRITES, Retries, Task
from aot.jit.log import logger, warn_once
from aot.jit.settings import Settings
from aot.store import Store, open_store

T = TypeVar("T")

# After a failure, compiles leave the store alone for this long, unless it is seen to work again.
_RETRY_SECONDS = 300


class SharedStore:
    """No compile waits for a store that has failed. A background thread watches for its return."""

    def __init__(self, url: str, settings: Settings) -> None:
        self.url, self.timeout = url, settings.timeout
        self.is_remote = "://" in url
        self.is_read_only = settings.read_only or url.startswith(("http://", "https://"))
        self._store: Store | None = None
        self._failure, self._failed_at, self._refused_at = "", -math.inf, -math.inf
        self._retries = Retries()
        self._postponed: dict[str, Callable[[], None]] = {}

    @property
    def writable(self) -> bool:
        return not self.is_read_only and time.monotonic() > self._refused_at + _RETRY_SECONDS

    def get(self, key: str) -> bytes | None:
        """Raises `StoreError` if the store cannot say whether it has `key`."""
        reading = self.start(key, lambda store: store.get(key))
        try:
            return reading.result(self.timeout)
        except (AotError, OSError) as error:
            raise self._fail(key, error) from None

    def start(self, key: str, request: Callable[[Store], T]) -> Task[T]:
        """Begin a request about `key` in a thread. Raises `StoreError` during an outage."""
        self._check(key)
        try:
            # A client is made in the caller's thread, whose imports no deadline should cut short.
            if self.is_remote:
                self._open()
        except AotError as error:
            raise self._fail(key, error) from None
        return Task(lambda: request(self._open()))

    def put(self, key: str, data: bytes) -> bool:
        """Return whether the store took `data`. Raises `StoreError` if it cannot be reached."""
        if not self.writable:
            return False
        self._check(key)
        try:
            self._open().put(key, data)
            return True
        except UnreachableError as error:
            raise self._fail(key, error) from None
        except AotError as error:
            self._refused_at = time.monotonic()
            advice = "Set AOT_JIT_READ_ONLY=1 if that is intended."
            warn_once("upload", f"new kernels are not shared: {error} {advice}")
            return False

    def upload(self, key: str, write: Callable[[], None]) -> None:
        """Call `write`, which uploads `key`. If the store is away, call it again on its return."""
        try:
            write()
        except StoreError:
            self._postponed[key] = write

    def _open(self) -> Store:
        if self._store is None:
            self._store = open_store(self.url, create=not self.is_read_only and not self.is_remote)
        return self._store

    def _check(self, key: str) -> None:
        if time.monotonic() < self._failed_at + _RETRY_SECONDS:
            self._retries.start(partial(self._probe, key))
            raise StoreError(self._failure)

    def _fail(self, key: str, error: Exception) -> StoreError:
        self._failure = f"the store {self.url} cannot be used: {str(error).rstrip('.')}"
        self._failed_at = time.monotonic()
        warn_once("store", f"{self._failure}. Until it answers, only this disk's cache is used.")
        self._retries.start(partial(self._probe, key))
        return StoreError(self._failure)

    def _probe(self, key: str) -> None:
        Task(lambda: self._open().get(key)).result(self.timeout)
        self._failed_at = -math.inf
        for name in list(self._postponed):
            WRITES.add(partial(self.upload, name, self._postponed.pop(name)))
        WRITES.start()
        logger.info("the store %s answers again", self.url)
