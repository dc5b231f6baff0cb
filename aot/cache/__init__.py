"""The drop-in cache: its settings, its look-up, and the command that runs a program under it."""

import functools
import os

# `aot run` reads reports from a pipe. This variable has its path, what the path must link to, and
# a file in which processes on other machines leave theirs.
RUN_VARIABLE = "AOT_JIT_RUN"
# This is set once `surroundings` has changed the environment. For a record, it names a folder.
PREPARED_VARIABLE = "AOT_JIT_PREPARED"
# This has the host whose wrappers the environment leads to, and the variables that they changed.
WRAPPED_VARIABLE = "AOT_JIT_WRAPPED"


def tell_run(line: str) -> bool:
    """Send a part of a report to `aot run`, and return whether it is there to take it."""
    try:
        path, pipe, mailbox = os.environ.get(RUN_VARIABLE, "").split(" ", 2)
        # On another machine, or after the run, the path could be anything.
        is_near = os.path.realpath(path).endswith(f"/{pipe}")
        with open(os.open(path if is_near else mailbox, os.O_WRONLY | os.O_APPEND), "wb") as file:
            if not is_near:  # A network file system does not append atomically.
                from aot.base.locks import lock_file

                lock_file(file.fileno())
            file.write(f"{line}\n".encode())
    except (OSError, ValueError):
        return False
    return True


def is_wrapped_here() -> bool:
    return os.environ.get(WRAPPED_VARIABLE, "").startswith(f"{os.uname().nodename} ")


@functools.cache
def check_in() -> None:
    if os.environ.get("AOT_JIT_ON_MISS") == "error" or os.environ.get("AOT_JIT_RECORD"):
        tell_run('{"processes": 1}')
        # By this open file, which forks and nvcc inherit, `aot run` knows that the cache is on.
        os.set_inheritable(os.open(__file__, os.O_RDONLY), "AOT_JIT_NVCC" in os.environ)
