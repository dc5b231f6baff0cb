"""Wrap kernels as PyTorch operators, which `torch.compile` traces with no graph break.

Create each operator once, outside compiled code.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch.autograd import forward_ad

from aot.errors import NoVariantError, UsageError
from aot.model.digests import digest_json
from aot.model.matching import TensorInfo
from aot.runtime.interface import Interface, Output, Parameter, route_of
from aot.runtime.kernel import Route
from aot.runtime.locks import lock
from aot.torch import eager
from aot.torch.gradients import Formula

__all__ = ["differentiable", "functional", "operator"]

_REMEMBERED_CALLS = 4096
_BACKENDS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
_SCHEMA_TYPES = {"input": "Tensor", "float": "float", "int": "SymInt", "bool": "bool"}
_TORCH_NAMES = {"float4_e2m1fnx2": "float4_e2m1fn_x2"}
_OWN_NAMES = {theirs: ours for ours, theirs in _TORCH_NAMES.items()}

# `torch.library.custom_op` adds Python layers for autograd and aliasing, which cost more than
# a launch. A `Library` goes from the dispatcher straight to one function.
_library = torch.library.Library("aot", "FRAGMENT")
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
    return _once(kernel, _define_writing)


def functional(kernel: Callable[..., None]) -> Callable[..., Any]:
    """Return a PyTorch operator that allocates the kernel's outputs and returns them.

    The operator takes the manifest's `args` without the `out` tensors, and returns one tensor or a
    tuple. Outputs start uninitialised, so use `operator` for a kernel that reads its outputs.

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
    return _once(kernel, _define_allocating)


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
    formula = Formula(ahead, back, _once(backward, _define_backward), gradients, saved)
    # torch's compile cache knows the backward pass only by the forward operator's name.
    name = digest_json([back.identity, formula.gradients, formula.saved])[:12]
    key = ahead.route, (back.route, name)
    with lock(__name__):
        if key not in _operators:
            op = _operators[key] = _define_allocating(ahead, f"_{name}")
            op.__reduce_ex__ = lambda _: (differentiable, (forward, backward, gradients, saved))
            torch.library.register_autograd(
                op, formula.backward, setup_context=formula.setup_context, lib=_library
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


def _define_writing(interface: Interface) -> Any:
    parameters, launch = interface.parameters(), interface.launcher
    written = _positions(parameters, "output")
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
    op = _define(f"{interface.identity}_into", parameters, "()", run, lambda *args: None)
    _library.impl(op, run_with_autograd, "Autograd", with_keyset=True)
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
        f"a gradient reached {name}, which a kernel overwrote, and aot.torch.operator has no "
        "backward formula. Detach it, or use aot.torch.differentiable."
    )


# This is an operator so that a compiler can trace the backward pass. It raises only when it runs.
_library.define("refuse_gradient(Tensor gradient, str name) -> Tensor")
_library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "aot::refuse_gradient", lambda gradient, name: torch.empty_like(gradient), lib=_library
)


def _define_allocating(interface: Interface, suffix: str = "") -> Any:
    parameters = interface.parameters()
    interface.check_inputs_decide_outputs()
    taken = [parameter for parameter in parameters if parameter.kind != "output"]
    read, written = _positions(taken, "input"), _positions(parameters, "output")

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
    op = _define(interface.identity + suffix, taken, returns, run, fake)
    eager.add_shortcut(op, taken, run, like)
    return op


def _define_backward(interface: Interface) -> Any:
    """With no formula of its own, torch would only warn and leave its term out."""

    def refuse(*gradients: Any) -> None:
        raise UsageError(
            f"a second derivative reached {interface.route.kernel.name!r}, which has no backward "
            "kernel. Leave out create_graph, or write the formula with aot.torch.functional."
        )

    op = _define_allocating(interface, "_backward")
    torch.library.register_autograd(op, refuse, lib=_library)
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


def _define(
    stem: str,
    parameters: Sequence[Parameter],
    returns: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
) -> Any:
    # A release that is opened twice has two sets of counters, so each needs its own operator.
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
