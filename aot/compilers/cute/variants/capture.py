"""Intercept a library's call of `cute.compile`, and replay it with the manifest's args."""

import inspect
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aot.compilers import standin
from aot.compilers.cute import dsl
from aot.compilers.cute.variants import captured_args, inferred_args
from aot.compilers.cute.variants.binding import Binder, Refusal
from aot.compilers.cute.variants.captured_values import Leaf, is_tensor, leaves, with_leaves
from aot.compilers.cute.variants.fakes import traced_values
from aot.errors import UsageError
from aot.model.arch import chips_that_run
from aot.model.spec import Signature
from aot.model.variant import OUTPUTS, PICK, Variant


@dataclass(frozen=True)
class Captured:
    """One call of `cute.compile`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    options: dsl.Options
    launched: list[Any] = field(default_factory=list)  # the arguments that the result then got

    @property
    def name(self) -> str:
        """The function's name, or its class's if it is `__call__`."""
        name = getattr(self.function, "__name__", "__call__")
        owner = getattr(self.function, "__self__", self.function)
        return type(owner).__name__ if name == "__call__" else name

    @property
    def arch(self) -> str:
        """The architecture that the library named, if it did."""
        return dsl.target_of(self.options)


class _Uncompiled:
    """Stands in for the compiled function. Calling it only records the arguments."""

    def __init__(self, captured: Captured) -> None:
        self._captured = captured

    def __call__(self, *args: Any, **keywords: Any) -> None:
        self._captured.launched[:] = args

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a captured compile can only be called, and the library asked for its {name!r}. "
            "If that is for a disk cache, turn the cache off in `env`."
        )


def stand_in_for(arch: str) -> None:
    """Answer device queries as a GPU of `arch`, or as the one that the manifest's `env` names."""
    gpu = standin.parse_gpu(os.environ.get("AOT_GPU") or arch, "AOT_GPU")
    if gpu.chip not in chips_that_run(arch):
        raise UsageError(
            f"AOT_GPU is {gpu.text}, which cannot run this variant's {arch}. "
            "Name a GPU of that architecture."
        )
    standin.install(standin.StandIn(gpu, "AOT_GPU: "))


def capture(adapter: Callable[..., Any], what: str, binder: Binder, arch: str) -> Captured:
    """Call `adapter` with compiles intercepted, and return the one that the manifest picks."""
    seen: list[Captured] = []

    def record(function: Any, *rest: Any) -> Any:
        if dsl.is_probe(function):
            return dsl.UNCOMPILED_PROBE
        seen.append(Captured(function, *rest))
        return _Uncompiled(seen[-1])

    with dsl.intercept_compiles(record):
        binder.call(adapter, what, {})
    binder.used.add(PICK)
    chosen = _choose(seen, binder.values.get(PICK), what)
    if chosen.arch not in ("", arch):
        raise Refusal(
            f"{chosen.name} was compiled for {chosen.arch}, and this variant is for {arch}. "
            "Tell the library its target, through `env` or the parameter `arch`."
        )
    return chosen


def _choose(seen: Sequence[Captured], pick: str | int | None, what: str) -> Captured:
    if not seen:
        raise Refusal(
            f"{what} returned, and nothing had called cute.compile. If the library has a cache "
            "of its own, turn that off in `env`. For a jit function, use `entry` or `factory`."
        )
    matches = [one for place, one in enumerate(seen, 1) if pick in (None, place, one.name)]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(f"{place}. {one.name}" for place, one in enumerate(seen, 1))
    if pick is None:
        advice = f"Choose one by its name or number, as in `pick: {seen[-1].name}`."
    else:
        advice = f"`pick: {pick}` matches {len(matches) or 'none'} of them. Give its number."
    raise Refusal(f"{what} compiled these: {listed}. {advice}")


class Replay:
    """The captured call, with the manifest's args and the caller's stream put in.

    `signature` is the variant's, or the library's own if the manifest has no `args`.
    """

    def __init__(self, captured: Captured, variant: Variant, binder: Binder) -> None:
        self._function = captured.function
        what, parameters = captured.name, _signature(captured.function)
        try:
            self._call = parameters.bind(*captured.args, **captured.keywords)
        except TypeError as error:
            raise Refusal(f"{what} does not take what cute.compile was given: {error}.") from None
        self._call.apply_defaults()
        given = {
            flat: leaf
            for name, value in self._call.arguments.items()
            for flat, leaf in leaves(name, value, parameters.parameters[name].annotation)
        }
        self.signature, self.warnings = variant.signature, []
        if not self.signature.args:
            binder.used.add(OUTPUTS)
            self.signature = inferred_args.infer(what, given, binder.values.get(OUTPUTS, ()))
            self.warnings += inferred_args.unchecked(what, self.signature)
        captured_args.check(what, self.signature, given)
        self.long = set(captured_args.long_places(self.signature, given))
        self._streams = [name for name, leaf in given.items() if leaf.is_stream]
        self.warnings += _check_samples(self.signature, given, captured.launched)
        declared = {arg.name for arg in self.signature.declared}
        self._fixed: dict[str, tuple[Any, Any]] = {}  # the type and the value of each other scalar
        for name, leaf in given.items():
            if not leaf.scalar_type or name in declared:
                continue
            value = leaf.value
            if name not in binder.values:
                # Libraries compile with a placeholder, such as an epsilon of zero.
                raise Refusal(
                    f"{what} takes {name!r} at run time, and args lacks it. Add it to args"
                    + (", or give its value in params." if name.isidentifier() else ".")
                )
            if name not in binder.used:
                binder.used.add(name)
                value = binder.values[name]
            if name.isidentifier():
                self._fixed[name] = leaf.scalar_type, value

    def __call__(self, *args: Any) -> None:
        *traced, stream = args
        # Only the outermost jit function turns Python's numbers into the DSL's.
        new = {name: kind(value) for name, (kind, value) in self._fixed.items()}
        new |= traced_values(self.signature, traced) | dict.fromkeys(self._streams, stream)
        given = {name: with_leaves(name, old, new) for name, old in self._call.arguments.items()}
        call = inspect.BoundArguments(self._call.signature, OrderedDict(given))
        self._function(*call.args, **call.kwargs)


def _check_samples(
    signature: Signature, given: Mapping[str, Leaf], launched: Sequence[Any]
) -> list[str]:
    """Refuse a size that differs from a tensor which was compiled with, and warn of the rest."""
    compiled = {name: leaf.value for name, leaf in given.items() if is_tensor(leaf.value)}
    found = list(captured_args.contradictions(signature, compiled))
    if faults := [text for fixes_size, text in found if fixes_size]:
        raise Refusal("\n".join(faults))
    # A library that compiles with symbolic sizes shows its samples only when it launches.
    tensors = [leaf.value for _, leaf in leaves("", launched) if is_tensor(leaf.value)]
    if len(compiled) == len(tensors):
        found += captured_args.contradictions(signature, dict(zip(compiled, tensors, strict=True)))
    return list(dict.fromkeys(text for _, text in found))


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # an annotation that only a type checker can resolve
        return inspect.signature(function)
