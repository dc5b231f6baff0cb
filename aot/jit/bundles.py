"""Fetch in one request the entries that an earlier process needed one after another.

A remote store answers in tens of milliseconds, and a kernel has two entries. So a process that
compiled entries, or fetched them one by one, also uploads them together, under the key of the
first. A process that asks for that key gets the rest with it.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from aot.errors import AotError, StoreError
from aot.jit.background import WRITES
from aot.jit.entries import REFUTED, Bundle, Traces
from aot.jit.shared_store import SharedStore
from aot.store import Store

_MOST_BYTES = 16 << 20
_FEWEST_ENTRIES = 4
_BUNDLES_IN_MEMORY = 4


class Bundles:
    """The store's entries, still encoded. Each is checked by whoever decodes it."""

    def __init__(self, shared: SharedStore) -> None:
        self._shared = shared
        self._fetched: deque[dict[str, bytes]] = deque(maxlen=_BUNDLES_IN_MEMORY)
        # The next bundle: the keys that were asked for singly, in order, and their entries if any.
        self._asked: dict[str, bytes | None] = {}
        self._size = 0

    def copies(self, key: str) -> Iterator[bytes]:
        """Yield a bundle's copy of an entry, and then the store's own. Raises `StoreError`."""
        for entries in list(self._fetched):
            if data := entries.pop(key, None):
                yield data
        bundle = self._shared.start(key, partial(_download, key))
        data, entries = self._shared.get(key), {}
        if data is not None:
            # A bundle only saves time, so the store has not failed if this does.
            with suppress(AotError, OSError, ValueError, TypeError, LookupError):
                entries = bundle.result(self._shared.timeout)
        if entries:
            self._fetched.append(entries)
        elif self._shared.writable:
            self._asked.setdefault(key, None)
        if data is not None:
            yield data

    def add(self, key: str, data: bytes) -> None:
        """Put a sound entry in the next bundle, if the store was asked for it singly."""
        if key in self._asked:
            self._asked[key] = data
            self._size += len(data)
            if self._size < _MOST_BYTES:
                WRITES.defer(self._close)
            else:
                self._close()

    def _close(self) -> None:
        asked, self._size = self._asked.copy(), 0
        entries = {key: data for key, data in asked.items() if data}
        for key in entries:
            self._asked.pop(key, None)
        if len(entries) >= _FEWEST_ENTRIES:
            WRITES.add(partial(self._upload, entries))

    def _upload(self, entries: dict[str, bytes]) -> None:
        first = next(iter(entries))
        key = Bundle.key(first)
        with suppress(StoreError):
            self._shared.put(key, Bundle(entries).encode(key))


def _download(first: str, store: Store) -> dict[str, bytes]:
    """Return the entries that follow `first`, without direct ones that may be refuted."""
    key = Bundle.key(first)
    if (data := store.get(key)) is None:
        return {}
    entries = Bundle.decode(key, data).entries
    try:
        wrong = tuple(Traces.key(one.key.removeprefix(REFUTED)) for one in store.scan(REFUTED))
    except StoreError:  # This store cannot be listed, so any of them could be wrong.
        wrong = (Traces.key(""),)
    return {name: one for name, one in entries.items() if not name.startswith((first, *wrong))}
