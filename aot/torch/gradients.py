"""Make an operator's backward formula from a backward kernel, by the names of their arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aot.errors import UsageError, suggest
from aot.loader.interface import Interface

_ALIGNMENT = 16  # What a manifest asks for by default, and what a new tensor has.


class Formula:
    """The two functions that `torch.library.register_autograd` takes."""

    def __init__(
        self,
        forward: Interface,
        backward: Interface,
        run_backward: Callable[..., Any],
        gradients: Mapping[str, str] | None,
        saved: Mapping[str, str] | None,
    ) -> None:
        self._run, self._kernel = run_backward, backward.route.kernel.name
        ahead, back = ({p.name: p.kind for p in one.parameters()} for one in (forward, backward))
        self._inputs, self._outputs = _split(ahead)
        self._taken, self._results = _split(back)
        if gradients is None:
            usual = ((name, prefix + name) for name in ahead for prefix in ("d", "grad_"))
            gradients = {name: other for name, other in usual if other in back.keys() - ahead}
        self.gradients = dict(gradients)
        self._check_gradients(forward.route.kernel.name, ahead, back)
        # For each of the backward kernel's other inputs, the forward kernel's name for it.
        others = [name for name in self._taken if name not in self.gradients.values()]
        for name in saved or ():
            _check_name("saved", name, self._kernel, others)
        self.saved = {name: (saved or {}).get(name, name) for name in others}
        for name, source in self.saved.items():
            if source not in ahead or _is_tensor(ahead[source]) != _is_tensor(back[name]):
                raise UsageError(
                    f"{self._kernel!r} takes {name}, and {forward.route.kernel.name!r} has no "
                    f"such {'tensor' if _is_tensor(back[name]) else 'scalar'} as {source}. "
                    f"Say what it is in `saved` or `gradients`. {suggest(source, ahead)}"
                )
        self._tensors = [name for name in self.saved if _is_tensor(back[name])]

    def _check_gradients(self, kernel: str, ahead: dict[str, str], back: dict[str, str]) -> None:
        for name, other in self.gradients.items():
            _check_name("gradients", name, kernel, [n for n in ahead if _is_tensor(ahead[n])])
            _check_name("gradients", other, self._kernel, [n for n in back if _is_tensor(back[n])])
            if ahead[name] == back[other]:
                raise UsageError(
                    f"{name} and its gradient {other} are both {ahead[name]}s. An input's gradient "
                    "must be an `out` of the backward kernel, and an output's must not."
                )
        kinds = {ahead[name] for name in self.gradients}
        if len(kinds) < 2 or len({*self.gradients.values()}) < len(self.gradients):
            raise UsageError(
                f"`gradients` must give an input and an output of {kernel!r} each their own "
                f"argument of {self._kernel!r}, as in gradients={{'x': 'dx', 'y': 'dy'}}."
            )

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = output if isinstance(output, tuple | list) else (output,)
        values = dict(zip([*self._inputs, *self._outputs], [*inputs, *outputs], strict=True))
        ctx.save_for_backward(*(values[self.saved[name]] for name in self._tensors))
        ctx.scalars = {n: values[v] for n, v in self.saved.items() if n not in self._tensors}
        ctx.mark_non_differentiable(*(values[n] for n in self._outputs if n not in self.gradients))
        ctx.layouts = {name: (values[name].shape, values[name].stride()) for name in self.gradients}

    def backward(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        needed = [name for name, one in zip(self._inputs, ctx.needs_input_grad, strict=True) if one]
        if lacking := [name for name in needed if name not in self.gradients]:
            raise UsageError(
                f"{lacking[0]} needs a gradient, and {self._kernel!r} gives it none. "
                "Detach it, or name its gradient in `gradients`."
            )
        values = ctx.scalars | dict(zip(self._tensors, ctx.saved_tensors, strict=True))
        for name, gradient in zip(self._outputs, incoming, strict=True):
            if name in self.gradients:
                values[self.gradients[name]] = _in_layout(gradient, *ctx.layouts[name])
        found = self._run(*(values[name] for name in self._taken))
        results = dict(zip(self._results, found if self._results[1:] else [found], strict=True))
        # Autograd itself converts each gradient to its input's dtype.
        return tuple(
            results[self.gradients[name]].sum_to_size(ctx.layouts[name][0])
            if name in needed
            else None
            for name in self._inputs
        )


def _split(kinds: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The names that a functional operator takes, and those that it returns."""
    outputs = [name for name, kind in kinds.items() if kind == "output"]
    return [name for name in kinds if name not in outputs], outputs


def _is_tensor(kind: str) -> bool:
    return kind in ("input", "output")


def _check_name(option: str, name: str, kernel: str, known: Sequence[str]) -> None:
    if name not in known:
        hint = suggest(name, known)
        raise UsageError(f"`{option}` has {name!r}, which does not fit {kernel!r}. {hint}")


def _in_layout(gradient: Any, shape: Any, strides: Any) -> Any:
    """Autograd chooses a gradient's layout, such as one value expanded, so it may need a copy."""
    offset = gradient.storage_offset() * gradient.element_size()
    if gradient.stride() == strides and offset % _ALIGNMENT == 0:
        return gradient
    return gradient.new_empty_strided(shape, strides).copy_(gradient)
