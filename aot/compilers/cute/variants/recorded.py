"""Make a recorded compile the entry of a manifest's kernel."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aot.compilers.cute import dsl, splice
from aot.compilers.cute.unit import write_linked
from aot.compilers.cute.variants.binding import Refusal
from aot.compilers.cute.variants.fakes import traced_values
from aot.errors import AotError
from aot.formats.record import Record, unpack_unit
from aot.model.ir_types import Dynamic, IrType, entry_types, parse_type
from aot.model.spec import ANY
from aot.model.variant import Variant

_AGAIN = "Record the program again, and run `aot init --from` on that record."


class RecordedEntry:
    """Takes the manifest's args, which stand for the recorded parameters by their order."""

    def __init__(self, variant: Variant) -> None:
        self._file = variant.entry.source
        try:
            compiles = Record.decode(Path(self._file).read_bytes(), self._file).compiles
        except AotError as error:
            raise Refusal(str(error)) from None
        if len(compiles) != 1:
            raise Refusal(
                f"{self._file} has {len(compiles)} compiles, and `recorded` takes one. "
                "`aot init --from` writes a file and a manifest for each."
            )
        (one,) = compiles
        version = one.inputs.get("version", dsl.VERSION)
        if (one.arch, version) != (variant.arch, dsl.VERSION):
            raise Refusal(
                f"{self._file} was traced for {one.arch} by DSL {version}, and this variant is for "
                f"{variant.arch} with DSL {dsl.VERSION}. {_AGAIN}"
            )
        unit = unpack_unit(one.unit)
        self._ir, self._symbol = unit["ir"], json.loads(unit["compile.json"])["symbol"]
        self._types = entry_types(self._ir.decode(), self._symbol)
        self._signature, declared = variant.signature, variant.signature.declared
        taken = [kind for kind in self._types if kind.kind != "stream"]
        if len(declared) != len(taken):
            raise Refusal(
                f"args has {len(declared)} items, and {self._file} takes {len(taken)}. "
                "They may be renamed, but not added, removed or reordered."
            )
        # The tensors whose offsets the code computes in 32 bits, whatever the manifest says.
        self.narrow = [
            arg.name
            for arg, kind in zip(declared, taken, strict=True)
            if any(isinstance(stride, Dynamic) and stride.bits == 32 for stride in kind.strides)
        ]
        for tensor in variant.signature.tensors:
            rules = () if tensor.order else tensor.stride_rules
            if tensor.name in self.narrow and any(rule == ANY for rule, _ in rules):
                raise Refusal(f"args.{tensor.name} has strides of 32 bits. Give each a name.")
        splice.use_pipeline(write_linked(unit))

    def __call__(self, *traced: Any) -> None:
        *given, stream = traced
        values = iter(traced_values(self._signature, given).items())
        args = [
            stream if wanted.kind == "stream" else self._fit(*next(values), wanted)
            for wanted in self._types
        ]
        splice.splice(self._ir, self._symbol, args)

    def _fit(self, name: str, value: Any, wanted: IrType) -> Any:
        own = IrType("nothing") if value is None else parse_type(splice.type_text(value))
        for fault in _faults(own, wanted):
            raise Refusal(
                f"args.{name} has {fault}. It may accept less than {self._file}, not more."
            )
        return value if own == wanted else splice.retype(value, wanted)


def _faults(own: IrType, wanted: IrType) -> Iterator[str]:
    """How the manifest's type admits a call that the recorded one does not."""
    if (own.kind, own.dtype, len(own.shape)) != (wanted.kind, wanted.dtype, len(wanted.shape)):
        rank = f" of rank {len(wanted.shape)}" if wanted.shape else ""
        yield f"another type than the recorded {wanted.dtype} {wanted.kind}{rank}"
    if own.align < wanted.align:
        yield f"an alignment of {own.align}, and the code assumes {wanted.align}"
    for axis, size in enumerate(own.shape):
        if not _implies(size, wanted.shape[axis]):
            yield f"a size {axis} that may not be {_rule(wanted.shape[axis])}"
        if size != 1 and not _implies(own.strides[axis], wanted.strides[axis]):
            yield f"a stride {axis} that may not be {_rule(wanted.strides[axis])}"


def _implies(own: int | Dynamic, wanted: int | Dynamic) -> bool:
    if isinstance(wanted, int):
        return own == wanted
    return (own if isinstance(own, int) else own.multiple) % wanted.multiple == 0


def _rule(wanted: int | Dynamic) -> str:
    return str(wanted) if isinstance(wanted, int) else f"a multiple of {wanted.multiple}"
