"""Start the cache when a compiler is imported, so that other Python programs pay almost nothing."""

import functools
import os
from collections.abc import Callable

from aot.base.import_hook import after_import
from aot.compilers import COMPILERS

# `aot run` reads reports from a pipe. This variable has its path, and what the path must link to.
RUN_VARIABLE = "AOT_JIT_RUN"
# This is set once `surroundings` has changed the environment. For a record, it names a folder.
PREPARED_VARIABLE = "AOT_JIT_PREPARED"
# The libraries whose own caches travel in a release, with the module that each needs for that.
GRAPH_CACHES = {"torch": "torch._inductor.runtime.cache_dir_utils", "vllm": "vllm.envs"}


def activate() -> None:
    """Use the environment's settings: now, or when a compiler has been imported."""
    check_in()
    if arch := os.environ.get("AOT_JIT_ARCH"):
        from aot.compilers import standin

        standin.start(arch)  # A program may use torch's GPU before it imports a compiler.
    if PREPARED_VARIABLE not in os.environ:
        from aot.cache import surroundings

        surroundings.prepare_here()
    for name, (module, _) in COMPILERS.items():
        if module:
            after_import(module, _starter(name))
    if os.environ.get("AOT_JIT_RECORD") or os.environ.get("AOT_JIT_RELEASE"):
        for name, module in GRAPH_CACHES.items():
            after_import(module, _graph_starter(name))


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
def check_in() -> None:
    if os.environ.get("AOT_JIT_ON_MISS") == "error" or os.environ.get("AOT_JIT_RECORD"):
        tell_run('{"processes": 1}')
        # By this open file, which forks and nvcc inherit, `aot run` knows that the cache is on.
        os.set_inheritable(os.open(__file__, os.O_RDONLY), "AOT_JIT_NVCC" in os.environ)


@functools.cache
def _starter(name: str) -> Callable[[object], None]:
    def start(module: object) -> None:
        from aot.cache import process

        process.start(name)

    return start


@functools.cache
def _graph_starter(name: str) -> Callable[[object], None]:
    def start(module: object) -> None:
        from aot.cache import process

        process.use_graph_cache(name, module)

    return start
