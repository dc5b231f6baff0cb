"""Check that the captured compile takes every call that the manifest accepts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cutlass.cute as cute

from aot.compilers.cute.variants.binding import Refusal, dsl_type
from aot.compilers.cute.variants.captured_values import CompiledTensor, Leaf, dtype_name
from aot.compilers.cute.variants.fakes import Place
from aot.model import conditions, strides
from aot.model.spec import Absent, Derived, Scalar, Signature, Tensor


def check(what: str, signature: Signature, given: Mapping[str, Leaf]) -> None:
    """Raise `Refusal`, listing each way in which the manifest and the captured call disagree."""
    if faults := list(_Checker(what, signature).faults(given)):
        raise Refusal("\n".join(faults))


def long_places(signature: Signature, given: Mapping[str, Leaf]) -> Iterator[Place]:
    """The sizes and strides that the library compiled as 64-bit integers."""
    for arg in signature.tensors:
        taken = CompiledTensor.of(given[arg.name].value)
        for axis, (name, *own) in enumerate(
            zip(arg.shape, taken.shape, taken.stride, strict=False)
        ):
            size, stride = (isinstance(one, cute.SymInt) and one.width == 64 for one in own)
            yield from [name] if size and isinstance(name, str) else ()
            yield from [(arg.name, axis)] if stride else ()


class _Checker:
    def __init__(self, what: str, signature: Signature) -> None:
        self._what, self._signature = what, signature
        # By the id of each of the library's symbols: the symbol, which keeps that id in use,
        # where it was first seen, and what it is there.
        self._shared: dict[int, tuple[Any, str, object]] = {}

    def faults(self, given: Mapping[str, Leaf]) -> Iterator[str]:
        what, declared = self._what, {arg.name: arg for arg in self._signature.declared}
        for name, arg in declared.items():
            leaf = given.get(name)
            if leaf is None and isinstance(arg, Absent) and not name.isidentifier():
                continue  # a library may pass None in place of a whole group
            if leaf is None:
                passed = [name for name, one in given.items() if one.scalar_type or one.is_memory]
                yield (
                    f"args has {name!r}, and {what} has no such parameter. "
                    f"Rename it to one of: {', '.join(passed)}."
                )
            elif isinstance(arg, Absent):
                yield from [] if leaf.value is None else [self._mismatch(arg, leaf)]
            elif not isinstance(arg, Tensor):
                yield from self._scalar_faults(arg, leaf)
            elif leaf.is_memory and leaf.is_pointer == arg.pointer:
                yield from self._tensor_faults(arg, CompiledTensor.of(leaf.value))
            else:
                yield self._mismatch(arg, leaf)
        for name, leaf in given.items():
            if name not in declared and (leaf.is_memory or isinstance(leaf.value, cute.SymInt)):
                yield f"{what} takes {name!r} at run time, and args lacks it. Add it."

    def _mismatch(self, arg: Tensor | Scalar | Absent | Derived, leaf: Leaf) -> str:
        if leaf.is_memory:
            found = "a pointer" if leaf.is_pointer else "a tensor"
            advice = f"Give it a dtype, a shape and `pointer: {str(leaf.is_pointer).lower()}`."
        elif leaf.scalar_type:
            dtype = dtype_name(leaf.scalar_type)
            found, advice = f"a scalar {dtype}", f"Write `{arg.name}: {dtype}`."
        else:
            found = "None" if leaf.value is None else f"a compile-time {type(leaf.value).__name__}"
            advice = "Remove it from args, or change what the library is called with."
        if isinstance(arg, Absent):
            declared, advice = "absent", "Let the adapter take its axis, and pass None."
        elif isinstance(arg, Tensor):
            declared = "a pointer" if arg.pointer else "a tensor"
        else:
            declared = f"a scalar {arg.dtype}"
        return (
            f"args.{arg.name} is {declared}, and {self._what} was compiled with {found}. {advice}"
        )

    def _scalar_faults(self, arg: Scalar | Derived, leaf: Leaf) -> Iterator[str]:
        if leaf.scalar_type is not dsl_type(arg.dtype):
            yield self._mismatch(arg, leaf)
        elif isinstance(leaf.value, cute.SymInt) and (step := leaf.value.divisibility) > 1:
            value = arg.value if isinstance(arg, Derived) else arg.name
            condition = "==", ("%", value, step), 0
            if isinstance(arg, Scalar) and arg.name not in self._signature.tied:
                holds = False
            elif isinstance(value, tuple):
                holds = condition in self._signature.require
            else:
                holds = strides.product(self._signature, [value])[1] % step == 0
            if not holds:
                yield (
                    f"{self._what} needs {arg.name} to be a multiple of {step}. "
                    f"Add `{conditions.render(condition)}` to require."
                )

    def _tensor_faults(self, arg: Tensor, taken: CompiledTensor) -> Iterator[str]:
        what, field = self._what, f"args.{arg.name}"
        if taken.dtype is not dsl_type(arg.dtype):
            own = dtype_name(taken.dtype)
            yield f"{field}.dtype is {arg.dtype}, and {what} takes {own}. Change one."
        if arg.align < taken.align:
            yield f"{field}.align is {arg.align}, and {what} assumes {taken.align}. Raise it."
        if arg.pointer:
            return
        if len(arg.shape) != len(taken.shape):
            ranks = f"rank {len(arg.shape)}, and {what} takes rank {len(taken.shape)}"
            yield f"{field}.shape has {ranks}. Change one."
            return
        for axis, (size, needed) in enumerate(zip(arg.shape, taken.shape, strict=True)):
            place, promised = f"{field}.shape[{axis}]", strides.product(self._signature, [size])
            if not _implies(*promised, needed):
                advice = "Change one."
                if isinstance(size, str) and not isinstance(needed, int):
                    advice = f"Add `{size} % {needed.divisibility} == 0` to require."
                yield f"{place} is {size}, and {what} needs {_rule(needed)}. {advice}"
                return
            if first := self._unequal(needed, place, promised[0]):
                yield f"{place} is {size}, and {what} needs it to equal {first}. Change one."
                return
        for axis, needed in enumerate(taken.stride):
            if arg.shape[axis] == 1:  # its stride addresses nothing
                continue
            promised = strides.promise(self._signature, arg, axis)
            rule = self._unequal(needed, f"stride {axis} of {arg.name}", promised[0])
            advice = "Give the two one name in `strides`"
            if not _implies(*promised, needed):
                rule, advice = _rule(needed), "Say so in `strides`"
                if not isinstance(needed, int):
                    advice = f"Give a strided tensor `stride_multiple: {needed.divisibility}`"
            if rule:
                yield (
                    f"{field}.layout is {arg.layout}, and {what} needs stride {axis} to be {rule}. "
                    f"{advice}, or use a dense layout whose sizes ensure that."
                )
                return

    def _unequal(self, needed: Any, place: str, key: object) -> str | None:
        """Return an earlier place with the same symbol, if the manifest lets the two differ."""
        if isinstance(needed, int):
            return None
        _, first, same = self._shared.setdefault(id(needed), (needed, place, key))
        return None if same == key else first


def _implies(key: object, divisor: int, needed: Any) -> bool:
    return key == needed if isinstance(needed, int) else bool(divisor % needed.divisibility == 0)


def _rule(needed: Any) -> str:
    return str(needed) if isinstance(needed, int) else f"a multiple of {needed.divisibility}"


def contradictions(signature: Signature, samples: Mapping[str, Any]) -> Iterator[tuple[bool, str]]:
    """Yield (whether it fixes a size, message) for each rule that the samples break.

    `samples` are tensors by their parameters' names. Divisibility is left out: samples are usually
    tiny, and a library that relies on it says so in what it compiles.
    """
    advice = "Make the sample's sizes follow the manifest."
    sizes: dict[str, int] = {}
    for arg in signature.tensors:
        shape: Sequence[Any] = getattr(samples.get(arg.name), "shape", ())
        if len(shape) != len(arg.shape) or not all(isinstance(seen, int) for seen in shape):
            continue
        for axis, (size, seen) in enumerate(zip(arg.shape, shape, strict=True)):
            expected = size if isinstance(size, int) else sizes.setdefault(size, seen)
            if seen != expected:
                said = size if isinstance(size, int) else f"{size}, which is {expected} elsewhere"
                place = f"args.{arg.name}.shape[{axis}]"
                yield True, f"{place} is {said}, and the capture's sample has {seen}. {advice}"
    for term in signature.require:
        names = conditions.names(term)
        if conditions.divisibility([term]) or not sizes.keys() >= set(names):
            continue
        if not conditions.evaluate(term, sizes):
            values = ", ".join(f"{name} = {sizes[name]}" for name in names)
            text = f"require has {conditions.render(term)}, and the capture's sample has {values}."
            yield isinstance(term, tuple) and term[0] == "==", f"{text} {advice}"
