"""Adapting the arguments that tvm-ffi does not take rightly by itself.

It would launch on a torch tensor that is negated or has no memory, and on the default stream with
CuPy. It refuses NumPy's booleans, and its arrays that are read-only or have a dtype from
`ml_dtypes`. It has no type for the upper half of uint64.
"""

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from aot.errors import NoVariantError
from aot.loader import abi
from aot.loader.ffi import launch_error, tvm_ffi

CUDA, _MANAGED = 2, 13  # DLPack's device types
_COMPLEX = 5  # a type code
_DLTENSOR = "Q12xBB18xQ"  # its data, type code, bits and byte offset
_DEVICE_OFFSET = 8  # in a DLTensor
_DTYPE_OFFSET = 52  # in a DLManagedTensorVersioned
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# tvm-ffi converts a type that has one of these by its own rules, and finds its stream.
_OWN_PROTOCOLS = "__dlpack_c_exchange_api__", "__tvm_ffi_object__", "__tvm_ffi_env_stream__"

_Function = TypeVar("_Function", bound=Callable[..., Any])
_untraced: list[Callable[..., Any]] = []


class Framework(NamedTuple):
    """How to get a DLPack capsule of a tensor, and the current stream of a device."""

    export: Callable[[Any], Any]
    current_stream: Callable[[int], int]


class _Oversized:
    """An integer beyond 64 bits, on its way through the dispatcher to the explanation."""

    def __init__(self, value: int) -> None:
        self.value = value


def untraced(function: _Function) -> _Function:
    """Mark a way into the loader's Python, which `torch.compile` must run and not trace."""
    _untraced.append(function)
    return function


@functools.cache
def framework_of(cls: type) -> Framework | None:
    """None unless `cls` is a tensor type of torch or CuPy."""
    if is_torch(cls):
        from aot.loader import torch_tensors

        torch_tensors.hide_from_dynamo(*_untraced, torch_tensors.export)
        return Framework(torch_tensors.export, _torch_stream)
    modules = {base.__module__.partition(".")[0] for base in cls.__mro__}
    is_cupy = "cupy" in modules and hasattr(cls, "__dlpack__")
    return Framework(_export_cupy, _cupy_stream) if is_cupy else None


def is_torch(cls: type) -> bool:
    """Whether `cls` is `torch.Tensor` or a subclass."""
    return issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_boolean(cls: type) -> bool:
    """Whether `cls` is NumPy's boolean, which unlike Python's is no number."""
    return cls is getattr(sys.modules.get("numpy"), "bool_", None)


@functools.cache
def is_other_array(cls: type) -> bool:
    """Whether `cls` is an array type that DLPack's `stream` argument is the only way to order."""
    ours = getattr(sys.modules.get("numpy"), "ndarray", ())
    known = issubclass(cls, (ours, getattr(sys.modules.get("tvm_ffi"), "Tensor", ())))
    own_rules = any(hasattr(cls, name) for name in _OWN_PROTOCOLS)
    return hasattr(cls, "__dlpack__") and not (known or own_rules or framework_of(cls))


def export_other(array: Any) -> Any:
    """A DLPack capsule whose producer has made the launch's stream wait for its content."""
    kind, device = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (0, 0)
    stream = abi.current_stream(device) if kind in (CUDA, _MANAGED) else 0
    return array.__dlpack__(stream=stream) if stream else array.__dlpack__()


def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    outputs: dict[int, str],
    refusal: Callable[[int, str], Exception],
) -> Any:
    """Call on the current stream of the tensors' framework, which is torch if there are two.

    `outputs` are named by position. `refusal` makes the error for a position and its problem.
    """
    import numbers

    ffi, adapted = tvm_ffi(), list(args)
    devices: dict[Callable[[int], int], int] = {}  # by the way to find a framework's stream
    types: list[type] = [*map(type, args)]
    for position, (arg, cls) in enumerate(zip(args, types, strict=True)):
        if framework := framework_of(cls):
            try:
                tensor = adapted[position] = ffi.from_dlpack(framework.export(arg))
            except BufferError as error:
                raise refusal(position, str(error)) from None
            kind, device = tensor.__dlpack_device__()
            if kind == CUDA:
                devices[framework.current_stream] = device
        elif is_boolean(cls):
            adapted[position] = bool(arg)
        elif isinstance(arg, numbers.Integral) and not -(2**63) <= (value := int(arg)) < 2**63:
            adapted[position] = ctypes.c_void_p(value) if value >> 64 == 0 else _Oversized(value)
    with _on_stream(devices) if devices else contextlib.nullcontext():
        for position, arg in enumerate(args):
            if is_other_array(types[position]):
                try:
                    adapted[position] = ffi.from_dlpack(export_other(arg))
                except (BufferError, RuntimeError, TypeError) as error:  # deleted, sparse or traced
                    raise refusal(position, f"cannot be passed through DLPack: {error}") from error
        try:
            return _call(function, adapted, outputs)
        except Exception as error:
            raise launch_error(error) from None


@contextlib.contextmanager
def _on_stream(devices: dict[Callable[[int], int], int]) -> Iterator[None]:
    """Set the launch's stream. If it is torch's, order it with CuPy's in both directions."""
    find = _torch_stream if _torch_stream in devices else _cupy_stream
    ffi, device = tvm_ffi(), devices[find]
    stream, other = find(device), _cupy_stream(device) if _cupy_stream in devices else None
    with ffi.use_raw_stream(ffi.device("cuda", device), stream):
        # A graph cannot depend on a stream that is not being captured.
        if other in (None, stream) or sys.modules["torch"].cuda.is_current_stream_capturing():
            yield
            return
        cuda = sys.modules["torch"].cuda
        torchs = cuda.current_stream(device)
        cupys = cuda.ExternalStream(other, device) if other else cuda.default_stream(device)
        torchs.wait_stream(cupys)
        yield
        cupys.wait_stream(torchs)


def restore(arg: Any) -> Any:
    """The integer that `call` or the bridge passed as something else, or else `arg`."""
    is_unsigned = isinstance(arg, ctypes.c_void_p) and (arg.value or 0) >= 2**63
    return arg.value if is_unsigned or isinstance(arg, _Oversized) else arg


def describe(tensor: Any) -> tuple[str, tuple[int, ...], tuple[int, ...], int]:
    """A tvm-ffi tensor's dtype, shape, strides and address, which is 0 if it has no memory."""
    # tvm-ffi has no name for a complex dtype, and in 0.1.11 no `data_ptr`.
    data, code, bits, offset = struct.unpack(_DLTENSOR, abi.dltensor_bytes(tensor))
    dtype = f"complex{bits}" if code == _COMPLEX else str(tensor.dtype)
    return dtype, tuple(tensor.shape), tuple(tensor.strides), data and data + offset


def _call(function: Callable[..., Any], args: Sequence[Any], outputs: dict[int, str]) -> Any:
    try:
        return function(*args)
    except BufferError:
        adapted = [_from_numpy(arg, outputs.get(index)) for index, arg in enumerate(args)]
    return function(*adapted)


@untraced
def _torch_stream(device: int) -> int:
    # `torch.cuda.current_stream` costs as much as a launch.
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device))


def _cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def _export_cupy(array: Any) -> Any:
    # -1 asks for no synchronisation with the default stream, which graph capture forbids.
    capsule = array.__dlpack__(stream=-1)
    # Streams are kept by device type, and a kernel looks for CUDA's.
    if array.__dlpack_device__()[0] == _MANAGED:
        address = capsule_pointer(capsule, b"dltensor")
        ctypes.c_int32.from_address(address + _DEVICE_OFFSET).value = CUDA
    return capsule


def _from_numpy(array: Any, output: str | None) -> Any:
    from aot.model.dtypes import DTYPES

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
