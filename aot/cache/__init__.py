"""The drop-in cache: its settings, its look-up, and the command that runs a program under it."""

import functools
import os

# `aot run` reads reports from a pipe. This variable has its path, and what the path must link to.
RUN_VARIABLE = "AOT_JIT_RUN"
# This is set once `surroundings` has changed the environment. For a record, it names a folder.
PREPARED_VARIABLE = "AOT_JIT_PREPARED"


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
