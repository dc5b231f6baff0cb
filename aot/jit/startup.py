"""Start the cache when the DSL is imported, so that other Python programs pay almost nothing."""

import os

from aot.compiler.import_hook import after_import


def activate() -> None:
    """Start the cache with the environment's settings: now, or when the DSL has been imported."""
    if arch := os.environ.get("AOT_JIT_ARCH"):
        from aot.jit import dry_run

        dry_run.start(arch)  # A program may use torch's GPU before it imports the DSL.
    after_import("cutlass", _start)


def _start(dsl: object) -> None:
    from aot.jit.log import logger, warn_once
    from aot.jit.settings import Settings

    try:
        from aot.jit import cache  # An unknown DSL fails here, before anything is changed.

        cache.start(Settings.read())
    except Exception as error:
        logger.debug("cannot start", exc_info=True)
        warn_once("start", f"the cache is off, and kernels are compiled as usual: {error}")
