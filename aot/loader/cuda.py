"""Find CUDA's libraries, and query the driver without creating a context."""

import ctypes
import functools
import os
import sys

from aot.errors import CompatibilityError
from aot.formats.index import least_cuda

OLDEST = 12080  # `least_cuda(12)`, as the driver and the runtime number it
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def driver_version() -> int | None:
    """The newest CUDA that the driver runs, as 13010 for 13.1; None without a driver."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value


def spell(version: int) -> str:
    """Return CUDA's number for a version as text.

    >>> spell(12080)
    '12.8'
    """
    return f"{version // 1000}.{version % 1000 // 10}"


def device_count() -> int:
    """Return the number of visible GPUs, which is 0 without a driver."""
    driver, count = _driver(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def chip_of(ordinal: int) -> int:
    """The compute capability of a device, as 90 for 9.0."""
    driver = _driver()
    if driver is None:
        raise CompatibilityError("libcuda.so.1 cannot be loaded. Install NVIDIA's driver.")
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), ordinal)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    )
    if status:
        raise CompatibilityError(
            f"the CUDA driver gave error {status} for device {ordinal}. "
            "Check `nvidia-smi`, and that this process did not fork after using CUDA."
        )
    return major.value * 10 + minor.value


def runtime_files(major: int) -> list[str]:
    """The copies of libcudart that are in NVIDIA's wheel or a toolkit's folder."""
    wheel = os.path.join("nvidia", "cuda_runtime" if major == 12 else f"cu{major}", "lib")
    homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")] + ["/usr/local/cuda"]
    folders = [os.path.join(entry, wheel) for entry in sys.path if entry]
    folders += [os.path.join(home, "lib64") for home in homes if home]
    paths = (os.path.join(folder, f"libcudart.so.{major}") for folder in folders)
    return [path for path in paths if os.path.isfile(path)]


def runtime_package(major: int) -> str:
    """Return the requirement that installs libcudart for a CUDA flavour."""
    if major == 12:
        return f"nvidia-cuda-runtime-cu12>={least_cuda(major)}"
    return f"nvidia-cuda-runtime=={major}.*"


def runtime_advice(major: int) -> str:
    """Return a sentence on how to install libcudart for a CUDA flavour."""
    package = runtime_package(major)
    return f"Run `pip install '{package}'`, or add a CUDA {major} toolkit to LD_LIBRARY_PATH."


def is_runtime_loaded(major: int) -> bool:
    """Return whether this process already has libcudart of that major version."""
    try:
        ctypes.CDLL(f"libcudart.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def load_runtime(major: int) -> ctypes.CDLL:
    """Load libcudart: the process's own copy, or else a wheel's or the system's.

    Raises `CompatibilityError` if there is none, or if it is too old for the DSL's launch code.
    """
    name = f"libcudart.so.{major}"
    attempts = [(name, os.RTLD_NOLOAD), *((path, 0) for path in runtime_files(major)), (name, 0)]
    for path, mode in attempts:
        try:
            runtime = ctypes.CDLL(path, mode)
        except OSError:
            continue
        # Libraries bind to the first copy that was loaded, so there is no trying another.
        if major == 12 and (found := runtime_version(runtime)) < OLDEST:
            which = "the one that this process has loaded" if mode else path
            raise CompatibilityError(
                f"these kernels need the runtime of CUDA {least_cuda(major)} or later, and "
                f"{which} is {spell(found)}. {runtime_advice(major)} If torch brought it, "
                "install a build of torch for cu128 or later."
            )
        return runtime
    raise CompatibilityError(
        f"these kernels were built for CUDA {major}, and {name} cannot be found. "
        + runtime_advice(major)
    )


def runtime_version(runtime: ctypes.CDLL) -> int:
    """Return the version of a loaded libcudart, as 12080 for 12.8. This needs no driver."""
    version = ctypes.c_int()
    runtime.cudaRuntimeGetVersion(ctypes.byref(version))
    return version.value
