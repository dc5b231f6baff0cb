"""Define the operators that write into given tensors, and keep autograd true to that."""

from typing import Any

import torch
from torch.autograd import forward_ad

from aot.errors import UsageError
from aot.loader.interface import Interface
from aot.torch.library import LIBRARY, define_operator, positions

_BACKENDS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA


def define_writing(interface: Interface) -> Any:
    parameters, launch = interface.parameters(), interface.launcher
    written = positions(parameters, "output")
    mark_changed = torch.autograd.graph.increment_version

    def run(*args: Any) -> None:
        launch(*args)
        # Autograd must notice that a tensor which it saved has been overwritten.
        for position in written:
            mark_changed(args[position])

    def run_with_autograd(keys: Any, *args: Any) -> None:
        if forward_ad._current_level >= 0:
            for position in written:
                if (tangent := forward_ad.unpack_dual(args[position]).tangent) is not None:
                    _refuse_gradient(tangent, parameters[position].name)
        # A second pass through torch's dispatcher would cost more than the launch.
        if keys.raw_repr() in plain:
            run(*args)
        else:
            below = keys & torch._C._after_autograd_keyset
            if below.highestPriorityTypeId() in _BACKENDS:
                plain.add(keys.raw_repr())
            with torch._C._AutoDispatchBelowAutograd():
                op.redispatch(below, *args)
        for position in written:
            if args[position].requires_grad:
                _cut_history(args[position], parameters[position].name)

    plain: set[int] = set()  # Dispatch key sets that have no layer between autograd and `run`.
    op = define_operator(f"{interface.identity}_into", parameters, "()", run, lambda *args: None)
    LIBRARY.impl(op, run_with_autograd, "Autograd", with_keyset=True)
    return op


def _cut_history(output: Any, name: str) -> None:
    """Replace an overwritten output's autograd history with a node that raises in backward.

    A leaf has no history to replace. Under `no_grad` the history stays, as it does for torch's own
    in-place operations.
    """
    base = output if output._base is None else output._base
    if torch.is_grad_enabled() and not base.is_leaf:
        if torch._C._are_functorch_transforms_active():
            _refuse_gradient(output, name)
        _Overwritten.apply(base, name)


class _Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """The autograd node of an output that a kernel overwrote. Its backward pass raises."""

    @staticmethod
    def forward(context: Any, output: Any, name: str) -> Any:
        context.name_of_output = name
        context.mark_dirty(output)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return torch.ops.aot.refuse_gradient(gradients[0], context.name_of_output), None


def _refuse_gradient(gradient: Any, name: str) -> Any:
    raise UsageError(
        f"a gradient reached {name}, which a kernel overwrote, and its operator has no "
        "backward formula. Detach it, or use aot.torch.differentiable."
    )


# This is an operator so that a compiler can trace the backward pass. It raises only when it runs.
LIBRARY.define("refuse_gradient(Tensor gradient, str name) -> Tensor")
LIBRARY.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "aot::refuse_gradient", lambda gradient, name: torch.empty_like(gradient), lib=LIBRARY
)
