"""Ahead-of-time builds and an artifact cache for CuTe DSL kernels.

The names here are public, as are those that docs/reference/python.md lists. The rest is private.

The examples in the docstrings assume `import aot` and `import numpy as np`, and a folder in which
`aot init kernels` and `aot build kernels --arch host` have run.

Example:
    >>> x, y = np.ones(2, np.float32), np.empty(2, np.float32)
    >>> aot.open("latest")["scale"](x, y, 2.0)
    >>> y.tolist()
    [2.0, 2.0]
"""

import importlib
from typing import TYPE_CHECKING, Any

from aot.errors import (
    AotError,
    BuildError,
    CompatibilityError,
    IntegrityError,
    LaunchError,
    ManifestError,
    NotFoundError,
    NoVariantError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from aot.loader.release import Kernels, open

__version__ = "0.5.0"

__all__ = [
    "AotError",
    "BuildError",
    "CompatibilityError",
    "IntegrityError",
    "Kernels",
    "LaunchError",
    "ManifestError",
    "NoVariantError",
    "NotFoundError",
    "StoreError",
    "UsageError",
    "open",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that a serving process imports no builder and a compile imports no loader.
    if name in ("open", "Kernels"):
        return getattr(importlib.import_module("aot.loader.release"), name)
    if name in ("build", "jit"):
        return importlib.import_module(f"aot.{name}")
    raise AttributeError(f"module 'aot' has no attribute {name!r}")
