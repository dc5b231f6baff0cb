"""A library in this process. Each is loaded once, and never unloaded."""

import ctypes
import json
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from aot import cuda
from aot.arch import HOST
from aot.errors import CompatibilityError
from aot.release import Library, Platform
from aot.runtime.ffi import tvm_ffi
from aot.runtime.locks import lock

if TYPE_CHECKING:
    from aot.description import Description

_loaded: dict[str, "Native"] = {}


class Native:
    def __init__(self, handle: ctypes.CDLL) -> None:
        self._handle = handle
        self.bind = self._export("bind")

    @cached_property
    def description(self) -> "Description":
        from aot.description import Description

        return Description.from_json(json.loads(self._export("describe")()))

    def _export(self, name: str) -> Any:
        address = ctypes.cast(self._handle[f"__tvm_ffi_{name}"], ctypes.c_void_p).value
        return tvm_ffi().Function.__from_extern_c__(address)


def check_platform(platform: Platform, arch: str, library: Library) -> None:
    """Refuse, by name, a library that this machine cannot load or run."""
    machine = os.uname().machine
    if platform.machine != machine:
        raise CompatibilityError(
            f"the release was built for {platform.machine} hosts, and this one is {machine}. "
            f"Build it on {machine}."
        )
    glibc = _glibc()
    if _numbers(glibc) < _numbers(library.glibc):
        raise CompatibilityError(
            f"the release needs glibc {library.glibc}, and this machine has {glibc}. "
            "Build on a system no newer than the ones that serve."
        )
    driver = None if arch == HOST else cuda.driver_version()
    if driver is not None and driver < platform.cuda * 1000:
        raise CompatibilityError(
            f"the release needs a driver for CUDA {platform.cuda}, and this one is for CUDA "
            f"{driver // 1000}.{driver % 1000 // 10}. Upgrade it, or build on a machine like this."
        )


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "none").split()[-1]
    except (OSError, ValueError):
        return "none"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def load(digest: str, data: bytes, path: str | None, cuda_major: int | None) -> Native:
    """Load verified bytes, from `path` if there is one: processes then share its pages."""
    with lock(digest):
        if digest not in _loaded:
            tvm_ffi()
            if cuda_major:
                cuda.load_runtime(cuda_major)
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
    descriptor = os.memfd_create(f"aot-{digest[:12]}")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    return ctypes.CDLL(f"/proc/self/fd/{'./' * (len(_loaded) % 1000 + 1)}{descriptor}")
