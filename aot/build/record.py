"""Writing the record of a build."""

import json
from collections import Counter

from aot.build.result import BuildResult
from aot.records import FORMAT, record_key
from aot.redaction import redact
from aot.store import Store

# A record stays small enough to list many: failures come first, then the slowest.
_MAX_COMPILES = 1000


def write_record(store: Store, result: BuildResult, state: str, error: str | None = None) -> None:
    """`state` is running, succeeded, failed or interrupted. A killed build stays running."""
    record = result.to_json()
    del record["store"]
    compiles = sorted(record["compiles"], key=lambda item: (not item["error"], -item["seconds"]))
    record |= {
        "format": FORMAT,
        "state": state,
        "error": error and redact(error),
        "workers": Counter(item.worker for item in result.compiles if item.worker),
        "compiles": compiles[:_MAX_COMPILES],
    }
    if state != "succeeded" and not result.failed:
        # The build did not get far enough to know.
        record["cached"] = None
    store.put(record_key(result.id), json.dumps(record).encode())
