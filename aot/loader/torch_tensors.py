"""Refusing the torch tensors whose DLPack view is not their value, and calls under a tracer.

`export` is the rule. `bridge.c` checks the same in a few nanoseconds by reading torch's structs,
at the offsets that `layout` finds, and hands every doubtful call to `export`.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

_NO_MEMORY = (
    "has no memory: it is fake, on the meta device, freed, sparse, or a wrapper of other tensors. "
    "Pass a plain tensor, such as a collective's wait() or a DTensor's to_local(). "
    "To trace a kernel, make it an operator with aot.torch"
)
# c10::impl::tls_is_dispatch_keyset_included(c10::DispatchKeySet)
_INCLUDED = "_ZN3c104impl31tls_is_dispatch_keyset_includedENS_14DispatchKeySetE"


def export(tensor: Any) -> Any:
    """A DLPack capsule, or a BufferError whose text follows the argument's name."""
    core = sys.modules["torch"]._C
    if _is_tracing(core):
        raise BufferError(
            "is being traced, and the trace would leave this launch out. "
            "To trace a kernel, make it an operator with aot.torch"
        )
    try:
        with core.DisableTorchFunction():
            # The conjugate bit matters only to complex tensors, which no kernel takes.
            if tensor.is_neg():
                raise BufferError("is negated by a flag, not in memory. Pass its resolve_neg()")
            if count := tensor.numel():
                _check_storage(tensor, count)
            return core._to_dlpack(tensor)
    except RuntimeError:
        raise BufferError(_NO_MEMORY) from None


def _check_storage(tensor: Any, span: int) -> None:
    storage = tensor.untyped_storage()
    if not storage.data_ptr():
        raise BufferError(_NO_MEMORY)
    if not tensor.is_contiguous():
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    if (end := (tensor.storage_offset() + span) * tensor.element_size()) > storage.nbytes():
        raise BufferError(
            f"needs {end} bytes of its storage, which has shrunk to {storage.nbytes()}. "
            "Restore the storage first"
        )


def _is_tracing(core: Any) -> bool:
    """Modes that only watch, such as a FLOP counter, are no tracers."""
    if core._is_tracing():
        # `torch.jit.trace` records an autograd.Function whole. Only there, and in inference mode,
        # is forward-mode autograd off.
        return bool(core._is_fwd_grad_enabled() or sys.modules["torch"].is_inference_mode_enabled())
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # of make_fx and torch.export
    if not proxies or not (core._len_torch_dispatch_stack() or core._len_torch_function_stack()):
        return False
    key, ops = core._TorchDispatchModeKey.PROXY, sys.modules["torch"]._ops
    return bool(core._get_dispatch_mode(key) or ops._get_dispatch_mode_pre_dispatch(key))


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """What `torch.compiler.disable` does, without its import of seconds and its wrapper."""
    with contextlib.suppress(AttributeError):  # an older torch
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


@functools.cache
def layout(api: int) -> bytes | None:
    """`bridge.c`'s TorchLayout, or None unless all of it agrees with torch's own answers."""
    torch = sys.modules["torch"]
    try:
        with torch._C.DisableTorchFunction():
            words = api, *_find_modes(torch._C), *_find_fields(torch)
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError):
        return None
    return bytes((ctypes.c_uint64 * len(words))(*words))


def _find_modes(core: Any) -> list[int]:
    """The function that tests this thread's dispatch keys, and the keys that tracers set."""
    included = ctypes.CDLL("libc10.so", os.RTLD_NOLOAD)[_INCLUDED]
    included.restype, included.argtypes = ctypes.c_bool, [ctypes.c_uint64]
    found = [ctypes.c_uint64.from_buffer(included).value]
    for key in map(core._dispatch_key_parse, ("Python", "PreDispatch", "Tracer")):
        keys = core.DispatchKeySet(key)
        found.append(keys.raw_repr())
        for chosen in (keys, keys - keys):
            with core._ForceDispatchKeyGuard(chosen, keys - keys):
                if included(found[-1]) != chosen.has(key):
                    raise LookupError(key)
    return found


def _find_fields(torch: Any) -> list[int]:
    # These calls bypass torch's dispatcher, so no mode or tracer that is active sees them.
    tensors = [torch.frombuffer(bytearray(size), dtype=torch.int8) for size in (1009, 2003)]
    torch._C._set_neg(tensors[1], True)
    storages = [tensor.untyped_storage() for tensor in tensors]
    impls, storage_impls = ([item._cdata for item in items] for items in (tensors, storages))
    keys = [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]
    return [
        _find_word(list(map(id, tensors)), impls, 6),
        _find_word(impls, keys, 24),
        _find_word(impls, storage_impls, 8),
        _find_word(storage_impls, [storage.data_ptr() for storage in storages], 8),
        _find_word(storage_impls, [storage.nbytes() for storage in storages], 10),
        keys[0] ^ keys[1],
    ]


def _find_word(structs: Sequence[int], values: Sequence[int], limit: int) -> int:
    """The index of the word in which each struct holds its value."""
    for index in range(limit):
        if [ctypes.c_uint64.from_address(at + 8 * index).value for at in structs] == values:
            return index
    raise LookupError(values)
