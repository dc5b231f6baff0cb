"""The processors of this machine that can run a variant. Listing them makes no CUDA context."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from aot.errors import AotError
from aot.loader import cuda
from aot.measure.jobs import Device


def find_cpu() -> Device:
    model = platform.machine()
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            model = named[1]
    return Device(f"CPU {model}", 0)


def find_gpus() -> list[Device]:
    count = cuda.device_count()
    if not count:
        return []

    gpus = []
    for ordinal in range(count):
        handle = call(driver.cuDeviceGet, ordinal)
        model = call(driver.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode().strip()
        uuid = bytes(call(driver.cuDeviceGetUuid, handle).bytes).hex()
        gpus.append(Device(model, cuda.chip_of(ordinal), ordinal, uuid))
    return gpus


__all__ = ["CudaError", "call", "driver"]


class CudaError(AotError):
    """The driver refused a call. After a kernel's fault, it refuses all of a process's calls."""


def call(function: Callable[..., tuple[Any, ...]], *args: Any) -> Any:
    status, *results = function(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(status.name)
    return results[0] if results else None
