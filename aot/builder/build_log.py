"""Write a build's record to the store, and keep it up to date while the build runs."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from aot.base.logs import INFO, log
from aot.base.redaction import redact
from aot.builder.result import BuildResult
from aot.errors import StoreError
from aot.store import Store
from aot.store.build_logs import FORMAT, HEARTBEAT_SECONDS, log_key

# These limits keep records small enough to read many. Failures are kept first, then the slowest.
_MAX_COMPILES = 1000
_MAX_WHILE_RUNNING = 100
_MAX_REASONS = 100
_PROGRESS_SECONDS = 2.0
_MAX_WITH_PROGRESS = 10_000


def write_log(store: Store, result: BuildResult, state: str, error: str | None = None) -> None:
    """Write the record. `state` is "running", "succeeded", "failed" or "interrupted"."""
    # Copy the list, because the build may still be appending to it.
    whole = replace(result, compiles=list(result.compiles))
    ranked = sorted(whole.compiles, key=lambda item: (not item.error, -item.seconds))
    kept = ranked[: _MAX_WHILE_RUNNING if state == "running" else _MAX_COMPILES]
    record = replace(whole, compiles=kept).to_json()
    del record["store"]
    reasons = Counter(reason for item in whole.compiles for reason in item.why)
    record |= {
        "format": FORMAT,
        "state": state,
        "error": error and redact(error),
        "compiled": whole.compiled,
        "failed": whole.failed,
        # None where the build did not get far enough to know.
        "cached": None if whole.pending is None else max(0, whole.cached - whole.pending),
        "updated": time.time(),
        "compile_seconds": round(sum(item.seconds for item in whole.compiles), 3),
        "reasons": dict(reasons.most_common(_MAX_REASONS)),
        "workers": Counter(item.worker for item in whole.compiles if item.worker),
    }
    status = whole.id, state, whole.variants, whole.compiled, whole.failed
    log(__name__, INFO, "build %s %s: %d variants, %d compiled, %d failed", *status)
    store.put(log_key(result.id), json.dumps(record).encode())


@contextmanager
def heartbeat(store: Store, result: BuildResult) -> Iterator[None]:
    """Rewrite the record periodically, so that readers see progress and detect a killed build.

    A build that ends within `_PROGRESS_SECONDS` writes nothing more.
    """
    ended = threading.Event()

    def beat() -> None:
        pending, due = None, time.monotonic() + HEARTBEAT_SECONDS
        while not ended.wait(_PROGRESS_SECONDS):
            # A write goes through every compile so far, so a large build only keeps its heartbeat.
            has_news = result.pending != pending and len(result.compiles) < _MAX_WITH_PROGRESS
            if has_news or time.monotonic() > due:
                pending, due = result.pending, time.monotonic() + HEARTBEAT_SECONDS
                # The build's own requests report an outage.
                with suppress(StoreError):
                    write_log(store, result, "running")

    thread = threading.Thread(target=beat, name="aot-build-record", daemon=True)
    thread.start()
    timeout: float | None = _PROGRESS_SECONDS
    try:
        yield
        # Wait for the thread, or it could overwrite the final record. On an error, wait briefly.
        timeout = None
    finally:
        ended.set()
        thread.join(timeout)
