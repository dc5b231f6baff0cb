"""Turn the cache on in a Python that has this folder on its path, with or without cute-aot."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: list[str]) -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("AOT_JIT", "").lower() not in ("", "0", "false") and sys.version_info >= (3, 10):
    if "aot" not in sys.modules and not importlib.util.find_spec("aot"):
        # Only this package is loaded, and not the others of the environment that it is in.
        _load("aot", [os.path.normpath(os.path.join(_HERE, "..", "..", ".."))])
    importlib.import_module("aot.cache.startup").activate()

# This file hides the environment's own, which must still run. Its folder stays on the path,
# because torch makes its children's PYTHONPATH from that.
_load("sitecustomize", [folder for folder in sys.path if os.path.abspath(folder) != _HERE])
