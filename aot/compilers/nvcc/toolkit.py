"""Find the CUDA toolkit that programs would use."""

import glob
import os
import re
import shutil

# The wrapper names the real nvcc here.
REAL = "AOT_JIT_NVCC"
HOMES, DEFAULT_HOME = ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda"
_TOOLS = "nvcc", "nvcc.profile", "cicc", "cudafe++", "ptxas", "fatbinary", "crt"
# Distributions put a script on PATH that only runs the real program. So, with no cache,
# does the wrapper.
_FORWARDER = re.compile(rb"#!.*\n(?:#.*\n|\n)*(?:.*\|\| )?exec '?([^'\n]+?)'? \"\$@\"\n?")


def find() -> str | None:
    homes = (f"{os.environ[name]}/bin/nvcc" for name in HOMES if os.environ.get(name))
    places = os.environ.get(REAL), *homes, shutil.which("nvcc"), f"{DEFAULT_HOME}/bin/nvcc"
    return next((resolve(one) for one in places if one and os.access(one, os.X_OK)), None)


def resolve(nvcc: str) -> str:
    """Return the program that a link or a forwarding script leads to."""
    with open(nvcc := os.path.realpath(nvcc), "rb") as file:
        target = _FORWARDER.match(file.read(1000))
    is_forwarded = target and os.path.isfile(target[1])
    return resolve(os.fsdecode(target[1])) if target and is_forwarded else nvcc


def is_whole(nvcc: str) -> bool:
    """Return whether this is the toolkit's own program, and not a script that could do anything."""
    return os.path.exists(f"{nvcc}.profile")


def tools(nvcc: str) -> list[str]:
    folder = os.path.dirname(nvcc)
    paths = [f"{folder}/{name}" for name in _TOOLS]
    paths += [f"{folder}/../{name}" for name in ("nvvm/bin/cicc", "nvvm/libdevice", "libdevice")]
    return [os.path.normpath(path) for path in paths if os.path.exists(path)]


def include_folders(nvcc: str) -> list[str]:
    """Return the toolkit's own headers, spelled as nvcc does."""
    top = f"{os.path.dirname(nvcc)}/.."
    targets = sorted(glob.glob(f"{glob.escape(top)}/targets/*/include"))
    return targets or [f"{top}//include"]


def variables() -> dict[str, str]:
    """Return the environment in which another process finds the same nvcc and host compiler."""
    return {REAL: find() or "", "PATH": os.environ.get("PATH", os.defpath)}
