"""Import tvm-ffi without letting it import torch, which takes seconds."""

import sys
from _thread import get_ident
from collections.abc import Sequence
from typing import Any

from aot import errors
from aot.base.locks import lock

_ERRORS = {f"aot.{name}": cls for name, cls in vars(errors).items() if name.endswith("Error")}
_CUDA_KINDS = "CUDADialectError", "RuntimeError"
_loaded: list[Any] = []


class _NoTorch:
    """Makes torch look absent, to one thread only."""

    def __init__(self) -> None:
        self._thread = get_ident()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name == "torch" and get_ident() == self._thread:
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def tvm_ffi() -> Any:
    """Return the module. If the program has imported torch, tvm-ffi still finds it."""
    if _loaded:
        return _loaded[0]
    with lock("tvm_ffi"):
        finder = _NoTorch()
        # A new list, as another thread's import may be walking the old one.
        sys.meta_path = [finder, *sys.meta_path]
        try:
            import tvm_ffi as module
        finally:
            sys.meta_path = [other for other in sys.meta_path if other is not finder]
        for kind, cls in _ERRORS.items():
            module.register_error(kind, cls)
        _loaded.append(module)
    return module


def launch_error(error: Exception) -> Exception:
    """Return `error`, or a `LaunchError` if it is a kernel's report of a CUDA error."""
    raised = getattr(error, "__tvm_ffi_error__", None)
    if raised is None or raised.kind not in _CUDA_KINDS:
        return error
    return errors.LaunchError(
        "CUDA did not launch the kernel. Check its grid, block and shared memory, and whether "
        f"earlier work on this GPU failed. CUDA's report: {raised.message}"
    )


def carry(error: errors.AotError) -> Any:
    """Wrap `error` so that the dispatcher raises it when a handler returns it."""
    kind = next(kind for cls in type(error).__mro__ if (kind := f"aot.{cls.__name__}") in _ERRORS)
    return tvm_ffi().core.Error(kind, str(error), "")
