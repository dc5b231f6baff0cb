"""Named locks that are reset in a forked child."""

import os
from _thread import RLock  # importing `threading` would take a twentieth of a loader's start

_locks: dict[object, RLock] = {}

# A thread that held one in the parent does not exist in the child.
os.register_at_fork(after_in_child=_locks.clear)


def lock(name: object) -> RLock:
    return _locks.setdefault(name, RLock())
