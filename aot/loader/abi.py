"""Load and call tvm-ffi's C library, without the slow import of its Python package."""

import ctypes
import functools
import os
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

from aot.loader.ffi import tvm_ffi

_NAME = "libtvm_ffi.so"
_NONE, _INT, _TENSOR, _FUNCTION = 0, 1, 70, 68  # type indexes
_CUDA = 2  # DLPack's device type
_HEADER_BYTES = 24  # of every object
_DLTENSOR_BYTES = 48

Value = ctypes.c_int64 * 2  # a TVMFFIAny: its type, and its content


class FunctionHandle(int):
    """The address of a function object, and one reference to it."""

    def __new__(cls, address: int) -> "FunctionHandle":
        handle = super().__new__(cls, address)
        # At exit, the module's own names may be gone before the last handle is.
        handle._release = functools.partial(library().TVMFFIObjectDecRef, ctypes.c_void_p(address))
        return handle

    def __del__(self) -> None:
        self._release()

    _release: Callable[[], object]


@functools.cache
def library() -> ctypes.CDLL:
    """Load libtvm_ffi.so, and make its symbols visible to kernel libraries."""
    spec = PathFinder.find_spec("tvm_ffi")
    folder = os.path.dirname(spec.origin or "") if spec else os.devnull
    # A copy that is already loaded comes first: each has its own current streams.
    for path, mode in ((_NAME, os.RTLD_NOLOAD), (os.path.join(folder, "lib", _NAME), 0)):
        try:
            return ctypes.CDLL(path, mode | os.RTLD_GLOBAL)
        except OSError:
            continue
    found: ctypes.CDLL = tvm_ffi().LIB
    return found


def version() -> list[int]:
    """Return the major, minor and patch numbers of the C library."""
    numbers = (ctypes.c_uint32 * 3)()
    library().TVMFFIGetVersion(numbers)
    return list(numbers)


def current_stream(device: int) -> int:
    """Return the stream that `tvm_ffi.use_raw_stream` has set for a GPU, or 0."""
    get = library().TVMFFIEnvGetStream
    get.restype = ctypes.c_void_p
    return get(_CUDA, device) or 0


def call(export: Any, *args: int | None) -> int:
    """Call a library's own export, and return the integer or the object's address that it gives."""
    values, result = (Value * len(args))(), Value()
    for value, arg in zip(values, args, strict=True):
        value[0] = _NONE if arg is None else _FUNCTION if isinstance(arg, FunctionHandle) else _INT
        value[1] = arg or 0
    if export(None, values, len(args), result):
        raise MemoryError("a library could not allocate a few bytes")  # their only failure
    return int(result[1])


def take_bytes(string: int) -> bytes:
    """Return the bytes of a string object, and free it."""
    data = ctypes.string_at(*Value.from_address(string + _HEADER_BYTES))
    library().TVMFFIObjectDecRef(ctypes.c_void_p(string))
    return data


def dltensor_bytes(tensor: Any) -> bytes:
    """Return the DLTensor of a tvm-ffi tensor.

    `__dlpack__` crashes on one that a C caller has only lent, as XLA does. Passing it on is safe.
    """
    return ctypes.string_at(_find_dltensor()(tensor), _DLTENSOR_BYTES)


def _address_of(self: int, args: int, count: int, result: int) -> int:
    kind, address = Value.from_address(args)
    is_object = kind & 0xFFFFFFFF == _TENSOR
    Value.from_address(result)[:] = [_INT, address + _HEADER_BYTES * is_object]
    return 0


@functools.cache
def _find_dltensor() -> Any:
    word = ctypes.c_void_p
    callback = ctypes.CFUNCTYPE(ctypes.c_int, word, word, ctypes.c_int32, word)(_address_of)
    address = ctypes.cast(callback, word).value
    return tvm_ffi().Function.__from_extern_c__(address, keep_alive_object=callback)
