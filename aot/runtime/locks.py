"""Named locks that a forked child finds released."""

from __future__ import annotations

import os
import threading

_locks: dict[object, threading.RLock] = {}

# A thread that held one in the parent does not exist in the child.
os.register_at_fork(after_in_child=_locks.clear)


def lock(name: object) -> threading.RLock:
    return _locks.setdefault(name, threading.RLock())
