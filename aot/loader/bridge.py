"""Launch through a library's `bridge.c`, and tell it how to read each type of argument."""

import ctypes
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from aot.loader import abi, frameworks
from aot.loader.ffi import launch_error, tvm_ffi

# For each type that has been seen, one of:
# - the address of its DLPack exchange API;
# - functions that export it and find its stream, and for torch its layout. The bridge of 0.2.0
#   reads only the functions, so its libraries get the same checks, more slowly;
# - `int` or `float` to convert it;
# - None if only tvm-ffi takes it.
# The bridge borrows these values, so an entry is never replaced.
_kinds: dict[type, object] = {float: float, int: int, bool: int}

_EXPORT = operator.methodcaller("__dlpack__")
# In a DLPackExchangeAPI, as words: the version, and the two functions that the bridge calls.
_VERSION, _VIEW, _STREAM = 0, 5, 6


class Bridge:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.takes_keywords = hasattr(library, "aot_bridge2_wrap")
        # The first version ignores the arguments and the items that it does not know.
        wrapping = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_bool)
        self._wrap = wrapping((f"aot_bridge{1 + self.takes_keywords}_wrap", library))
        # A chain that ends in this gives back the calls that none of its libraries serves.
        self.end = abi.FunctionHandle(
            ctypes.CFUNCTYPE(ctypes.c_void_p)(("aot_bridge1_end", library))()
        )

    @classmethod
    def of(cls, library: ctypes.CDLL) -> "Bridge | None":
        """Return the library's bridge, or None if it was built without one."""
        return cls(library) if hasattr(library, "aot_bridge1_end") else None

    def wrap(
        self,
        chain: abi.FunctionHandle,
        declined: Callable[..., Any],
        names: Sequence[str],
        has_optional: bool,
        forms: tuple[Any, ...] = (),
    ) -> Callable[..., Any]:
        """A built-in function that calls `chain`, or else `declined`. `names` are its keywords.

        `forms` describe its parameters if some are groups: see `flatten` in keywords.h.
        """
        items = int(chain), _kinds, declined, _raise, tuple(map(sys.intern, names)), forms
        function: Callable[..., Any] = self._wrap(items, has_optional)
        return function


def learn(args: Sequence[Any]) -> bool:
    """Note the types of `args`, and return whether any was new."""
    fresh = {type(arg) for arg in args} - _kinds.keys()
    for cls in fresh:
        _kinds.setdefault(cls, _kind_of(cls))
    return bool(fresh)


def takes(args: Sequence[Any]) -> bool:
    learn(args)
    return all(_kinds[type(arg)] is not None for arg in args if arg is not None)


def _kind_of(cls: type) -> object:
    if framework := frameworks.framework_of(cls):
        return *framework, *_torch_layout(cls)
    if hasattr(cls, "__tvm_ffi_object__") or hasattr(cls, "__tvm_ffi_env_stream__"):
        return None
    if hasattr(cls, "__dlpack_c_exchange_api__"):
        return _exchange_api(cls.__dlpack_c_exchange_api__)
    if frameworks.is_other_array(cls):
        return frameworks.export_other, abi.current_stream
    if hasattr(cls, "__dlpack__"):
        return _EXPORT, None
    if frameworks.is_boolean(cls):
        return bool, None
    import numbers

    is_integer = issubclass(cls, numbers.Integral)
    return int if is_integer else float if issubclass(cls, numbers.Real) else None


def _torch_layout(cls: type) -> list[bytes]:
    """The layout, if `cls` is torch's and the bridge can check it with no Python."""
    api = _exchange_api(getattr(cls, "__dlpack_c_exchange_api__", None))
    if not api or not frameworks.is_torch(cls):
        return []
    from aot.loader import torch_tensors

    layout = torch_tensors.layout(api)
    return [layout] if layout else []


def _exchange_api(capsule: object) -> int | None:
    try:
        address: int = frameworks.capsule_pointer(capsule, b"dlpack_exchange_api")
    except ValueError:
        return None
    words = (ctypes.c_uint64 * (_STREAM + 1)).from_address(address)
    is_known = words[_VERSION] & 0xFFFFFFFF == 1
    return address if is_known and words[_VIEW] and words[_STREAM] else None


def _raise(kind: bytes, message: bytes) -> NoReturn:
    error = tvm_ffi().core.Error(kind.decode(), message.decode(errors="replace"), "")
    raise launch_error(error.py_error())
