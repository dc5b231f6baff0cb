"""Locks between threads and between processes. A forked child inherits neither kind."""

import fcntl
import os
import time
from _thread import RLock, allocate_lock, start_new_thread  # `threading` is slow to import
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A holder that gives no sign of life for this long is taken to be suspended.
_SILENT_SECONDS = 5
_FLOCK = "hhqqi4x"  # the kernel's `struct flock`

_locks: dict[object, RLock] = {}

# A thread that held one in the parent does not exist in the child.
os.register_at_fork(after_in_child=_locks.clear)


def lock(name: object) -> RLock:
    return _locks.setdefault(name, RLock())


def lock_file(descriptor: int, seconds: float = 60) -> None:
    """Lock a file's first byte until this process closes the file.

    Raises `TimeoutError` after `seconds`, or sooner if the holder is suspended.
    """
    signs, started = None, (changed := time.monotonic())
    while True:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
            return
        if (latest := _signs_of_life(descriptor)) != signs:
            signs, changed = latest, time.monotonic()
        if time.monotonic() - changed > _SILENT_SECONDS:
            raise TimeoutError("the process that holds its lock seems to be suspended")
        if time.monotonic() - started > seconds:
            raise TimeoutError(f"another process has held its lock for {seconds:g} s")
        time.sleep(0.01)


@contextmanager
def showing_life(path: str) -> Iterator[None]:
    """Touch a locked file every second, for those that wait in any container or on any host."""

    def touch() -> None:
        with suppress(OSError):
            while not ended.acquire(timeout=1):
                os.utime(path)

    with (ended := allocate_lock()):
        with suppress(RuntimeError):  # No thread starts while Python exits.
            start_new_thread(touch, ())
        yield


def _signs_of_life(descriptor: int) -> object:
    """A compiler that keeps the interpreter's lock stops the touches, so CPU time counts too."""
    import struct

    used = []
    with suppress(OSError):
        asked = struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
        holder = struct.unpack(_FLOCK, fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))[-1]
        with open(f"/proc/{holder}/stat", "rb") as file:
            used = file.read().rpartition(b")")[2].split()[11:13]
    return os.fstat(descriptor).st_mtime_ns, used
