"""A shared cache for programs that compile their own kernels.

Example:
    >>> import aot.jit
    >>> aot.jit.enable(store=".aot/store")

The names here are public. Importing this module imports neither a compiler nor the cache.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any

from aot.errors import MissError

__all__ = ["MissError", "enable", "flush", "stats"]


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
    compilers: str | Sequence[str] | None = None,
) -> None:
    """Cache every compile of this process and of its children, before or after their imports.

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
        verify: The share of hits, from 0 to 1, that are compiled anyway and compared
            (`AOT_JIT_VERIFY`).
        record: A file that every compile is added to, for `aot build` (`AOT_JIT_RECORD`). Give
            it before importing a library that has a disk cache of its own.
        release: A tag or a digest in the store, whose recorded kernels are served
            (`AOT_JIT_RELEASE`).
        arch: A GPU to stand in for, such as "sm_100a" or "h200" (`AOT_JIT_ARCH`). Nothing
            launches, so it goes with `record` or `release`. Give it before importing torch.
        compilers: The compilers to cache, if not all (`AOT_JIT_COMPILERS`).

    Raises:
        UsageError: An argument or a variable has a value that is not allowed, or the record
            cannot be written.
        NotFoundError: The store has no such release, or it has no recorded kernels.
        StoreError: The release cannot be fetched, and `on_miss` is "error".
        CompatibilityError: A compiler's version is unknown, and `on_miss` is "error" or there is
            a `record`. If the compiler is imported later, its import raises this.
        IntegrityError: The release is damaged, and `on_miss` is "error".

    Example:
        >>> enable(store=".aot/store", on_miss="warn")
    """
    from aot.cache import launcher, startup, surroundings
    from aot.cache.settings import Settings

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
        compilers=compilers,
    )
    os.environ.update(launcher.environment(launcher.prepare(settings)))
    surroundings.prepare_here()
    startup.activate()


def stats() -> dict[str, Any]:
    """Return what the cache has done in this process.

    Returns:
        The counts `direct_hits`, `traced_hits` and `compiles`, `misses` as a list of
        `{"kernel": ..., "reason": ...}`, `seconds_saved`, `by_compiler`, and the other
        fields of a report.

    Example:
        >>> [miss["reason"] for miss in stats()["misses"]]
        []
    """
    from aot.cache import report

    return report.of_this_process()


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
    background = sys.modules.get("aot.base.background")
    return background is None or bool(background.WRITES.flush(timeout))
