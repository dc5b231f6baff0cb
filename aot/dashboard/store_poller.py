"""Keep a parsed copy of a part of a store, refreshed by a thread so that pages stay fast."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from aot.base.redaction import redact
from aot.errors import AotError, StoreError, UnreachableError
from aot.store import Store
from aot.store.base import Listing

Item = TypeVar("Item")
Summary = TypeVar("Summary")

_POLL_SECONDS = 2.0
# A big store is listed less often, so that listing takes about this share of the time.
_LISTING_SHARE = 0.05
_LONGEST_PAUSE_SECONDS = 60.0
# Up to this many entries are checked for each request, so that a reload shows the latest.
_FEW = 500
_FRESH_WAIT_SECONDS = 0.5
_FIRST_WAIT_SECONDS = 5.0
# S3's times are whole seconds, so a listing may not show a change to an entry this new.
_SETTLING_SECONDS = 5.0
# A mounted folder can hang without ever failing.
_SILENCE_SECONDS = 2.5 * _LONGEST_PAUSE_SECONDS


@dataclass(frozen=True)
class Status:
    listed: float | None = None  # when every entry was last known to be current
    unread: int = 0
    damaged: frozenset[str] = frozenset()  # keys
    problem: str | None = None

    @property
    def age(self) -> float:
        return 0 if self.listed is None else time.time() - self.listed

    @property
    def loading(self) -> bool:
        return not self.problem and (self.unread > 0 or self.listed is None)


class StorePoller(Generic[Item, Summary]):
    """Poll the entries that `scan` lists, and keep a summary of them.

    `read` parses one key, and raises an `AotError` if it is damaged. `summarise` is called with
    all items whenever one changes. Items for which `is_changing` is true are read at every poll.
    """

    def __init__(
        self,
        store: Store,
        scan: Callable[[], Iterable[Listing]],
        read: Callable[[Store, str], Item | None],
        summarise: Callable[[Iterable[Item]], Summary],
        is_changing: Callable[[Item], bool] = lambda item: False,
    ) -> None:
        self._store, self._scan = store, scan
        self._read, self._summarise, self._is_changing = read, summarise, is_changing
        self._entries: dict[str, Listing] = {}
        self._items: dict[str, Item] = {}
        self._changing: set[str] = set()
        self._unsettled: set[str] = set()
        self._damaged: set[str] = set()
        self._summary, self._status = summarise(()), Status()
        self._shown, self._closed = threading.Event(), False
        self._requests: SimpleQueue[threading.Event] = SimpleQueue()
        threading.Thread(target=self._run, name="aot-poller", daemon=True).start()

    @property
    def summary(self) -> Summary:
        """The latest one, with no wait for the store."""
        return self._summary

    def view(self) -> tuple[Summary, Status]:
        if not self._shown.is_set():
            self._shown.wait(_FIRST_WAIT_SECONDS)
            self._shown.set()
        elif len(self._entries) < _FEW and self._status.listed and not self._status.problem:
            self._requests.put(answered := threading.Event())
            answered.wait(_FRESH_WAIT_SECONDS)
        # The status first: it is written last, so it never claims more than the summary has.
        status = self._status
        if not (status.problem or status.unread) and status.age > _SILENCE_SECONDS:
            status = replace(status, problem=f"it has not answered for {status.age:.0f} s.")
        return self._summary, status

    def close(self) -> None:
        self._closed = True

    def _run(self) -> None:
        listing_due, waiting = 0.0, list[threading.Event]()
        while not self._closed:
            try:
                if waiting or time.monotonic() >= listing_due:
                    pause = self._synchronise() / _LISTING_SHARE
                    listing_due = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)
                elif self._update([self._entries[key] for key in self._changing]):
                    self._publish()
            # Catch everything: if this thread died, the pages would show stale figures as current.
            except Exception as error:
                text = str(error) if isinstance(error, AotError) else f"internal error: {error!r}"
                self._status, listing_due = replace(self._status, problem=redact(text)), 0.0
            for event in (self._shown, *waiting):
                event.set()
            waiting = []
            with suppress(Empty):
                while True:
                    waiting.append(self._requests.get(not waiting, _POLL_SECONDS))

    def _synchronise(self) -> float:
        """Catch up with the store, and return the seconds that listing it took."""
        started = time.monotonic()
        listed = {entry.key: entry for entry in self._scan()}
        seconds = time.monotonic() - started
        again = self._changing | self._unsettled
        stale = [e for key, e in listed.items() if key in again or self._entries.get(key) != e]
        stale.sort(key=lambda entry: entry.key, reverse=True)
        gone = self._entries.keys() - listed.keys()
        for key in gone:
            self._forget(key)
        # After a failure, items may have changed that were never summarised.
        changed, size = bool(gone or self._status.problem), _FEW
        while stale:
            batch, stale, size = stale[:size], stale[size:], size * 2
            changed |= self._update(batch)
            if stale:
                self._publish(len(stale))
                self._shown.set()
        if changed:
            self._summary = self._summarise(self._items.values())
        self._status = Status(time.time(), 0, frozenset(self._damaged))
        return seconds

    def _update(self, entries: list[Listing]) -> bool:
        """Read `entries`, and say whether any item changed."""

        def read(entry: Listing) -> Item | AotError | None:
            try:
                return self._read(self._store, entry.key)
            except UnreachableError:
                raise
            except AotError as error:
                return error

        settled, changed = time.time() - _SETTLING_SECONDS, False
        items = self._store.each(read, entries)
        refusals = [item for item in items if isinstance(item, StoreError)]
        # Skip single unreadable files, but report a store that refuses every read.
        if refusals and len(refusals) == len(items) and not self._items:
            raise refusals[0]
        for entry, item in zip(entries, items, strict=True):
            before = self._items.get(entry.key)
            self._forget(entry.key)
            self._entries[entry.key] = entry
            if entry.modified > settled or isinstance(item, StoreError):
                self._unsettled.add(entry.key)
            if isinstance(item, AotError):
                self._damaged.add(entry.key)
            elif item is not None:
                self._items[entry.key] = item
                if self._is_changing(item):
                    self._changing.add(entry.key)
            changed |= before != self._items.get(entry.key)
        return changed

    def _forget(self, key: str) -> None:
        self._entries.pop(key, None)
        self._items.pop(key, None)
        for keys in (self._changing, self._unsettled, self._damaged):
            keys.discard(key)

    def _publish(self, unread: int = 0) -> None:
        self._summary = self._summarise(self._items.values())
        self._status = Status(self._status.listed, unread, frozenset(self._damaged))
