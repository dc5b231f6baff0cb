"""Turn the cache on if `AOT_JIT` says so. Every Python with cute-aot runs this as it starts.

It lies outside the package, so that a program which has no use for the cache imports none of it.
"""

import os
import sys

# A cluster's worker may get its variables after its start, but before it imports one of these.
_LIBRARIES = "cutlass", "triton", "torch", "flashinfer"


def start() -> None:
    if "AOT_JIT" not in os.environ and os.environ.keys() >= {"OMPI_AOT_JIT", "PMIX_RANK"}:
        import json

        os.environ.update(json.loads(os.environ["OMPI_AOT_JIT"]))
    finders: list[object] = sys.meta_path  # type: ignore[assignment]
    if not _activate() and _Waiting not in finders:
        finders.insert(0, _Waiting)


class _Waiting:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name in _LIBRARIES and "aot.cache.startup" not in sys.modules and _activate():
            import importlib.util

            return importlib.util.find_spec(name)  # The cache's own finder must see this import.
        return None


def _activate() -> bool:
    if os.environ.get("AOT_JIT", "").lower() in ("", "0", "false"):
        return False
    import importlib.machinery
    import importlib.util

    # In a Python that lacks the package, it is loaded from here, without its neighbours.
    root = os.path.normpath(f"{__file__}/../../../..")
    spec = importlib.util.find_spec("aot") or importlib.machinery.PathFinder.find_spec(
        "aot", [root]
    )
    if not (spec and spec.loader and os.path.isdir(f"{os.path.dirname(spec.origin or '')}/cache")):
        return False  # This Python has another package of that name.
    if "aot" not in sys.modules:
        sys.modules["aot"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    importlib.import_module("aot.cache.startup").activate()
    return True
