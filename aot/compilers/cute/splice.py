"""Put a recorded module's code into the function that is being traced."""

import re
from collections.abc import Sequence
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass.cutlass_dsl import CuTeDSL, extract_mlir_values

from aot.compilers.cute.traced import plain_value
from aot.model.ir_types import Dynamic, IrType

_DUMP_OPTION = re.compile(r"\bdump-\w+-path(?:='[^']*')?")
# The bindings keep pointers into a module after its operations have moved, so it must stay.
_sources: list[Any] = []


def type_text(value: Any) -> str:
    """Return the MLIR type of a traced argument."""
    return str(plain_value(extract_mlir_values(value)[0]).type)


def retype(value: Any, wanted: IrType) -> Any:
    """Return a traced tensor or pointer with no more known about it than `wanted` says."""
    own = value.iterator if wanted.kind == "tensor" else value
    pointer = cute.make_ptr(own.dtype, own.toint(), own.memspace, assumed_align=wanted.align)
    if wanted.kind == "pointer":
        return pointer
    shape = tuple(map(_leaf, value.shape, wanted.shape))
    strides = tuple(map(_leaf, value.stride, wanted.strides))
    return cute.make_tensor(pointer, cute.make_layout(shape, stride=strides))


def _leaf(value: Any, wanted: int | Dynamic) -> Any:
    if isinstance(wanted, int):
        return wanted
    kind = cutlass.Int64 if wanted.bits == 64 else cutlass.Int32
    # A sum is a plain integer: it forgets that the value was a constant or a multiple.
    plain = kind(kind(0).ir_value()) + kind(value)
    return cute.assume(plain, divby=wanted.multiple) if wanted.multiple > 1 else plain


def splice(text: bytes, symbol: str, args: Sequence[Any]) -> None:
    """Move the body of the function `symbol` here, and the module's kernels into this module.

    Raises `ValueError` unless `args` have exactly the types that it takes.
    """
    dsl, here = CuTeDSL._get_dsl(), ir.InsertionPoint.current
    _sources.append(module := ir.Module.parse(text))
    parts = [view.operation for view in module.body.operations]
    entry = next(one for one in parts if one.attributes["sym_name"].value == symbol)
    block = entry.regions[0].blocks[0]
    for wrapped, arg in zip(block.arguments, args, strict=True):
        parameter, value = plain_value(wrapped), plain_value(extract_mlir_values(arg)[0])
        if value.type != parameter.type:
            raise ValueError(f"the recorded code takes {parameter.type}, and got {value.type}")
        parameter.replace_all_uses_with(value)
    for view in list(block.operations)[:-1]:
        here.insert(view.operation.detach_from_parent())
    own = dsl.gpu_module.operation
    for part in parts:
        if part.name == "gpu.module":
            for name in (attribute.name for attribute in _named(part)):
                own.attributes[name] = part.attributes[name]
            for view in list(part.regions[0].blocks[0].operations):
                own.regions[0].blocks[0].append(view.operation.detach_from_parent())
                dsl.num_kernels += 1
        elif part is not entry:
            part.move_before(own)


def _named(operation: Any) -> list[Any]:
    return [operation.attributes[index] for index in range(len(operation.attributes))]


def use_pipeline(recorded: str) -> None:
    """Make this process's compiles run the recorded passes, which hold the program's options."""
    provider = CuTeDSL._get_dsl().compiler_provider
    run = provider.compile

    def compile(module: Any, pipeline: str, *args: Any, **more: Any) -> Any:
        dumps = " ".join(_DUMP_OPTION.findall(pipeline))  # for `aot dump`
        passes = _DUMP_OPTION.sub("", recorded).replace("cute-to-nvvm{", f"cute-to-nvvm{{{dumps} ")
        return run(module, passes, *args, **more)

    provider.compile = compile
