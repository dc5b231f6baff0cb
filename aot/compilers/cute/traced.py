"""Read and adjust the host code that is being traced."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cutlass._mlir import ir

_STREAM = "!cuda.stream"
# These pass their first operand on, in another type or multiplied by something.
_CONVERSIONS = ("cute.get_scalars", "cute.to_int_tuple", "cute.make_int_tuple", "arith.muli")


def _operations(name: str) -> Iterator[Any]:
    """Yield the operations with this name in the function that is being traced."""
    function = ir.InsertionPoint.current.block.owner.operation
    pending = [function]
    while pending:
        operation = pending.pop()
        if operation.name == name:
            yield operation
        for region in operation.regions:
            pending += (inner.operation for block in region.blocks for inner in block.operations)


def _producer(value: Any) -> Any:
    """Return the operation that made a value, or None for an argument."""
    owner = plain_value(value).owner
    return None if isinstance(owner, ir.Block) else owner.operation


def plain_value(value: Any) -> Any:
    """Undo the DSL's wrapping of a tensor's value."""
    return value if isinstance(value, ir.Value) else plain_value(value.value)


def redirect_streams(stream: Any) -> None:
    """Put `stream` in place of every stream that is a constant, as the default one is.

    No other constant could mean anything in the process that launches the kernel.
    """
    for cast in list(_operations("cuda.cast")):
        source = _producer(cast.operands[0])
        if str(cast.results[0].type) == _STREAM and source and source.name == "arith.constant":
            cast.results[0].replace_all_uses_with(stream)


def assumed_strides(tensors: Sequence[Any]) -> Iterator[tuple[int, int, int]]:
    """Yield (position in `tensors`, axis, divisor) for each `cute.assume` of a stride of theirs."""
    for assume in _operations("cute.assume"):
        divisor = re.search(r"divby (\d+)", str(assume.results[0].type))
        value = assume.operands[0]
        while (source := _producer(value)) and source.name in _CONVERSIONS and source.operands:
            value = source.operands[0]
        if not (divisor and source and source.name == "cute.get_leaves"):
            continue
        axis = list(source.results).index(value)
        for name in ("cute.get_stride", "cute.get_layout"):
            source = source and _producer(source.operands[0])
            source = source if source and source.name == name else None
        for position, tensor in enumerate(tensors if source else ()):
            if plain_value(source.operands[0]) == plain_value(tensor):
                yield position, axis, int(divisor[1])
