"""The socket on which an idle fork server waits for the next build.

Whoever connects can run code in the server, so the socket lies in a folder that only its user can
enter. Both ends check that, and then reach the socket through the folder that they checked.
"""

import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
