"""Take a variant's signature from the captured compile, for a manifest with no `args`."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import cutlass.cute as cute

from aot.compilers.cute.variants.binding import Refusal
from aot.compilers.cute.variants.captured_values import CompiledTensor, Leaf, dtype_name
from aot.errors import suggest
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES
from aot.model.groups import as_identifier, path_of
from aot.model.spec import ANY, MAX_ARGS, MAX_NAMES, MAX_RANK, Absent, Scalar, Signature, Tensor


def infer(what: str, given: Mapping[str, Leaf], outputs: Collection[str]) -> Signature:
    """Return the signature that accepts just what the library's own compile would."""
    taken = {name: CompiledTensor.of(one.value) for name, one in given.items() if one.is_memory}
    for name in outputs:
        if name not in taken and not (name in given and given[name].value is None):
            raise Refusal(
                f"outputs has {name!r}, which is no tensor of {what}. {suggest(name, taken)}"
            )
    symbols = _Symbols(taken)
    passed = {path_of(name)[0] for name, one in given.items() if one.is_memory or one.scalar_type}
    declared: list[Any] = []
    require = symbols.require
    for name, leaf in given.items():
        if name in taken:
            declared.append(replace(symbols.tensor(what, name), out=name in outputs))
        elif leaf.scalar_type:
            declared.append(Scalar(name, _dtype(what, name, leaf.scalar_type)))
            if isinstance(leaf.value, cute.SymInt) and leaf.value.divisibility > 1:
                require.append(("==", ("%", name, leaf.value.divisibility), 0))
        elif leaf.value is None and not (leaf.is_constant or leaf.is_stream):
            # Another variant may have a tensor here. A group with nothing to pass is left out.
            declared += [Absent(name, 0)] * (name.isidentifier() or path_of(name)[0] in passed)
    signature = replace(Signature.of(declared), require=tuple(require))
    if not signature.tensors:
        raise Refusal(f"{what} takes no tensor, so no call could pick its device. Add one.")
    if len(declared) > MAX_ARGS or len(signature.variables + signature.stride_names) > MAX_NAMES:
        raise Refusal(f"{what} has over {MAX_ARGS} arguments or dynamic sizes. Write `args`.")
    return signature


def unchecked(what: str, signature: Signature) -> list[str]:
    """Warn of the sizes that nothing relates to another, which the library's wrapper may have."""
    uses = Counter(size for tensor in signature.tensors for size in tensor.shape)
    free = [
        f"the size of {tensor.name}" if tensor.pointer else f"{tensor.name}.shape[{axis}]"
        for tensor in signature.tensors
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, str) and uses[size] == 1
    ]
    if not free or len(signature.args) == 1:
        return []
    return [
        f"{what} was compiled with no rule for {', '.join(free)}, so a launch accepts any. If the "
        "kernel assumes one, such a call gives a wrong result. To check them, write `args`."
    ]


def _dtype(what: str, name: str, dtype: Any) -> str:
    if (found := dtype_name(dtype)) not in DTYPES:
        raise Refusal(f"{what} takes {name} as {found}, which no caller can pass. Use `entry`.")
    return found


class _Symbols:
    """Names for the library's symbols. A size is named for its first place, such as `mX_0`."""

    def __init__(self, taken: Mapping[str, CompiledTensor]) -> None:
        self._taken = taken
        self._names: dict[int, str] = {}
        self.require: list[Term] = []
        for name, tensor in taken.items():
            for axis, size in enumerate(tensor.shape):
                if not isinstance(size, int) and id(size) not in self._names:
                    own = self._names[id(size)] = self._fresh(f"{as_identifier(name)}_{axis}")
                    if size.divisibility > 1:
                        self.require.append(("==", ("%", own, size.divisibility), 0))
        self._uses = Counter(id(stride) for tensor in taken.values() for stride in tensor.stride)

    def _fresh(self, name: str) -> str:
        return self._fresh(f"{name}_") if name in self._names.values() else name

    def tensor(self, what: str, name: str) -> Tensor:
        taken = self._taken[name]
        dtype = _dtype(what, name, taken.dtype)
        align = max(taken.align, DTYPES[dtype].size)
        if taken.is_pointer:
            size = self._names[id(taken)] = self._fresh(f"{as_identifier(name)}_0")
            return Tensor(name, dtype, (size,), (0,), align, False, pointer=True)
        numbers = (one for one in (*taken.shape, *taken.stride) if isinstance(one, int))
        if not 1 <= len(taken.shape) <= MAX_RANK or 0 in taken.shape or min(numbers, default=0) < 0:
            raise Refusal(
                f"{what} takes {name} with a layout that `args` cannot have. Use `entry`."
            )
        shape = tuple(
            size if isinstance(size, int) else self._names[id(size)] for size in taken.shape
        )
        rules = [self._stride(name, axis, stride) for axis, stride in enumerate(taken.stride)]
        multiples = [getattr(stride, "divisibility", 1) for stride in taken.stride]
        tensor = Tensor(name, dtype, shape, None, align, False)
        # A dense layout means the same, and frameworks know how to allocate it.
        for order in tuple(range(len(shape)))[::-1], tuple(range(len(shape))):
            if rules == _dense_strides(shape, order):
                return replace(tensor, order=order)
        return tensor.with_strides(rules, multiples)

    def _stride(self, name: str, axis: int, stride: Any) -> int | str:
        if isinstance(stride, int):
            return stride
        if id(stride) not in self._names and self._uses[id(stride)] > 1:
            self._names[id(stride)] = self._fresh(f"{as_identifier(name)}_stride_{axis}")
        return self._names.get(id(stride), ANY)


def _dense_strides(shape: tuple[int | str, ...], order: tuple[int, ...]) -> list[int | str | None]:
    """Each stride of a dense layout as a number or a size's name, or None if it is neither."""
    strides: list[int | str | None] = [None] * len(shape)
    step: int | str | None = 1
    for axis in sorted(range(len(shape)), key=order.__getitem__):
        size, strides[axis] = shape[axis], step
        if isinstance(step, int) and isinstance(size, int):
            step *= size
        else:
            step = size if step == 1 else None
    return strides
