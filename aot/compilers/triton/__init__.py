"""Triton, with Gluon and Inductor's kernels, as a `Compiler`.

It has three kinds of entry:

- A kernel. Its unit is the IR before any pass, the options and the target. Its artifact is the
  files that Triton keeps of each stage.
- A tuning result: the time of each candidate, on one model of GPU.
- A C module that Triton builds for itself with gcc.

No worker can make the last two, so their unit is the artifact itself.
"""

import importlib
import os
import platform
from pathlib import Path

from aot.compilers.interface import Cache, Fields
from aot.errors import CompatibilityError
from aot.formats.artifact import Files
from aot.inputs import packages
from aot.inputs.fingerprint import fingerprint as digest_files

NAME = "triton"
KEY_VERSION = 1
OLDEST, NEWEST = (3, 6), (3, 9)
PTXAS_VARIABLES = "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"
# What turns IR into a cubin. The front end shows in the IR, and ptxas is a field of each compile.
_BACK_END = (
    *("knobs.py", "compiler/compiler.py", "backends/compiler.py"),
    *("backends/nvidia/compiler.py", "backends/nvidia/driver.py"),
)


def is_installed() -> bool:
    return any(Path(folder, "compiler").is_dir() for folder in packages.locate("triton"))


def check_version(version: str) -> str:
    if not OLDEST <= packages.parse_version(version)[:2] <= NEWEST:
        supported = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise CompatibilityError(
            f"Triton {version} is not supported. cute-aot works with {supported}. "
            "Upgrade cute-aot, or leave Triton out with --compilers."
        )
    return version


def fingerprint(portable: bool) -> Fields:
    version = check_version(packages.installed_version("triton"))
    folder = Path(packages.locate("triton")[0])
    sources = [str(folder / name) for name in _BACK_END]
    if not portable:
        library = [str(path) for path in folder.glob("_C/libtriton*.so")]
        return {"triton": f"#{digest_files([*sources, *library])}", "machine": platform.machine()}
    # The native library differs for each Python. A nightly build names its commit only here.
    builds = (path.stem.partition("+")[2] for path in folder.parent.glob("*triton-*+*.dist-info"))
    return {
        "triton": f"#{digest_files(sources)}",
        "version": "+".join([version, *sorted(builds)]),
        "platform": platform.machine(),
    }


def intercept(cache: Cache) -> None:
    check_version(importlib.import_module("triton").__version__)
    importlib.import_module("aot.compilers.triton.hooks").install(cache)


def build_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in PTXAS_VARIABLES if name in os.environ}


def preload() -> None:
    from aot.compilers.triton import lowering

    lowering.ptxas_by_digest(PTXAS_VARIABLES)  # This takes longer than a small compile.


def build(unit: Files) -> Files:
    from aot.compilers.triton import lowering

    return lowering.build(unit, PTXAS_VARIABLES)
