"""A worker's health, left in a file for `aot-worker --health` to read."""

import json
import os
import tempfile
import time
from contextlib import suppress
from urllib.parse import quote

from aot.base.atomic import write_file

_STALE_SECONDS = 30


def _path(name: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"aot-worker-{os.getuid()}-{quote(name, '')}.json")


def report(name: str, problem: str | None) -> None:
    state = {"pid": os.getpid(), "time": time.time(), "problem": problem}
    with suppress(OSError):
        write_file(_path(name), json.dumps(state).encode())


def clear(name: str) -> None:
    with suppress(OSError):
        os.unlink(_path(name))


def check(name: str, *, ready: bool) -> str | None:
    """What is wrong, if anything. A worker that waits for Redis is alive, but not ready."""
    try:
        with open(_path(name)) as file:
            state = json.load(file)
        os.kill(state["pid"], 0)
    except (OSError, ValueError):
        return f"no worker named {name} is running here"
    if (age := time.time() - state["time"]) > _STALE_SECONDS:
        return f"the last heartbeat was {age:.0f} s ago"
    return state["problem"] if ready else None
