"""Keep torch's CUDA tensors in host memory, and have them say that they are on the GPU.

They are real CPU tensors with a mark on their storage. Fake tensors would save memory, but they
have no values for `.item()`, libraries take other paths for them, and they skip the bodies of
custom operators, where the compiles are.
"""

import ctypes
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aot.compilers.interface import wrap
from aot.compilers.standin import extensions
from aot.compilers.standin.device import StandIn

_MARK, _PINNED = "_aot_is_on_device", "_aot_is_pinned"
# No kernel fills these, so they are zeroed to make runs repeat.
_UNINITIALIZED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
# Larger blocks come zeroed from the system, and take no memory until they are written.
_MOST_BYTES_ZEROED = 32 << 20
_BUILT_IN = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional")
_ALIGNMENT = 512


class _Thread(threading.local):
    is_on_host = False  # With this, every tensor says where it really is.


_thread = _Thread()


def is_on_device(tensor: Any) -> bool:
    return not _thread.is_on_host and _has(tensor, _MARK)


def tensors(values: Iterable[Any]) -> Iterator[Any]:
    torch = sys.modules.get("torch")
    for value in values:
        if torch and isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors(value)


def _has(tensor: Any, mark: str) -> bool:
    try:
        return getattr(tensor.untyped_storage(), mark, False)
    except (RuntimeError, NotImplementedError):  # Sparse and batched tensors have no storage.
        return False


def _mark(tensor: Any, value: bool = True, mark: str = _MARK) -> Any:
    if str(tensor.layout) == "torch.strided":
        setattr(tensor.untyped_storage(), mark, value)
    return tensor


def _place(tensor: Any, has_values: bool = True) -> Any:
    """Mark a tensor, and align its memory as CUDA's allocator does. Kernels count on that."""
    if str(tensor.layout) != "torch.strided":
        return tensor
    storage = tensor.untyped_storage()
    # A wrapper, such as a DTensor, has no memory of its own.
    if storage.resizable() and tensor.data_ptr() and storage.data_ptr() % _ALIGNMENT:
        larger = type(storage)(storage.nbytes() + _ALIGNMENT, device="cpu")
        aligned = larger[-larger.data_ptr() % _ALIGNMENT :][: storage.nbytes()]
        if has_values:
            ctypes.memmove(aligned.data_ptr(), storage.data_ptr(), storage.nbytes())
        if hasattr(storage, "_swap_data_ptr_"):
            storage._swap_data_ptr_(aligned)
        else:
            tensor.data = extensions.view_over(aligned, tensor)
    return _mark(tensor)


def patch(device: StandIn, torch: Any) -> None:
    _patch_tensor_class(device, torch)
    _patch_factories(torch)
    _patch_autocast(device, torch)
    _patch_compile(device, torch)
    mode = _dispatch_mode(device, torch)

    def enter() -> None:
        # As for fake tensors, these two let a CUDA device get as far as the dispatcher.
        torch._C._ensureCUDADeviceGuardSet()
        torch._C._set_only_lift_cpu_tensors(True)
        torch._C._push_on_torch_dispatch_stack(mode())

    def start(thread: threading.Thread) -> None:
        """Give a new thread the mode too, as torch keeps one stack of modes for each."""
        run = thread.run
        thread.run = lambda: enter() or run()  # type: ignore[method-assign, func-returns-value]
        start_thread(thread)

    def load(storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        setattr(storage, _MARK, True)
        return storage

    torch.serialization.register_package(0, lambda storage: None, load)
    enter()
    start_thread = threading.Thread.start
    threading.Thread.start = start  # type: ignore[method-assign, assignment]
    # Fake CUDA tensors would otherwise start the GPU that now seems to be there.
    torch._subclasses.fake_tensor.init_gpu_context = lambda device: None


def _dispatch_mode(device: StandIn, torch: Any) -> Any:
    """Return a mode that runs each operator on the CPU, and marks the results that belong."""
    keys = torch._C.DispatchKey

    def is_for_device(name: str, args: Any, keywords: dict[str, Any]) -> bool:
        target = keywords.get("device")
        if target is not None and target.type != "cpu":
            return bool(target.type == "cuda")
        # Torch's C++ side sees only CPU tensors, and so names the CPU when it means their device.
        is_backward: bool = torch._C._current_graph_task_id() != -1
        if target is not None and name != "_to_copy":
            return is_backward
        inputs = args[:1] if name == "copy_" else (*args, *keywords.values())
        return any(map(is_on_device, tensors(inputs)))

    def dispatch(mode: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(operator, torch._ops.HigherOrderOperator):
            if not _thread.is_on_host and any(map(is_on_device, tensors(args))):
                device.refuse(f"the higher-order operator {operator.name()}")
            return operator(*args, **kwargs or {})
        keywords, name = dict(kwargs or {}), operator.overloadpacket.__name__
        if keywords.get("pin_memory"):
            keywords["pin_memory"] = False
        is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        is_native = operator.namespace not in _BUILT_IN and extensions.is_native(torch, operator)
        has_kernel = operator.has_kernel_for_dispatch_key
        # Torch sends pinned tensors to an operator for the CPU, which may hand them to the GPU.
        is_mapped = is_native and not has_kernel(keys.CUDA)
        is_mapped = is_mapped and any(_has(one, _PINNED) for one in tensors(args))
        if is_fake or _thread.is_on_host or not (is_mapped or is_for_device(name, args, keywords)):
            return operator(*args, **keywords)
        if keywords.get("device") is not None:
            device.check_index(keywords["device"].index)
            keywords["device"] = torch.device("cpu")
        if name == "resize_" and not (storage := args[0].untyped_storage()).resizable():
            args[0].data = extensions.view_over(storage.clone(), args[0])
        if operator.namespace in _BUILT_IN or (
            is_native and has_kernel(keys.CPU) and not is_mapped
        ):
            result = operator(*args, **keywords)
        elif is_native:
            result = extensions.result(device, torch, operator, args, keywords)
        else:
            # A custom operator's body makes tensors too, and may exist for CUDA alone.
            key = keys.CUDA if has_kernel(keys.CUDA) else keys.CPU
            with mode:
                result = operator.redispatch(torch._C.DispatchKeySet(key), *args, **keywords)
        for tensor in tensors([result]):
            _place(tensor, name not in _UNINITIALIZED)
        if name in _UNINITIALIZED and result.untyped_storage().nbytes() <= _MOST_BYTES_ZEROED:
            result.untyped_storage().fill_(0)
        return result

    # Skipping torch.compile's tracer would import it, which takes seconds.
    members: dict[str, object] = {
        "__torch_dispatch__": dispatch,
        "_should_skip_dynamo": lambda: False,
    }
    members["supports_higher_order_operators"] = True
    return type("StandInMode", (torch.utils._python_dispatch.TorchDispatchMode,), members)


def _patch_tensor_class(device: StandIn, torch: Any) -> None:
    base, gpu, cpu = torch._C.TensorBase, torch.device("cuda", 0), torch.device("cpu")

    def answer(name: str, value: object) -> property:
        real = getattr(base, name).__get__
        return property(lambda tensor: value if is_on_device(tensor) else real(tensor))

    def to(tensor: Any, *args: Any, copy: bool = False, **keywords: Any) -> Any:
        if "device" in keywords:
            args = (keywords.pop("device"), *args)
        if args and type(args[0]) is int:  # A CPU build of torch does not know whose index it is.
            args = (f"cuda:{args[0]}", *args[1:])
        elif args and isinstance(args[0], torch.Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        if len(args) > 1 and isinstance(args[-1], bool) and isinstance(args[-2], bool):
            args, copy = args[:-1], args[-1]
        target, dtype, _, memory_format = torch._C._nn._parse_to(*args, **keywords)
        was_on_device = is_on_device(tensor)
        is_moved = target is not None and (target.type == "cuda" or was_on_device)
        if not is_moved or target.type == "meta" or isinstance(tensor, fake):
            return base.to(tensor, *args, copy=copy, **keywords)
        device.check_index(target.index)
        copy = copy or was_on_device != (target.type == "cuda")
        moved = base.to(tensor, cpu, dtype, copy=copy, memory_format=memory_format)
        return _place(moved) if target.type == "cuda" else _mark(moved, False)

    def cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
        return to(tensor, gpu if device is None else device, **keywords)

    def new_tensor(tensor: Any, data: Any, **keywords: Any) -> Any:
        return torch.tensor(data, **{"dtype": tensor.dtype, "device": tensor.device, **keywords})

    fake = torch._subclasses.FakeTensor
    members = {
        "device": answer("device", gpu),
        "is_cuda": answer("is_cuda", True),
        "is_cpu": answer("is_cpu", False),
        "get_device": lambda tensor: 0 if is_on_device(tensor) else base.get_device(tensor),
        "to": to,
        "cuda": cuda,
        "cpu": lambda tensor, **keywords: to(tensor, cpu, **keywords),
        "type_as": to,
        "new_tensor": new_tensor,
        "pin_memory": lambda tensor: _mark(tensor.clone(), mark=_PINNED),
        "is_pinned": lambda tensor: _has(tensor, _PINNED),
        "record_stream": lambda tensor, stream: None,
    }
    for name, member in members.items():
        setattr(torch.Tensor, name, member)


def _patch_factories(torch: Any) -> None:
    """Rewrite the arguments that torch would refuse before the dispatcher sees them."""

    def adapted(factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(factory)
        def make(*args: Any, **keywords: Any) -> Any:
            if keywords.pop("pin_memory", None):
                return _mark(make(*args, **keywords), mark=_PINNED)
            if type(keywords.get("device")) is int:
                keywords["device"] = f"cuda:{keywords['device']}"
            if factory.__name__ == "as_tensor" and (target := keywords.pop("device", None)):
                return factory(*args, **keywords, device="cpu").to(target)
            return factory(*args, **keywords)

        # TorchScript knows its operators by their identity.
        torch.jit._builtins._register_builtin(make, f"aten::{factory.__name__}")
        return make

    # This call also makes torch remember the originals, to which a default device applies.
    for factory in importlib.import_module("torch.utils._device")._device_constructors():
        if torch.__dict__.get(factory.__name__) is factory:  # Some are in its subpackages.
            setattr(torch, factory.__name__, adapted(factory))


def _patch_compile(device: StandIn, torch: Any) -> None:
    """Name each function that `torch.compile` leaves as it is, and run flex attention eagerly."""

    def compile(original: Any, model: Any = None, **options: Any) -> Any:
        compiled = original(model, **options)
        name = getattr(model, "__qualname__", type(model).__qualname__)
        text = f"torch.compile is off with no GPU, so its kernels for {name} are not prepared."

        def run(*args: Any, **keywords: Any) -> Any:
            device.note(text, text)
            return compiled(*args, **keywords)

        if isinstance(model, torch.nn.Module):
            device.note(text, text)
        return functools.wraps(compiled)(run) if inspect.isroutine(model) else compiled

    def call(original: Any, operator: Any, *args: Any, **keywords: Any) -> Any:
        if not (operator.name().startswith("flex_attention") and is_on_device(args[0])):
            return original(operator, *args, **keywords)
        # It traces its own gradient, for which torch would start the tensors' device.
        _thread.is_on_host = True
        try:
            result = original(operator, *args, **keywords)
        finally:
            _thread.is_on_host = False
        for tensor in tensors([result]):
            _place(tensor)
        return result

    wrap(torch, "compile", compile)
    wrap(torch._ops.HigherOrderOperator, "__call__", call)


def _patch_autocast(device: StandIn, torch: Any) -> None:
    """Make autocast for CUDA apply to the CPU tensors that stand in."""

    def for_both(setter: Callable[..., None], *args: Any) -> None:
        setter(*args)
        if args[0] == "cuda":
            setter("cpu", *args[1:])
            if args[1] is True:
                device.note(
                    "autocast",
                    "autocast follows torch's rules for the CPU. They keep fewer operators in "
                    "float32, so a kernel may be asked for with another dtype than on the GPU.",
                )

    for name in ("set_autocast_enabled", "set_autocast_dtype"):
        setattr(torch, name, functools.partial(for_both, getattr(torch, name)))
