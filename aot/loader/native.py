"""Load libraries into this process. Each is loaded once, and never unloaded."""

import ctypes
import json
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from aot.base.locks import lock
from aot.errors import CompatibilityError
from aot.loader import abi
from aot.loader.bridge import Bridge
from aot.loader.ffi import tvm_ffi

if TYPE_CHECKING:
    from aot.model.description import Description

_MFD_CLOEXEC = 1
_loaded: dict[str, "Native"] = {}


class Native:
    def __init__(self, handle: ctypes.CDLL) -> None:
        self._handle = handle
        self.bridge = Bridge.of(handle)

    @cached_property
    def bind(self) -> Any:
        """The export `bind`, as a tvm-ffi function."""
        address = ctypes.cast(self._export("bind"), ctypes.c_void_p).value
        return tvm_ffi().Function.__from_extern_c__(address)

    def bind_bare(self, *args: int | None) -> abi.FunctionHandle:
        """Call `bind` without tvm-ffi. Keep the result for as long as a thread may run it."""
        return abi.FunctionHandle(abi.call(self._export("bind"), *args))

    @cached_property
    def description(self) -> "Description":
        from aot.model.description import Description

        return Description.from_json(json.loads(abi.take_bytes(abi.call(self._export("describe")))))

    def recorder_version(self) -> int:
        """Return the version of its call recorder, or 0 if it was built without one."""
        return (
            abi.call(self._export("recorder")) if hasattr(self._handle, "__tvm_ffi_recorder") else 0
        )

    def _export(self, name: str) -> Any:
        return self._handle[f"__tvm_ffi_{name}"]


def load(digest: str, data: bytes, path: str | None) -> Native:
    """Load verified bytes, from `path` if there is one: processes then share its pages."""
    with lock(digest):
        if digest not in _loaded:
            abi.library()
            try:
                _loaded[digest] = Native(_open(digest, data, path))
            except OSError as error:
                raise CompatibilityError(
                    f"cannot load the library {digest[:12]}: {error}. "
                    "`aot doctor` checks this machine."
                ) from None
        return _loaded[digest]


def _open(digest: str, data: bytes, path: str | None) -> ctypes.CDLL:
    if path:
        try:
            return ctypes.CDLL(path)
        except OSError:
            pass  # the cache was just emptied, or is mounted noexec
    # The descriptor stays open. The dynamic linker knows libraries by their path, so it would
    # answer a reused number with the earlier library.
    # A Python that was built against an old glibc, as conda-forge's is, lacks `os.memfd_create`.
    create = ctypes.CDLL(None, use_errno=True).memfd_create
    descriptor = create(f"aot-{digest[:12]}".encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    return ctypes.CDLL(f"/proc/self/fd/{'./' * (len(_loaded) % 1000 + 1)}{descriptor}")
