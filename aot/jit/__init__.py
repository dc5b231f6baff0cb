"""A shared cache for programs that call the CuTe DSL's compiler themselves.

Example:
    >>> import aot.jit
    >>> aot.jit.enable(store=".aot/store")

The names here are public. Importing this package imports neither the DSL nor the cache.
"""

import os
import sys
from typing import Any

from aot.errors import NotFoundError

__all__ = ["MissError", "enable", "flush", "stats"]


class MissError(NotFoundError):
    """A kernel is not in the cache, and `on_miss` is "error". The message says what differs.

    If the store or the disk could not say whether it has the kernel, it is also a `StoreError`.

    Example:
        >>> issubclass(MissError, aot.NotFoundError)
        True
    """


def enable(
    store: str | os.PathLike[str] | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    read_only: bool | None = None,
    on_miss: str | None = None,
    report: str | os.PathLike[str] | None = None,
    verify: float | None = None,
    record: str | os.PathLike[str] | None = None,
    release: str | None = None,
    arch: str | None = None,
) -> None:
    """Cache every compile of this process and of its children, before or after the DSL's import.

    An argument that is left out is read from its environment variable. The settings are written
    back to the environment, where child processes find them. A later call can change them.

    Args:
        store: A folder, s3:// or http(s):// address to share kernels through (`AOT_JIT_STORE`,
            or else `AOT_STORE`). With none, only the local disk is used.
        cache_dir: The local cache's folder (`AOT_CACHE_DIR`).
        read_only: Never write to the store (`AOT_JIT_READ_ONLY`).
        on_miss: "compile", "warn" to log each miss too, or "error" to raise `MissError`
            instead of compiling (`AOT_JIT_ON_MISS`).
        report: A JSON file that every process adds its `stats` to (`AOT_JIT_REPORT`).
        verify: The share of direct hits, from 0 to 1, that are traced anyway and compared
            (`AOT_JIT_VERIFY`).
        record: A file that every compile is added to, for `aot build` (`AOT_JIT_RECORD`). Give
            it before importing a library that has a disk cache of its own.
        release: A tag or a digest in the store, whose recorded kernels are served
            (`AOT_JIT_RELEASE`).
        arch: A GPU to stand in for, such as "sm_100a" or "h200" (`AOT_JIT_ARCH`). Compiles are
            then only recorded, and nothing launches. Give it before importing any GPU library.

    Raises:
        UsageError: An argument or a variable has a value that is not allowed, or the record
            cannot be written.
        NotFoundError: The store has no such release, or it has no recorded kernels.
        StoreError: The release cannot be fetched, and `on_miss` is "error".
        IntegrityError: The release is damaged, and `on_miss` is "error".

    Example:
        >>> enable(store=".aot/store", on_miss="warn")
    """
    from aot.jit import launcher, startup
    from aot.jit.settings import Settings

    settings = Settings.read(
        store=store,
        cache_dir=cache_dir,
        read_only=read_only,
        on_miss=on_miss,
        report=report,
        verify=verify,
        record=record,
        release=release,
        arch=arch,
    )
    os.environ.update(launcher.environment(launcher.prepare(settings)))
    startup.activate()


def stats() -> dict[str, Any]:
    """Return what the cache has done in this process.

    Returns:
        The counts `direct_hits`, `traced_hits` and `compiles`, `misses` as a list of
        `{"kernel": ..., "reason": ...}`, `seconds_saved`, and the other fields
        of a report.

    Example:
        >>> [miss["reason"] for miss in stats()["misses"]]
        []
    """
    from aot.jit import statistics

    return statistics.of_this_process()


def flush(timeout: float = 30) -> bool:
    """Wait for uploads. A normal exit does this itself, and `os._exit` does not.

    Args:
        timeout: The most seconds to wait.

    Returns:
        False if uploads are still running after `timeout`.

    Example:
        >>> flush(timeout=5)
        True
    """
    background = sys.modules.get("aot.jit.background")
    return background is None or bool(background.WRITES.flush(timeout))
