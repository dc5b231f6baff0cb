"""Wrap kernels as JAX functions.

This needs the `jax-tvm-ffi` bridge, a separate package: `pip install jax-tvm-ffi`.
"""

import itertools
import numbers
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from aot.base.locks import lock
from aot.errors import CompatibilityError, NoVariantError, UsageError
from aot.loader.ffi import tvm_ffi
from aot.loader.interface import Interface, Parameter, route_of
from aot.loader.kernel import Device, Route
from aot.model.matching import TensorInfo, describe_miss, find_nearest, mismatches
from aot.model.spec import Signature

__all__ = ["functional"]

_FP4 = "float4_e2m1fn"
_ATTRIBUTE_TYPES = {"float": np.float64, "int": np.int64, "bool": np.bool_}

_functions: dict[Route, Callable[..., Any]] = {}
_registered: Counter[str] = Counter()


def functional(kernel: Callable[..., None]) -> Callable[..., Any]:
    """Return a JAX function that allocates the kernel's outputs and returns them.

    The function takes the manifest's `args` without the `out` tensors, and returns one array or a
    tuple. Scalars are compiled into the program, so under `jax.jit` they must be static. The
    kernel's libraries for the local devices are fetched and loaded now.

    Args:
        kernel: The result of `kernels[name]` or `kernels.get(name, ...)`.

    Raises:
        UsageError: `kernel` is not a kernel of an open release, no variant takes row-major arrays,
            or the inputs do not determine the outputs' shapes.
        CompatibilityError: `jax-tvm-ffi` is not installed.

    Example:
        >>> import jax, aot.jax
        >>> scale = aot.jax.functional(aot.open("latest")["scale"])
        >>> jax.jit(lambda x: scale(x, 3.0))(jax.numpy.ones(2)).tolist()
        [3.0, 3.0]
    """
    route = route_of(kernel)
    with lock(__name__):
        if route not in _functions:
            _functions[route] = _define(Interface(route, _is_reachable))
        return _functions[route]


def _is_reachable(signature: Signature) -> bool:
    """The bridge treats every array as row-major."""
    return all(tensor.layout in ("row", "strided") for tensor in signature.tensors)


def _define(interface: Interface) -> Callable[..., Any]:
    route = interface.route
    if not interface.members:
        raise UsageError(
            f"JAX passes only row-major arrays, and no variant of {route.kernel.name!r} takes "
            f"those. Add one to {route.kernel.manifest}."
        )
    parameters = interface.parameters()
    if interface.absent:
        raise UsageError(
            f"aot.jax cannot pass None, which these variants of {route.kernel.name!r} take for "
            f"{', '.join(interface.absent)}. Build a manifest whose `args` leave that out."
        )
    interface.check_inputs_decide_outputs()
    taken = [parameter for parameter in parameters if parameter.kind != "output"]
    # A release that is opened twice has two sets of counters, so each needs its own target.
    _registered[interface.identity] += 1
    target = f"aot_{interface.identity}_{_registered[interface.identity]}"
    _register(target, route, parameters)

    def call(*args: Any) -> Any:
        if len(args) != len(taken):
            names = ", ".join(parameter.name for parameter in taken)
            raise UsageError(f"{route.kernel.name!r} takes {names}, and got {len(args)} arguments.")
        pairs = list(zip(taken, args, strict=True))
        arrays = {p.name: jax.numpy.asarray(arg) for p, arg in pairs if p.kind == "input"}
        scalars = {p.name: _scalar(p, arg) for p, arg in pairs if p.kind != "input"}
        inputs = {name: _given(*_packed(array)) for name, array in arrays.items()}
        outputs = interface.outputs(list(inputs.values()))
        written = (_given(output.dtype, output.shape) for output in outputs)
        known = inputs | scalars
        _check(interface, [known[p.name] if p in taken else next(written) for p in parameters])

        types = [_unpacked(output.dtype, output.shape) for output in outputs]
        attributes = {
            f"scalar_{p.name}": _ATTRIBUTE_TYPES[p.kind](scalars[p.name])
            for p in taken
            if p.name in scalars
        }
        function = jax.ffi.ffi_call(target, types, vmap_method="sequential")
        results = function(*arrays.values(), **attributes)
        return results[0] if len(results) == 1 else tuple(results)

    return _Function(call, route)


class _Function:
    """A function that is copied and pickled as its kernel is."""

    def __init__(self, call: Callable[..., Any], route: Route) -> None:
        self._call, self._route = call, route
        self.__name__ = self.__qualname__ = route.kernel.name

    def __call__(self, *args: Any) -> Any:
        return self._call(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return functional, (self._route.launcher,)


def _register(target: str, route: Route, parameters: Sequence[Parameter]) -> None:
    tvm_ffi()  # Import it first: if the bridge imported it, it would also import torch.
    try:
        import jax_tvm_ffi
    except ImportError as error:
        raise CompatibilityError(
            f"aot.jax needs the bridge ({error}). Run `pip install jax-tvm-ffi`."
        ) from None
    gpus = [device.local_hardware_id for device in jax.local_devices() if device.platform == "gpu"]
    platforms: dict[str, list[Device]] = {"cpu": [None], "gpu": gpus}

    # The bridge passes all inputs together and all outputs together, with scalars around them.
    places = [
        {"input": "args", "output": "rets"}.get(parameter.kind, f"attrs.scalar_{parameter.name}")
        for parameter in parameters
    ]
    groups = list(dict.fromkeys(places))
    in_order = groups == [place for place, _ in itertools.groupby(places)]
    passed = sorted(range(len(places)), key=lambda position: groups.index(places[position]))
    for platform, devices in platforms.items():
        if devices:
            function = route.native_function(devices)
            if not in_order:
                function = _reordered(function, [passed.index(i) for i in range(len(passed))])
            jax_tvm_ffi.register_ffi_target(
                target, function, groups, platform, allow_cuda_graph=True
            )


def _reordered(function: Any, positions: Sequence[int]) -> Any:
    return tvm_ffi().convert(lambda *args: function(*(args[i] for i in positions)))


def _scalar(parameter: Parameter, value: Any) -> Any:
    if isinstance(value, jax.Array):
        raise UsageError(
            f"{parameter.name} must be a Python number, as it is fixed when JAX compiles. "
            "Close over it, or list it in static_argnums."
        )
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        if parameter.kind == "int" and int(value) >= 2**63:
            raise UsageError(f"{parameter.name} is {value}, and aot.jax passes integers as int64.")
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else value


def _packed(array: Any) -> tuple[str, Sequence[int]]:
    """The dtype and shape that the bridge passes, which pairs FP4 along the last dimension."""
    if array.dtype.name == _FP4 and array.ndim and array.shape[-1] % 2 == 0:
        return f"{_FP4}x2", (*array.shape[:-1], array.shape[-1] // 2)
    return array.dtype.name, array.shape


def _unpacked(dtype: str, shape: Sequence[int]) -> Any:
    if dtype == f"{_FP4}x2":
        dtype, shape = _FP4, (*shape[:-1], shape[-1] * 2)
    return jax.ShapeDtypeStruct(shape, jax.numpy.dtype(dtype))


def _given(dtype: str, shape: Sequence[int]) -> TensorInfo:
    unplaced = TensorInfo(dtype, tuple(shape), (), 0)
    return TensorInfo(dtype, tuple(shape), unplaced.dense(range(len(shape))[::-1]), 0)


def _check(interface: Interface, args: Sequence[Any]) -> None:
    """Raise a miss while tracing, because at run time XLA would wrap it in its own error type."""
    route = interface.route
    if all(mismatches(member.signature, args) for member in interface.members):
        nearest = find_nearest(route.kernel, interface.members, args)
        route.count_miss(None, args, nearest)
        lines = describe_miss(route.kernel, nearest, args)
        raise NoVariantError("\n".join([route.headline(), *lines]))
