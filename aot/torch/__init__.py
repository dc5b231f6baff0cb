"""Wrap kernels as PyTorch operators, which `torch.compile` traces with no graph break.

Create each operator once, outside compiled code.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from aot.base.digests import digest_json
from aot.base.locks import lock
from aot.loader.interface import Interface, route_of
from aot.loader.kernel import Route
from aot.torch.allocating import define_allocating, define_backward, define_functional
from aot.torch.gradients import Formula
from aot.torch.library import LIBRARY
from aot.torch.writing import define_writing

__all__ = ["differentiable", "functional", "operator"]

_operators: dict[tuple[Route, object], Any] = {}


def operator(kernel: Callable[..., None]) -> Callable[..., None]:
    """Return a PyTorch operator that writes into the output tensors that it is given.

    The operator takes the manifest's `args` in order, and returns nothing. It has no backward
    formula, and raises `NoVariantError` for a call that no variant accepts.

    Args:
        kernel: The result of `kernels[name]` or `kernels.get(name, ...)`.

    Raises:
        UsageError: `kernel` is not a kernel of an open release, or its manifest marks no tensor
            with `out: true`.

    Example:
        >>> import torch, aot.torch
        >>> scale_into = aot.torch.operator(aot.open("latest")["scale"])
        >>> y = torch.empty(2)
        >>> scale_into(torch.ones(2), y, 3.0)
        >>> y
        tensor([3., 3.])
    """
    return _once(kernel, define_writing)


def functional(kernel: Callable[..., None]) -> Callable[..., Any]:
    """Return a PyTorch operator that allocates the kernel's outputs and returns them.

    The operator takes the manifest's `args` without the `out` tensors, and returns one tensor or a
    tuple. Outputs start uninitialised, so use `operator` for a kernel that reads its outputs. A
    backward pass that reaches it raises `UsageError`, unless you register a formula.

    Args:
        kernel: The result of `kernels[name]` or `kernels.get(name, ...)`.

    Raises:
        UsageError: `kernel` is not a kernel of an open release, its manifest marks no tensor with
            `out: true`, or its inputs do not determine its outputs' shapes.

    Example:
        >>> import torch, aot.torch
        >>> scale = aot.torch.functional(aot.open("latest")["scale"])
        >>> scale(torch.ones(2), 3.0)
        tensor([3., 3.])
    """
    return _once(kernel, define_functional)


def differentiable(
    forward: Callable[..., None],
    backward: Callable[..., None],
    gradients: Mapping[str, str] | None = None,
    saved: Mapping[str, str] | None = None,
) -> Callable[..., Any]:
    """Return an operator like `functional(forward)`, whose gradients a second kernel computes.

    A gradient that has extra leading dimensions is summed over them. An output that has no gradient
    is not differentiable, and there are no second derivatives.

    Args:
        forward: The result of `kernels[name]` or `kernels.get(name, ...)`.
        backward: A kernel that takes gradients of `forward`'s outputs, and any of its arguments,
            and writes gradients of its inputs.
        gradients: For tensors of `forward`, the argument of `backward` that is each one's
            gradient. By default, that of `x` is the one named `dx` or `grad_x`.
        saved: For other arguments of `backward`, the argument of `forward` to pass. By default,
            it is the one with the same name.

    Raises:
        UsageError: `functional` refuses one of the kernels, or their names do not fit together.

    Example:
        >>> import pathlib, torch, aot.torch
        >>> v = "{dtype: float32, shape: [n]"
        >>> _ = pathlib.Path("back.yaml").write_text(
        ...     "{kernel: back, arch: host, expr: {dx: dy * factor}, args: "
        ...     f"{{dy: {v}}}, dx: {v}, out: true}}, factor: float32}}}}"
        ... )
        >>> back = aot.open(aot.build.build("back.yaml", tag="back").release)["back"]
        >>> scale = aot.torch.differentiable(aot.open("latest")["scale"], back)
        >>> x = torch.ones(2, requires_grad=True)
        >>> scale(x, 3.0).sum().backward()
        >>> x.grad
        tensor([3., 3.])
    """
    ahead, back = Interface(route_of(forward)), Interface(route_of(backward))
    formula = Formula(ahead, back, _once(backward, define_backward), gradients, saved)
    # torch's compile cache knows the backward pass only by the forward operator's name.
    name = digest_json([back.identity, formula.gradients, formula.saved])[:12]
    key = ahead.route, (back.route, name)
    with lock(__name__):
        if key not in _operators:
            op = _operators[key] = define_allocating(ahead, f"_{name}")
            op.__reduce_ex__ = lambda _: (differentiable, (forward, backward, gradients, saved))
            torch.library.register_autograd(
                op, formula.backward, setup_context=formula.setup_context, lib=LIBRARY
            )
        found: Callable[..., Any] = _operators[key]
    return found


def _once(kernel: object, define: Callable[[Interface], Any]) -> Callable[..., Any]:
    route = route_of(kernel)
    with lock(__name__):
        if (route, define) not in _operators:
            op = _operators[route, define] = define(Interface(route))
            op.__reduce_ex__ = lambda _: (_once, (kernel, define))
        found: Callable[..., Any] = _operators[route, define]
    return found
