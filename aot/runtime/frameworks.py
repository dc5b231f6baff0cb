"""Adapting the tensors of frameworks that tvm-ffi does not take directly.

With torch, tvm-ffi finds the current stream by itself. With CuPy it would launch on the default
stream, and it refuses NumPy arrays that are read-only or have a dtype from `ml_dtypes`.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

from aot.dtypes import DTYPES
from aot.errors import NoVariantError
from aot.runtime.ffi import tvm_ffi

CUDA = 2  # DLPack's device type

_DTYPE_OFFSET = 52  # in a DLManagedTensorVersioned
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# For each type that has been seen: "cupy" or "torch" if we must find its stream, else "".
_stream_owners: dict[type, str] = {}


def is_direct(args: Sequence[Any]) -> bool:
    """Whether tvm-ffi takes every tensor here by itself, with its framework's stream."""
    tensors = [type(arg) for arg in args if hasattr(arg, "__dlpack__")]
    return bool(tensors) and all(
        hasattr(cls, "__dlpack_c_exchange_api__") and cls.__module__ != "tvm_ffi.core"
        for cls in tensors
    )


def call(function: Callable[..., Any], args: Sequence[Any], outputs: dict[int, str]) -> Any:
    """Call on the current stream of the tensors' framework. `outputs` are named by position."""
    for arg in args:
        owner = _stream_owners.get(type(arg))
        if owner or (owner is None and _learn(type(arg))):
            return _call_on_stream(function, args, arg)
    try:
        return function(*args)
    except BufferError:
        adapted = [_from_numpy(arg, outputs.get(index)) for index, arg in enumerate(args)]
    return function(*adapted)


def call_on_any_stream(function: Callable[..., Any], args: Sequence[Any], device: int) -> Any:
    """Call with tensors whose framework is no longer known, as it is inside a handler."""
    owner = next((name for name in ("cupy", "torch") if name in sys.modules), None)
    if owner is None or tvm_ffi().get_raw_stream(_device(device)):
        return function(*args)
    with tvm_ffi().use_raw_stream(_device(device), current_stream(owner, device)):
        return function(*args)


def stream_owner(cls: type) -> str:
    modules = {base.__module__.partition(".")[0] for base in cls.__mro__}
    is_foreign = hasattr(cls, "__dlpack__") and not hasattr(cls, "__dlpack_c_exchange_api__")
    return next((name for name in ("cupy", "torch") if is_foreign and name in modules), "")


def _learn(cls: type) -> str:
    return _stream_owners.setdefault(cls, stream_owner(cls))


def _device(ordinal: int) -> Any:
    return tvm_ffi().device("cuda", ordinal)


def current_stream(owner: str, device: int) -> int:
    if owner == "cupy":
        return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def _call_on_stream(function: Callable[..., Any], args: Sequence[Any], first: Any) -> Any:
    ffi = tvm_ffi()
    device = first.device.id if _stream_owners[type(first)] == "cupy" else first.device.index
    if device is None:
        return function(*args)
    # -1 asks for no synchronisation with the default stream, which graph capture forbids.
    adapted = [
        ffi.from_dlpack(arg.__dlpack__(stream=-1)) if isinstance(arg, type(first)) else arg
        for arg in args
    ]
    with ffi.use_raw_stream(_device(device), current_stream(_stream_owners[type(first)], device)):
        return function(*adapted)


def _from_numpy(array: Any, output: str | None) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(array, numpy.ndarray):
        return array
    if output and not array.flags.writeable:
        raise NoVariantError(f"the kernel writes {output}, which is read-only. Pass a copy.")
    dtype = DTYPES.get(array.dtype.name)
    try:
        if dtype is None or not array.dtype.isnative:
            raise BufferError("its dtype is not supported")
        capsule = array.view(f"u{dtype.size}").__dlpack__(max_version=(1, 0))
    except (BufferError, TypeError) as error:
        raise NoVariantError(f"a {array.dtype} array cannot be passed: {error}.") from None
    address = capsule_pointer(capsule, b"dltensor_versioned")
    ctypes.c_uint8.from_address(address + _DTYPE_OFFSET).value = dtype.code
    return tvm_ffi().from_dlpack(capsule)
