"""The interface of a store: flat keys, whole values and idempotent writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from aot.errors import IntegrityError, UsageError

T = TypeVar("T")
R = TypeVar("R")


class Listing(NamedTuple):
    key: str
    size: int
    modified: float


class Store(ABC):
    """A key-value store. `get` returns None for an absent key. Failures raise `StoreError`."""

    url: str
    # How many requests are worth having in flight.
    parallelism = 1
    can_list = True

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        """Write all of `data` or none of it. If writers race, all succeed and one wins.

        With `if_absent`, that is the first.
        """

    @abstractmethod
    def scan(self, prefix: str) -> Iterator[Listing]:
        """Yield every entry under `prefix`, which ends in a slash, in no particular order."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove `key` if it is there."""

    def each(self, request: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Call `request` on every item, `parallelism` at a time, and return the results."""
        if self.parallelism == 1:
            return [request(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(self.parallelism)
        try:
            return list(pool.map(request, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def is_mutable(key: str) -> bool:
    """Return whether a loader reads `key` and its value can change, so no CDN may keep it."""
    return key.startswith("tags/") or key.endswith(".sig")


def check_size(url: str, key: str, size: int) -> None:
    """Raise `IntegrityError` for a value too large to be ours. Values are read into memory."""
    most = 256 if is_mutable(key) or key.endswith(".json") else 4096
    if size > most << 20:
        raise IntegrityError(
            f"{url}/{key} is larger than the {most} MiB that such a file may have. "
            "Remove it if it is damaged, or else split the release."
        )


def check_key(key: str) -> str:
    if "\0" in key or any(not part or part[0] == "." for part in key.split("/")):
        raise UsageError(f"{key!r} is not a store key: no part may be empty or start with a dot")
    return key
