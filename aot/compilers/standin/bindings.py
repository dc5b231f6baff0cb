"""Answer for the CUDA driver and runtime in `cuda.bindings`, and so for `HardwareInfo`."""

import re
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from aot.compilers.cute.installation import PROBE_MODULE
from aot.compilers.standin.device import StandIn

# The driver's names. The runtime's attributes have the same numbers.
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": "major",
    "COMPUTE_CAPABILITY_MINOR": "minor",
    "MULTIPROCESSOR_COUNT": "multiprocessors",
    "L2_CACHE_SIZE": "l2_cache",
    "INTEGRATED": "is_integrated",
    "WARP_SIZE": "warp_size",
    "CLUSTER_LAUNCH": "has_clusters",
    "MAX_THREADS_PER_BLOCK": "threads_per_block",
    "MAX_THREADS_PER_MULTIPROCESSOR": "threads_per_multiprocessor",
    "MAX_BLOCKS_PER_MULTIPROCESSOR": "blocks_per_multiprocessor",
    "MAX_REGISTERS_PER_BLOCK": "registers_per_block",
    "MAX_REGISTERS_PER_MULTIPROCESSOR": "registers_per_multiprocessor",
    "MAX_SHARED_MEMORY_PER_BLOCK": "shared_memory_per_block",
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": "shared_memory_opt_in",
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": "shared_memory_per_multiprocessor",
    "RESERVED_SHARED_MEMORY_PER_BLOCK": "reserved_shared_memory",
}
# These need no device, so they stay as they are.
_KEPT = re.compile(r"cu(da)?GetError")

# Each returns what the real function does after its status.
Answers = Mapping[str, Callable[..., tuple[Any, ...]]]


def patch_driver(device: StandIn, driver: ModuleType) -> None:
    def get_device(ordinal: int = 0) -> tuple[Any]:
        device.check_index(ordinal)
        return (driver.CUdevice(0),)

    def get_name(length: int, dev: object) -> tuple[bytes]:
        return (device.fact("name", "cuDeviceGetName").encode().ljust(length, b"\0")[:length],)

    contexts = ("cuCtxGetCurrent", "cuCtxCreate", "cuDevicePrimaryCtxRetain")
    answers: Answers = {
        **dict.fromkeys(("cuInit", "cuCtxSetCurrent", "cuCtxSynchronize"), _constant()),
        **dict.fromkeys(("cuCtxDestroy", "cuDevicePrimaryCtxRelease"), _constant()),
        **dict.fromkeys(("cuStreamSynchronize", "cuStreamDestroy"), _constant()),
        **dict.fromkeys(contexts, _constant(driver.CUcontext(1))),
        "cuStreamCreate": _constant(driver.CUstream(0)),
        "cuDeviceGetCount": _constant(1),
        "cuDeviceGet": get_device,
        "cuCtxGetDevice": get_device,
        "cuDeviceGetName": get_name,
        "cuDeviceGetAttribute": lambda attrib, dev: (_attribute(device, attrib, dev),),
        "cuDeviceTotalMem": _facts(device, "cuDeviceTotalMem", "memory"),
        "cuMemGetInfo": _facts(device, "cuMemGetInfo", "free_memory", "memory"),
        "cuDriverGetVersion": _facts(device, "cuDriverGetVersion", "driver"),
    }
    _replace(device, driver, driver.CUresult(0), answers, _probe_answers(device, driver))


def _probe_answers(device: StandIn, driver: ModuleType) -> Answers:
    """Answer what `HardwareInfo` asks about its empty kernel. They hold for no other kernel."""

    def clusters(kernel: object, config: Any) -> tuple[int]:
        size = config.attrs[0].value.clusterDim.x
        return (device.active_clusters(size, f"HardwareInfo.get_max_active_clusters({size})"),)

    shared_memory = device.gpu.facts["shared_memory_opt_in"]
    return {
        # It only checks that the driver knows of clusters.
        "cuDriverGetVersion": _constant(driver.CUDA_VERSION),
        "cuLibraryLoadData": _constant(driver.CUlibrary(1)),
        "cuLibraryEnumerateKernels": _constant([driver.CUkernel(1)]),
        "cuKernelGetFunction": _constant(driver.CUfunction(1)),
        "cuFuncSetAttribute": _constant(),
        "cuOccupancyAvailableDynamicSMemPerBlock": _constant(shared_memory),
        "cuOccupancyMaxActiveBlocksPerMultiprocessor": _constant(1),
        "cuOccupancyMaxActiveClusters": clusters,
    }


def patch_runtime(device: StandIn, runtime: ModuleType) -> None:
    def set_device(index: int) -> tuple[()]:
        device.check_index(index)
        return ()

    nothing = ("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaGetLastError")
    answers: Answers = {
        **dict.fromkeys(nothing, _constant()),
        "cudaGetDeviceCount": _constant(1),
        "cudaGetDevice": _constant(0),
        "cudaSetDevice": set_device,
        "cudaDeviceGetAttribute": lambda attr, index: (_attribute(device, attr, index),),
        "cudaMemGetInfo": _facts(device, "cudaMemGetInfo", "free_memory", "memory"),
        "cudaDriverGetVersion": _facts(device, "cudaDriverGetVersion", "driver"),
    }
    _replace(device, runtime, runtime.cudaError_t(0), answers, {})


def _attribute(device: StandIn, attribute: Any, index: Any) -> int:
    from cuda.bindings.driver import CUdevice_attribute

    device.check_index(int(index))
    # Some numbers have two names, and versions of the bindings differ in which comes first.
    facts = {
        int(getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")): fact
        for name, fact in _ATTRIBUTES.items()
    }
    return int(device.fact(facts.get(int(attribute), ""), CUdevice_attribute(int(attribute)).name))


def _constant(*values: object) -> Callable[..., tuple[Any, ...]]:
    return lambda *args, **keywords: values


def _facts(device: StandIn, query: str, *names: str) -> Callable[..., tuple[Any, ...]]:
    return lambda *args, **keywords: tuple(device.fact(name, query) for name in names)


def _replace(
    device: StandIn, module: ModuleType, success: object, answers: Answers, probe: Answers
) -> None:
    """Replace each CUDA function in `module` with its answer, or else with a refusal."""

    def replacement(name: str) -> Callable[..., tuple[Any, ...]]:
        def call(*args: Any, **keywords: Any) -> tuple[Any, ...]:
            is_probe = name in probe and sys._getframe(1).f_globals.get("__name__") == PROBE_MODULE
            answer = (probe if is_probe else answers).get(name) or device.refusal(name)
            return success, *answer(*args, **keywords)

        return call

    for name, value in list(vars(module).items()):
        is_function = callable(value) and not isinstance(value, type)
        if is_function and re.match("cu(da)?[A-Z]", name) and not _KEPT.match(name):
            setattr(module, name, replacement(name))
