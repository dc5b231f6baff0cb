"""Ahead-of-time builds and an artifact cache for CuTe DSL kernels.

    kernels = aot.open("prod", store="s3://kernels/llm")
    kernels["rmsnorm"](x, w, y, 1e-6)

The names here and `aot.build.build` are public. Other modules are private unless the
manual names them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from aot.errors import (
    AotError,
    BuildError,
    CompatibilityError,
    IntegrityError,
    ManifestError,
    NotFoundError,
    NoVariantError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from aot.runtime.loader import Kernels, open

__version__ = "0.2.0"

__all__ = [
    "AotError",
    "BuildError",
    "CompatibilityError",
    "IntegrityError",
    "Kernels",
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
        return getattr(importlib.import_module("aot.runtime.loader"), name)
    if name == "build":
        return importlib.import_module("aot.build")
    raise AttributeError(f"module 'aot' has no attribute {name!r}")
