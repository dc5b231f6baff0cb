"""Stop `gc` from removing a release just as a build or a tag starts to use it again.

Each side writes its own marker and then reads the other's, so at least one of them sees the
other. This needs no lock and no conditional write.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aot.formats import checksummed
from aot.store.base import Store

_log = logging.getLogger(__name__)

# A marker that has not changed for its lease belongs to a `gc` that was killed. The lease outlasts
# the time between renewals plus the longest that one delete is retried.
_LEASE_SECONDS = 30
_RENEWAL_SECONDS = 5
_OLDEST_SECONDS = 600  # No clock is this far off, so an older marker is not waited for.
_QUIET_SECONDS = 1


def claim(store: Store, release: str) -> None:
    """Protect a release from `gc`. Call this before checking or writing its files."""
    checksummed.write(store, f"gc/claims/{release}", {"time": time.time()})
    seen, deadline, warn_at = None, 0.0, time.monotonic() + _QUIET_SECONDS
    while marker := checksummed.read_cached(store, f"gc/removals/{release}"):
        # The lease is timed here, so the two machines' clocks need not agree.
        if marker.header != seen:
            seen, left = marker.header, marker.header["time"] + _OLDEST_SECONDS - time.time()
            deadline = time.monotonic() + min(left, seen.get("lease", _LEASE_SECONDS))
        if (now := time.monotonic()) >= deadline:
            return
        if now >= warn_at:
            warn_at = math.inf
            _log.warning(
                "waiting for `aot gc`, which is removing release %s. "
                "If it was killed, the wait ends in %.0f s.",
                release[:12],
                deadline - now,
            )
        time.sleep(0.2)


def claimed_at(store: Store, release: str) -> float:
    record = checksummed.read_cached(store, f"gc/claims/{release}")
    return float(record.header["time"]) if record else 0.0


@contextmanager
def removal(store: Store, release: str, cutoff: float = math.inf) -> Iterator[Callable[[], bool]]:
    """Mark a release as being removed, and yield a function to call before each delete.

    It renews the marker, and returns False once the release has a claim from `cutoff` or later.
    """
    key, lock = f"gc/removals/{release}", threading.Lock()
    renewed, is_claimed = -math.inf, False

    def may_delete() -> bool:
        nonlocal renewed, is_claimed
        with lock:
            # The wall clock, unlike the monotonic one, counts the time that a machine slept.
            if not is_claimed and abs((now := time.time()) - renewed) > _RENEWAL_SECONDS:
                checksummed.write(store, key, {"time": now, "lease": _LEASE_SECONDS})
                is_claimed, renewed = claimed_at(store, release) >= cutoff, now
            return not is_claimed

    try:
        may_delete()
        yield may_delete
    finally:
        store.delete(key)
