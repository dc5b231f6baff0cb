"""Check that this machine can load and run a library, before it is loaded."""

import os
import re

from aot.errors import CompatibilityError
from aot.formats.index import Index, Platform
from aot.loader import abi, cuda
from aot.loader.ffi import tvm_ffi
from aot.model.arch import HOST, runnable
from aot.model.kernel import Kernel, Library


def choose(indexes: list[Index]) -> Index:
    """Return the platform of a release that suits this process.

    Among the CUDA flavours for this host, it is the first whose libraries all pass `check`. The
    flavour of a libcudart that is already loaded comes first, and then the newest. Raises
    `CompatibilityError` if the release has several platforms, and none is for this host.
    """
    if len(indexes) == 1:
        return indexes[0]
    machine = os.uname().machine
    own = [index for index in indexes if index.platform.machine == machine]
    if not own:
        names = ", ".join(index.platform.name for index in indexes)
        raise CompatibilityError(
            f"the release was built for {names}, and this host is {machine}. Build it for that too."
        )
    if len(own) == 1:
        return own[0]
    driver = cuda.driver_version()

    def preference(index: Index) -> tuple[bool, bool, int]:
        flavour = index.platform.cuda
        too_new = driver is not None and driver // 1000 < flavour
        return too_new, not cuda.is_runtime_loaded(flavour), -flavour

    own.sort(key=preference)
    for index in own:
        # With no driver only host code can run, and it needs no libcudart.
        libraries = (item for kernel in index.kernels.values() for item in kernel.libraries.items())
        needs = {(arch == HOST, one.glibc): (arch, one) for arch, one in libraries}.values()
        try:
            for arch, library in needs:
                check(index.platform, arch if driver else HOST, library)
        except CompatibilityError:
            continue
        return index
    # Some of its libraries may still load, and the others will say what they lack.
    return own[0]


def check(platform: Platform, arch: str, library: Library) -> None:
    """Raise `CompatibilityError` for the first unmet need. For a GPU library, load libcudart."""
    machine = os.uname().machine
    if platform.machine != machine:
        raise CompatibilityError(
            f"the release was built for {platform.machine} hosts, and this one is {machine}. "
            f"Build it on {machine}."
        )
    glibc = glibc_version()
    if _numbers(glibc) < _numbers(library.glibc):
        raise CompatibilityError(
            f"the release needs glibc {library.glibc}, and this machine has {glibc}. "
            "Build on a system no newer than the ones that serve."
        )
    # The C library is quick to ask, but its number may lag behind the package's.
    if not _serves(abi.version(), _numbers(platform.tvm_ffi)[:3]):
        check_tvm_ffi(tvm_ffi().__version__, platform.tvm_ffi, "the release")
    if arch != HOST:
        check_cuda(platform)


def check_tvm_ffi(installed: str, least: str, what: str) -> None:
    """Raise `CompatibilityError` unless `installed` is `least`, or later in the same series."""
    need = _numbers(least)[:3]
    if not _serves(_numbers(installed), need):
        series = ".".join(map(str, need[:2]))
        raise CompatibilityError(
            f"{what} needs tvm-ffi {least} or a later {series}, and this is {installed}. "
            f"Run `pip install 'apache-tvm-ffi~={least}'`."
        )


def check_cuda(platform: Platform) -> None:
    """Load libcudart. Raise `CompatibilityError` if it is absent, or it or the driver is old."""
    least = platform.driver
    driver = cuda.driver_version()
    if driver and _numbers(cuda.spell(driver)) < _numbers(least):
        other = ", or build with the DSL's CUDA 12 flavour" if driver >= cuda.OLDEST else ""
        raise CompatibilityError(
            f"the release needs a driver for CUDA {least}, and this one is for "
            f"CUDA {cuda.spell(driver)}. Upgrade the driver{other}."
        )
    cuda.load_runtime(platform.cuda)


def chips_here(index: Index) -> list[int]:
    """Return chip 0 (the host), and this machine's GPU chips if the release has GPU code."""
    uses_gpu = any(arch != HOST for kernel in index.kernels.values() for arch in kernel.libraries)
    devices = range(cuda.device_count() if uses_gpu else 0)
    return [0, *sorted({cuda.chip_of(device) for device in devices})]


def archs_for(kernel: Kernel, chips: list[int]) -> list[str]:
    """Return the architectures of `kernel` that one of `chips` can run."""
    return list(dict.fromkeys(arch for chip in chips for arch in runnable(chip, kernel.libraries)))


def _serves(have: list[int], need: list[int]) -> bool:
    """tvm-ffi's ABI holds within one series, such as 0.1."""
    return have >= need and have[:2] == need[:2]


def glibc_version() -> str:
    """Return this process's glibc, as in "2.36", or "none"."""
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "none").split()[-1]
    except (OSError, ValueError):
        return "none"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", version)]
