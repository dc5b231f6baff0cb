"""Compute the keys of compiles, objects and libraries.

A key covers what the compiler is given and the compiler, and none of this package's own text. What
this package adds to the bytes is covered by a version instead. `tests/test_keys.py` fails when the
code behind a version changes, until someone raises the version or confirms it.
"""

from collections.abc import Mapping

from aot.base.digests import digest_json

# How a manifest's variant becomes an object, and how objects become a library.
OBJECT_VERSION = 2
LIBRARY_VERSION = 2

# Version 1 of CuTe's key spells its fields like this. Changing a letter orphans every release.
CUTE_1_SPELLING = {
    "ir": "the traced IR",
    "pipeline": "the pipeline",
    "signature": "the TVM-FFI signature",
    "dsl": "the toolchain's DSL",
    "tvm_ffi": "the toolchain's tvm-ffi",
    "machine": "the toolchain's machine",
    "version": "the DSL's version",
    "platform": "the platform",
}


def compile_key(compiler: str, version: int, fields: Mapping[str, str]) -> str:
    """Return the key of a compile. `fields` are its own and its toolchain's, by their identifiers.

    A value that starts with `#` is a digest.
    """
    if (compiler, version) != ("cute", 1):
        return digest_json([compiler, version, fields])
    return digest_json(
        {
            CUTE_1_SPELLING.get(name) or name.replace("linked.", "linked file "): value
            for name, value in fields.items()
        }
    )
