"""Start the cache when a compiler is imported, so that other Python programs pay almost nothing."""

import functools
import os
from collections.abc import Callable

from aot.base.import_hook import after_import
from aot.compilers import COMPILERS

# `aot run` reads reports from a pipe. This variable has its path, and what the path must link to.
RUN_VARIABLE = "AOT_JIT_RUN"


def activate() -> None:
    """Use the environment's settings: now, or when a compiler has been imported."""
    _check_in()
    if arch := os.environ.get("AOT_JIT_ARCH"):
        from aot.compilers import standin

        standin.start(arch)  # A program may use torch's GPU before it imports a compiler.
    for name, (module, _) in COMPILERS.items():
        after_import(module, _starter(name))


def tell_run(line: str) -> bool:
    """Send a part of a report to `aot run`, and return whether it is there to take it."""
    path, _, pipe = os.environ.get(RUN_VARIABLE, "").partition(" ")
    try:
        # On another machine, or after the run, the path could be anything.
        if os.readlink(path) != pipe:
            return False
        with open(path, "wb", buffering=0) as file:
            file.write(f"{line}\n".encode())
    except OSError:
        return False
    return True


@functools.cache
def _check_in() -> None:
    if os.environ.get("AOT_JIT_ON_MISS") == "error" or os.environ.get("AOT_JIT_RECORD"):
        tell_run('{"processes": 1}')
        # By this open file, which forks inherit, `aot run` knows a process that has the cache.
        os.open(__file__, os.O_RDONLY)


@functools.cache
def _starter(name: str) -> Callable[[object], None]:
    def start(module: object) -> None:
        from aot.cache import process

        process.start(name)

    return start
