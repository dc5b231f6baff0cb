"""The CuTe DSL, as a `Compiler`.

Its unit is the traced IR, the pass pipeline, the TVM-FFI signature and any linked files. Its
artifact is an object file, with the lowered module from which the DSL exports.
"""

import importlib

from aot.compilers.cute.installation import fingerprint, is_installed
from aot.compilers.interface import Cache
from aot.formats.artifact import Files

__all__ = ["fingerprint", "is_installed"]

NAME = "cute"
KEY_VERSION = 1


def intercept(cache: Cache) -> None:
    from aot.compilers.cute import hooks  # An unknown DSL fails here, before anything is changed.

    hooks.install(cache)


def build_variables() -> dict[str, str]:
    return {"CUTE_DSL_ARCH": "sm_80"}  # or it would ask the GPU. Each unit names its own chip.


def preload() -> None:
    for name in ("aot.compilers.cute.lowering", "cutlass.cutlass_dsl.tvm_ffi_provider"):
        importlib.import_module(name)


def build(unit: Files) -> Files:
    from aot.compilers.cute import lowering

    return lowering.build(unit)
