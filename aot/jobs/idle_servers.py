"""Keep a fork server waiting on a socket between builds, and find it again.

A server has one build at a time, and its socket exists only while it waits. Whoever connects can
run code in it, so the socket lies in a folder that only its user can enter. Both ends check that.
"""

import math
import os
import resource
import select
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aot.base.digests import digest_json
from aot.errors import UsageError
from aot.jobs.process import INHERITED
from aot.store import cache_home

_SETTING = "AOT_COMPILE_SERVER_SECONDS"
_DEFAULT_SECONDS = 300.0
_MAX_IDLE = 4  # Each holds a few hundred megabytes.
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_LIMITS = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK")


def idle_seconds() -> float:
    """Return how long a server waits for the next build. With 0, none is left or used."""
    text = os.environ.get(_SETTING) or _DEFAULT_SECONDS
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise UsageError(f"{_SETTING} is {text!r}. Give a number of seconds, or 0 to keep no server.")


def address(inputs: object) -> str | None:
    """Return the socket of the server that has these inputs, or None if none can be kept here."""
    if home := cache_home():
        with suppress(OSError):
            os.makedirs(folder := os.path.join(home, "servers"), 0o700, exist_ok=True)
            return os.path.join(folder, digest_json([inputs, _inheritance()]))
    return None


def _inheritance() -> list[object]:
    """Return what a server that this process started would get from it, besides its settings."""
    python = os.stat(sys.executable)
    return [
        [sys.executable, sys.version, python.st_ino, python.st_ctime_ns],
        [os.environ.get(name) for name in INHERITED],
        # A home folder may be shared between machines, and between containers.
        [Path(name).read_text() for name in (_BOOT_ID, "/proc/self/cgroup")],
        [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid")],
        [os.getegid(), os.getgroups(), os.nice(0), sorted(os.sched_getaffinity(0))],
        [resource.getrlimit(getattr(resource, f"RLIMIT_{name}")) for name in _LIMITS],
    ]


def connect(path: str) -> socket.socket | None:
    """Return a connection to the idle server at `path`, if there is one."""
    folder, name = os.path.split(path)
    connection = socket.socket(socket.AF_UNIX)
    try:
        with private_folder(folder) as private:
            try:
                connection.settimeout(1)
                connection.connect(f"{private}/{name}")
                connection.settimeout(None)
                return connection
            finally:
                # It is now taken, or it is what a killed server left.
                with suppress(OSError):
                    os.unlink(f"{private}/{name}")
    except OSError:
        connection.close()
        return None


def stop_oldest(path: str) -> None:
    """Limit the idle servers beside the one at `path`. A server ends when its socket is gone."""
    with suppress(OSError), private_folder(os.path.dirname(path)) as private:
        for old in sorted(filter(Path.is_socket, Path(private).iterdir()), key=os.path.getmtime)[
            :-_MAX_IDLE
        ]:
            old.unlink()


_CHECK_SECONDS = 1.0


@contextmanager
def private_folder(path: str) -> Iterator[str]:
    """Yield a short name for the folder, as a socket needs. Raises `OSError` if it is shared."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f"{path} is not private to this user")
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def wait_for_build(path: str, seconds: float, listening: Callable[[], None]) -> int:
    """Listen at `path`, call `listening`, and return the descriptor of one connection.

    Raises `OSError` if another server is there, if the socket or the working folder is deleted,
    or if no build connects within `seconds`.
    """
    folder, name = os.path.split(path)
    with private_folder(folder) as private, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{private}/{name}")
        listener.listen()
        own, deadline = os.stat(path), time.monotonic() + seconds
        listening()
        try:
            while (left := deadline - time.monotonic()) > 0:
                if select.select([listener], [], [], min(left, _CHECK_SECONDS))[0]:
                    return listener.accept()[0].detach()
                os.getcwd()
                if not os.path.samestat(os.stat(path), own):
                    break
            raise TimeoutError
        finally:
            with suppress(OSError):
                if os.path.samestat(os.stat(path), own):
                    os.unlink(path)
