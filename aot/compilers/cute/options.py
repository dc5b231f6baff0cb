"""Combine the options of a compile, and keep this machine's paths out of its line info."""

import functools
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass.base_dsl import compiler

from aot.compilers.cute.dsl import Options


def compiler_with(library: Options, own: Mapping[str, str]) -> Any:
    """Return `cute.compile` with a library's options and `own`, which replace those of one name.

    `own` maps each flag to its value, which is empty for a switch.
    """
    text = shlex.join(word for pair in own.items() for word in pair if word)
    if isinstance(library, str):
        return functools.partial(cute.compile, options=f"{library} {text}")
    defaults = compiler.CompileOptions().options
    named = (
        option
        for kind, option in compiler._parse_compile_options_from_str(text).options.items()
        # The default level is the one default that can be asked for.
        if option.value != defaults[kind].value or (kind is cute.OptLevel and "--opt-level" in own)
    )
    return cute.compile[(*library, *named)]


@contextmanager
def relative_locations(staged: str) -> Iterator[None]:
    """Name source files in the IR without their machine's folders, which would reach the object.

    Files under `staged` are named from the manifest's folder, and others from their import root.
    """
    original, base = ir.Location.file, os.getcwd()

    @functools.cache
    def shorten(path: str) -> str:
        roots = [root for root in sys.path if path.startswith(f"{root}/")]
        if path.startswith(f"{staged}/"):
            return os.path.relpath(path, base)
        return os.path.relpath(path, max(roots, key=len)) if roots else os.path.basename(path)

    ir.Location.file = staticmethod(lambda path, *a, **k: original(shorten(path), *a, **k))
    try:
        yield
    finally:
        ir.Location.file = staticmethod(original)
