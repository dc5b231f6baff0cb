"""The CuTe DSL, as a `Compiler`.

Its unit is the traced IR, the pass pipeline, the TVM-FFI signature and any linked files. Its
artifact is an object file, with the lowered module from which the DSL exports.
"""

from aot.compilers.cute.installation import fingerprint, is_installed
from aot.compilers.interface import Cache
from aot.formats.artifact import Files

__all__ = ["KEY_VERSION", "NAME", "build", "fingerprint", "intercept", "is_installed"]

NAME = "cute"
KEY_VERSION = 1


def intercept(cache: Cache) -> None:
    from aot.compilers.cute import hooks  # An unknown DSL fails here, before anything is changed.

    hooks.install(cache)


def build(unit: Files) -> Files:
    from aot.compilers.cute import lowering

    return lowering.build(unit)
