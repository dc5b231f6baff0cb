"""Define the operators that allocate a kernel's outputs and return them."""

import functools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch

from aot.errors import NoVariantError, UsageError
from aot.loader.interface import Interface, Output
from aot.model.matching import TensorInfo
from aot.torch import eager
from aot.torch.library import LIBRARY, define_operator, positions

_REMEMBERED_CALLS = 4096
_TORCH_NAMES = {"float4_e2m1fnx2": "float4_e2m1fn_x2"}
_OWN_NAMES = {theirs: ours for ours, theirs in _TORCH_NAMES.items()}


def define_allocating(interface: Interface, suffix: str = "") -> Any:
    parameters = interface.parameters()
    interface.check_inputs_decide_outputs()
    taken = [parameter for parameter in parameters if parameter.kind != "output"]
    read, written = positions(taken, "input"), positions(parameters, "output")

    def plan(*layouts: Any) -> list[Any]:
        outputs = interface.outputs([_given(*layout) for layout in layouts])
        return [(at, *_allocation(output)) for at, output in zip(written, outputs, strict=True)]

    def implement(plan: Callable[..., list[Any]], launch: Callable[..., None]) -> Any:
        # These are plain loops, because a comprehension or a `zip` measurably slows each call.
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
    run = implement(functools.lru_cache(_REMEMBERED_CALLS)(plan), interface.launcher)
    fake = implement(plan, lambda *args: None)
    like = None
    if (twin := interface.twin_of_output()) is not None:
        like = eager.AllocatingLike(read[twin], written[0], interface.launcher, fake)
        run = _allocating_like(*like)
    returns = "Tensor" if len(written) == 1 else f"({', '.join(['Tensor'] * len(written))})"
    op = define_operator(interface.identity + suffix, taken, returns, run, fake)
    eager.add_shortcut(op, taken, run, like)
    return op


def define_functional(interface: Interface) -> Any:
    """With no formula at all, torch would only warn and leave this term out of a gradient."""

    def note_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.shapes = [getattr(one, "shape", None) for one in inputs]

    def refuse(ctx: Any, *gradients: Any) -> Any:
        # An operator raises the error, so that a compiler can trace this with no backward pass.
        name = f"an output of {interface.route.kernel.name!r}"
        never: Any = sum(
            torch.ops.aot.refuse_gradient(one, name).float().sum() for one in gradients
        )
        pairs = zip(ctx.shapes, ctx.needs_input_grad, strict=True)
        return tuple(never.expand(shape) if is_needed else None for shape, is_needed in pairs)

    op = define_allocating(interface)
    torch.library.register_autograd(op, refuse, setup_context=note_inputs, lib=LIBRARY)
    # In some versions of torch, this record would keep a user from registering a real formula.
    torch.library._impls.discard(f"aot/{op.name().partition('::')[2]}/Autograd")
    return op


def define_backward(interface: Interface) -> Any:
    """With no formula of its own, torch would only warn and leave its term out."""

    def refuse(*gradients: Any) -> None:
        raise UsageError(
            f"a second derivative reached {interface.route.kernel.name!r}, which has no backward "
            "kernel. Leave out create_graph, or write the formula with aot.torch.functional."
        )

    op = define_allocating(interface, "_backward")
    torch.library.register_autograd(op, refuse, lib=LIBRARY)
    return op


def _allocating_like(
    twin: int, position: int, launch: Callable[..., None], explain: Callable[..., Any]
) -> Callable[..., Any]:
    """Implement the fast path, in which the only output is allocated like one of the inputs.

    The library's dispatcher checks the inputs, so there are no checks here.
    """
    empty_like = torch.empty_like

    def run(*args: Any) -> Any:
        output = empty_like(args[twin])
        every = [*args]
        every.insert(position, output)
        try:
            launch(*every)
        except NoVariantError:
            explain(*args)  # This raises if it finds a clearer cause, such as a wrong rank.
            raise
        return output

    return run


def _given(dtype: Any, shape: Sequence[Any], strides: Sequence[Any]) -> TensorInfo:
    name = str(dtype).removeprefix("torch.")
    return TensorInfo(_OWN_NAMES.get(name, name), tuple(shape), tuple(strides), 0)


def _allocation(output: Output) -> tuple[Any, Any, Any]:
    ranked = list(zip(output.order, output.shape, strict=True))
    strides = [
        math.prod(torch.sym_max(size, 1) for inner, size in ranked if inner < rank)
        for rank in output.order
    ]
    return output.shape, strides, getattr(torch, _TORCH_NAMES.get(output.dtype, output.dtype))
