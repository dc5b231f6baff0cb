"""Name and read the JSON records that builds leave under `builds/`."""

import json
import os
import time
from typing import Any

from aot.base.codec import check_format
from aot.errors import IntegrityError
from aot.store import Store

FORMAT = 1
# A running build rewrites its record at least this often.
HEARTBEAT_SECONDS = 15


def new_build_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(6).hex()}"


def log_key(build: str) -> str:
    return f"builds/{build}.json"


def read_log(store: Store, key: str) -> dict[str, Any] | None:
    data = store.get(key)
    if data is None:
        return None
    try:
        record: dict[str, Any] = json.loads(data)
        check_format(record["format"], FORMAT, key)
        return {**record, "started": float(record["started"])}
    except (ValueError, TypeError, LookupError, RecursionError):
        raise IntegrityError(f"{key} is damaged: it is not a valid build record.") from None
