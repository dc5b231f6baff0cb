"""Kernels as PyTorch operators, which `torch.compile` traces with no graph break.

    rmsnorm = aot.torch.functional(kernels["rmsnorm"])
    y = rmsnorm(x, w, 1e-6)

    rmsnorm_into = aot.torch.operator(kernels["rmsnorm"])
    rmsnorm_into(x, w, y, 1e-6)

Make them once, outside compiled code.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch

from aot.errors import NoVariantError
from aot.runtime.interface import Interface, Output, Parameter, route_of
from aot.runtime.kernel import Route
from aot.runtime.locks import lock
from aot.runtime.miss import Given

__all__ = ["functional", "operator"]

_REMEMBERED_CALLS = 4096
_SCHEMA_TYPES = {"input": "Tensor", "float": "float", "int": "SymInt", "bool": "bool"}
_TORCH_NAMES = {"float4_e2m1fnx2": "float4_e2m1fn_x2"}
_OWN_NAMES = {theirs: ours for ours, theirs in _TORCH_NAMES.items()}

# `torch.library.custom_op` adds Python layers for autograd and aliasing, which cost more than
# a launch. A `Library` goes from the dispatcher straight to one function.
_library = torch.library.Library("aot", "FRAGMENT")
_operators: dict[tuple[Route, object], Any] = {}


def operator(kernel: Callable[..., None]) -> Callable[..., None]:
    """An operator that takes the manifest's `args`, in order, and writes the `out` ones."""
    return _once(kernel, _define_writing)


def functional(kernel: Callable[..., None]) -> Callable[..., Any]:
    """An operator that takes all but the `out` arguments, and returns those: one, or a tuple.

    They start uninitialised, so a kernel that also reads its outputs needs `operator`.
    """
    return _once(kernel, _define_allocating)


def _once(kernel: object, define: Callable[[Interface], Any]) -> Callable[..., Any]:
    route = route_of(kernel)
    with lock(__name__):
        if (route, define) not in _operators:
            _operators[route, define] = define(Interface(route))
        found: Callable[..., Any] = _operators[route, define]
    return found


def _define_writing(interface: Interface) -> Any:
    parameters, launch = interface.parameters(), interface.route.launcher
    written = _positions(parameters, "output")
    mark_changed = torch.autograd.graph.increment_version

    def run(*args: Any) -> None:
        launch(*args)
        # Autograd must notice that a tensor which it saved has been overwritten.
        for position in written:
            mark_changed(args[position])

    return _define(f"{interface.identity}_into", parameters, "()", run, lambda *args: None)


def _define_allocating(interface: Interface) -> Any:
    parameters = interface.parameters()
    interface.check_inputs_decide_outputs()
    taken = [parameter for parameter in parameters if parameter.kind != "output"]
    read, written = _positions(taken, "input"), _positions(parameters, "output")

    def plan(*layouts: Any) -> list[Any]:
        outputs = interface.outputs([_given(*layout) for layout in layouts])
        return [(at, *_allocation(output)) for at, output in zip(written, outputs, strict=True)]

    def implement(plan: Callable[..., list[Any]], launch: Callable[..., None]) -> Any:
        # Plain loops: on this path a comprehension or a `zip` is a measurable cost.
        def call(*args: Any) -> Any:
            layouts = []
            for position in read:
                tensor = args[position]
                layouts.append((tensor.dtype, tensor.shape, tensor.stride()))
            every = [*args]
            for position, shape, strides, dtype in plan(*layouts):
                every.insert(position, tensor.new_empty_strided(shape, strides, dtype=dtype))
            launch(*every)
            return results(every)

        return call

    results = itemgetter(*written)
    run = implement(functools.lru_cache(_REMEMBERED_CALLS)(plan), interface.route.launcher)
    fake = implement(plan, lambda *args: None)
    if (twin := interface.twin_of_output()) is not None:
        run = _allocating_like(read[twin], written[0], interface.route.launcher, fake)
    returns = "Tensor" if len(written) == 1 else f"({', '.join(['Tensor'] * len(written))})"
    return _define(interface.identity, taken, returns, run, fake)


def _allocating_like(
    twin: int, position: int, launch: Callable[..., None], explain: Callable[..., Any]
) -> Callable[..., Any]:
    """The usual case, in which the output needs no planning. The dispatcher checks the inputs."""
    empty_like = torch.empty_like

    def run(*args: Any) -> Any:
        output = empty_like(args[twin])
        every = [*args]
        every.insert(position, output)
        try:
            launch(*every)
        except NoVariantError:
            explain(*args)  # raises if it has a plainer reason, such as a wrong rank
            raise
        return output

    return run


def _define(
    stem: str,
    parameters: Sequence[Parameter],
    returns: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
) -> Any:
    # A release that is opened twice keeps two sets of counts, so each needs its own operator.
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    name = next(name for name in names if not hasattr(torch.ops.aot, name))
    listed = ", ".join(
        f"{_SCHEMA_TYPES.get(parameter.kind, f'Tensor(a{position}!)')} {parameter.name}"
        for position, parameter in enumerate(parameters)
    )
    # Without the second tag, Inductor may hand over a layout that no variant accepts.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    _library.define(f"{name}({listed}) -> {returns}", tags=tags)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"aot::{name}", fake, lib=_library)
    return getattr(torch.ops.aot, name).default


def _positions(parameters: Sequence[Parameter], kind: str) -> list[int]:
    return [position for position, parameter in enumerate(parameters) if parameter.kind == kind]


def _given(dtype: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Given:
    name = str(dtype).removeprefix("torch.")
    return Given(_OWN_NAMES.get(name, name), tuple(shape), tuple(strides), 0)


def _allocation(output: Output) -> tuple[Any, Any, Any]:
    ranked = list(zip(output.order, output.shape, strict=True))
    strides = [
        math.prod(torch.sym_max(size, 1) for inner, size in ranked if inner < rank)
        for rank in output.order
    ]
    return output.shape, strides, getattr(torch, _TORCH_NAMES.get(output.dtype, output.dtype))
