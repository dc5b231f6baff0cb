"""Stand in for the two libraries that come with NVIDIA's driver: NVML and `libcuda.so.1`."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aot.base.atomic import write_file
from aot.base.digests import digest
from aot.base.logs import tolerating
from aot.compilers.interface import wrap
from aot.compilers.standin.device import StandIn, UnansweredQuery, nothing
from aot.inputs.packages import search_path
from aot.store import cache_home

_NVML = "libnvidia-ml.so"
_NVML_NOT_SUPPORTED, _CUDA_NO_DEVICE = 3, 100
# Both of these name every function of the driver.
_DRIVER_NAMES = "cuda/bindings/driver.*.so", "triton/backends/nvidia/include/cuda.h"
_SUFFIXES = [one + two for one in ("", "_v2", "_v3", "_v4") for two in ("", "_ptsz", "_ptds")]


def answer_for_nvml(device: StandIn) -> None:
    """Answer in ctypes, because libraries bring their own copies of NVML's Python bindings."""

    def put(reference: Any, value: int) -> None:
        reference._obj.value = value

    def get_handle(index: Any, handle: Any) -> None:
        device.check_index(getattr(index, "value", index))

    def get_capability(handle: Any, major: Any, minor: Any) -> None:
        put(major, device.fact("major", "NVML"))
        put(minor, device.fact("minor", "NVML"))

    def get_name(handle: Any, text: Any, length: Any) -> None:
        text.value = device.fact("name", "nvmlDeviceGetName").encode()

    def get_memory(handle: Any, reference: Any) -> None:
        memory, query = reference._obj, "nvmlDeviceGetMemoryInfo"
        memory.total, memory.free = device.fact("memory", query), device.fact("free_memory", query)
        memory.used = memory.total - memory.free

    answers: dict[str, Callable[..., None]] = {
        **dict.fromkeys(("nvmlInit", "nvmlInitWithFlags", "nvmlShutdown"), nothing),
        "nvmlDeviceGetCount": lambda count: put(count, 1),
        "nvmlDeviceGetHandleByIndex": get_handle,
        "nvmlDeviceGetCudaComputeCapability": get_capability,
        "nvmlDeviceGetName": get_name,
        "nvmlDeviceGetMemoryInfo": get_memory,
    }

    def call(name: str, *args: Any) -> int:
        try:
            answers.get(re.sub(r"_v\d$", "", name), device.refusal(name))(*args)
        except UnansweredQuery:  # It has been noted, and callers expect NVML's own errors.
            return _NVML_NOT_SUPPORTED
        return 0

    def load(original: Any, library: Any, name: Any, *args: Any, **keywords: Any) -> None:
        is_nvml = _NVML in str(name)
        original(library, None if is_nvml else name, *args, **keywords)
        if is_nvml:
            library._FuncPtr = lambda found: functools.partial(call, found[0])

    wrap(ctypes.CDLL, "__init__", load)


@functools.cache
def provide_driver(importer: object = None) -> None:
    """Let extensions link and load. As when a GPU is hidden, the driver then finds no device."""
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        return
    with tolerating("make a libcuda.so.1 for extensions to link, which takes `cc`"):
        found = (
            one for top in search_path() for own in _DRIVER_NAMES for one in Path(top).glob(own)
        )
        names = {
            name for one in found for name in re.findall(rb"cu[A-Z][A-Za-z0-9]+", one.read_bytes())
        }
        source = f"static int absent(void) {{ return {_CUDA_NO_DEVICE}; }}\n" + "".join(
            f'int {name.decode()}{suffix}(void) __attribute__((alias("absent")));\n'
            for name in sorted(names)
            for suffix in _SUFFIXES
        )
        folder = Path(cache_home() or tempfile.mkdtemp(), "drivers", digest(source.encode())[:16])
        if not (library := folder / "libcuda.so").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch:
                command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-"]
                subprocess.run(command, input=source.encode(), cwd=scratch, check=True)
                write_file(str(library), Path(scratch, "a.out").read_bytes())
        ctypes.CDLL(str(library))
        folders = filter(None, [os.environ.get("LIBRARY_PATH"), str(folder)])
        os.environ["LIBRARY_PATH"] = os.pathsep.join(folders)
