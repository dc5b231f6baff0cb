"""Stand in for a GPU, so that a program asks for its compiles on a machine that has none.

The stand-in patches torch, Triton, the CUDA bindings and tvm-ffi when the program imports them, and
imports none of them itself. Whoever installs it must also intercept the DSL's compiles.
"""

import functools
import os

from aot.base.import_hook import after_import
from aot.base.logs import warn_once
from aot.compilers import OTHER_CACHES_OFF
from aot.compilers.standin import bindings, dlpack, libraries, torch_cuda, torch_tensors, triton
from aot.compilers.standin.device import StandIn, UnansweredQuery
from aot.compilers.standin.gpus import GpuModel, parse_gpu
from aot.errors import UsageError

__all__ = ["GpuModel", "StandIn", "UnansweredQuery", "install", "notes", "parse_gpu", "start"]

_device: StandIn | None = None


def install(device: StandIn) -> None:
    """Make `device` the only GPU of this process, for the rest of its life."""
    global _device
    _device = device
    # `torch.compile` would generate and launch kernels of its own, so its functions run eagerly.
    os.environ.update(OTHER_CACHES_OFF, CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1")
    libraries.answer_for_nvml(device)
    after_import("triton", functools.partial(triton.patch, device))
    after_import("cuda.bindings.driver", functools.partial(bindings.patch_driver, device))
    after_import("cuda.bindings.runtime", functools.partial(bindings.patch_runtime, device))
    after_import("torch", functools.partial(torch_cuda.patch, device))
    after_import("torch", functools.partial(torch_tensors.patch, device))
    after_import("torch", dlpack.patch_torch)
    after_import("tvm_ffi", dlpack.patch_tvm_ffi)


def start(arch: str) -> None:
    """Stand in for the GPU of `--arch`, and log what is assumed of it."""
    gpu = parse_gpu(arch, "AOT_JIT_ARCH")
    if not _device:
        install(StandIn(gpu, "--arch ", lambda note: warn_once(note, note)))
        for name in ("torch", "tvm_ffi"):
            after_import(name, libraries.provide_driver)
    elif _device.gpu != gpu:
        raise UsageError(
            f"this process already stands in for {_device.gpu.text}. Start another for {gpu.text}."
        )


def notes() -> list[str]:
    """Return what the stand-in has assumed or refused so far."""
    return list(_device.notes.values()) if _device else []
